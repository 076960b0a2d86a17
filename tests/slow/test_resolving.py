"""Runback fits beside the versions that an application already has. These tests ask the package index."""

import os
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

pytestmark = pytest.mark.skipif(
    not os.environ.get("RUNBACK_TEST_SLOW"), reason="set RUNBACK_TEST_SLOW=1; it asks the package index"
)

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
RUNBACK = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["openai"]


@pytest.fixture
def resolve(uv, tmp_path):
    def versions(requirements, resolution="highest"):
        wanted = tmp_path / "requirements.in"
        wanted.write_text("\n".join(requirements))
        pins = uv("pip", "compile", "--no-header", "--no-annotate", "--resolution", resolution, wanted).stdout
        return {name: Version(version) for name, version in (pin.split("==") for pin in pins.split())}

    return versions


@pytest.mark.parametrize(
    "pin", ["anthropic<1", "openai<2", "duckdb<2", "cohere<6", "opentelemetry-sdk<1.40", "starlette<1"]
)
def test_an_application_keeps_an_older_library(pin, resolve):
    name = Requirement(pin).name

    assert resolve([*RUNBACK, pin])[name] == resolve([pin])[name]


@pytest.mark.parametrize("framework", ["crewai", "langchain-cohere", "pydantic-ai"])
def test_a_framework_stays_at_its_newest_version(framework, resolve):
    assert resolve([*RUNBACK, framework])[framework] == resolve([framework])[framework]


def test_all_floors_can_be_installed_together_so_that_each_is_tested(resolve):
    floors = {name: Version(floor) for name, floor in (requirement.split(">=") for requirement in RUNBACK)}

    lowest = resolve(RUNBACK, "lowest-direct")

    assert {name: lowest[name] for name in floors} == floors
