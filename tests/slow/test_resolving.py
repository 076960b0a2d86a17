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
REQUIREMENTS = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["openai"]


@pytest.fixture
def runback(clone):
    return f"runback[openai] @ {clone.as_uri()}"


@pytest.fixture
def resolve(uv, tmp_path):
    def versions(requirements, resolution="highest"):
        wanted = tmp_path / "requirements.in"
        wanted.write_text("\n".join(requirements))
        pins = uv("pip", "compile", "--no-header", "--no-annotate", "--resolution", resolution, wanted).stdout
        named = (pin.split("==") for pin in pins.split() if "==" in pin)
        return {name: Version(version) for name, version in named}

    return versions


@pytest.mark.parametrize(
    "pin", ["anthropic<1", "openai<2", "duckdb<2", "cohere<6", "opentelemetry-sdk<1.40", "starlette<1"]
)
def test_an_application_keeps_an_older_library(pin, runback, resolve):
    name = Requirement(pin).name

    assert resolve([runback, pin])[name] == resolve([pin])[name]


@pytest.mark.parametrize("framework", ["crewai", "langchain-cohere", "pydantic-ai"])
def test_a_framework_stays_at_its_newest_version(framework, runback, resolve):
    assert resolve([runback, framework])[framework] == resolve([framework])[framework]


@pytest.mark.parametrize("extras", ["", "[agent,otlp]"])
def test_the_tracer_leaves_pydantic_ai_at_its_newest_version(extras, clone, resolve):
    tracer = f"runback-tracer{extras} @ {clone.as_uri()}/packaging/tracer"

    assert resolve([tracer, "pydantic-ai"])["pydantic-ai"] == resolve(["pydantic-ai"])["pydantic-ai"]


def test_all_floors_can_be_installed_together_so_that_each_is_tested(resolve):
    floors = {name: Version(floor) for name, floor in (requirement.split(">=") for requirement in REQUIREMENTS)}

    lowest = resolve(REQUIREMENTS, "lowest-direct")

    assert {name: lowest[name] for name in floors} == floors
