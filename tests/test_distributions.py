"""What the two pyproject.toml files declare agrees with the source, and with each other."""

import ast
import re
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
RUNBACK = SETTINGS["project"]
TRACER = tomllib.loads((ROOT / "packaging/tracer/pyproject.toml").read_text())["project"]

OPENTELEMETRY = "opentelemetry-exporter-otlp-proto-http"  # pyproject.toml says why it stands for the others
# Where a module's name is not its distribution's. The first prefix that fits counts.
DISTRIBUTIONS = {
    "google.protobuf": "protobuf",
    "google.rpc": "googleapis-common-protos",
    "opentelemetry": OPENTELEMETRY,
    "pydantic_core": "pydantic",
}
LOADED_BY_THEIR_USER = {"pytest"}  # imported only on behalf of a program that has them
LOADED_BY_NAME = {"anthropic", "boto3", "cohere", "google-genai", "httpx", "httpx2", "openai"}  # by the SDK adapters


def distribution_of(module):
    for prefix, distribution in DISTRIBUTIONS.items():
        if module.startswith(prefix):
            return distribution
    return module.partition(".")[0].replace("_", "-")


def imported_distributions():
    modules = set()
    for folder in SETTINGS["tool"]["setuptools"]["package-dir"].values():
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    modules.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.level == 0:
                    modules.add(node.module)
    own = {"runback", *sys.stdlib_module_names}
    return {distribution_of(module) for module in modules if module.partition(".")[0] not in own}


def requirements(project, *extras):
    return project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]


def test_runback_declares_what_it_imports_and_nothing_else():
    declared = {Requirement(line).name for line in requirements(RUNBACK, "bedrock", "clickhouse", "gemini", "openai")}

    assert declared == (imported_distributions() | LOADED_BY_NAME) - LOADED_BY_THEIR_USER


def test_the_tracer_has_the_version_and_the_floors_that_runback_is_tested_with():
    assert TRACER["version"] == RUNBACK["version"]
    assert TRACER["requires-python"] == RUNBACK["requires-python"]
    for line in requirements(TRACER, "agent", "bedrock", "gemini", "otlp"):
        assert re.sub("^opentelemetry-(api|proto)", OPENTELEMETRY, line) in requirements(RUNBACK, "bedrock", "gemini")
