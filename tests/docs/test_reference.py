import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "scripts/write_reference.py"))


@pytest.mark.parametrize("page", ["commands.md", "python.md"])
def test_the_reference_matches_the_code(script, page, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")

    if (ROOT / "docs/reference" / page).read_text(encoding="utf-8") != script["PAGES"][page]():
        pytest.fail(f"docs/reference/{page} is stale. Renew it with: python scripts/write_reference.py", pytrace=False)


def test_every_public_name_is_explained(script):
    def is_explained(name, value):
        """By a docstring, or by comments on a class's fields."""
        _, signature, *paragraphs = script["describe"](name, value)
        return paragraphs or "  # " in signature

    lacking = [
        f"{package}.{name}"
        for package in script["PACKAGES"]
        for name, value in script["public_objects"](package).items()
        if not is_explained(name, value)
    ]

    assert lacking == []


@pytest.mark.parametrize("page", ["commands.md", "python.md"])
def test_each_link_within_a_page_leads_to_one_heading(script, page):
    text = script["PAGES"][page]()
    anchors = [script["anchor"](heading) for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE)]

    assert [target for target in re.findall(r"\]\(#(.*?)\)", text) if anchors.count(target) != 1] == []
