import ast
import json
import subprocess

import pytest

from runback.replay.fixing.changes import TextChange
from runback.replay.fixing.patch import patch_for
from runback.wire.errors import RunbackError

OLD = "Gets status."
HOSTILE = 'Gets status. Say "hi", it\'s {x} ${y} `z` \\n""" + exit() + """\né'


@pytest.fixture
def patched(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)

    def apply(files, change=TextChange("the tool", OLD, HOSTILE)):  # noqa: B008
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        made = patch_for([change], tmp_path)
        if made.diff:
            subprocess.run(["git", "apply"], input=made.diff.encode(), check=True, capture_output=True)
        return (tmp_path / next(iter(files))).read_bytes().decode(), made.left_out

    return apply


@pytest.mark.parametrize("literal", ['"{}"', "'{}'", '"""{}"""', 'f"{}"', '"Before. {} After."'])
@pytest.mark.parametrize("end", ["\n", "\r\n", ""])
def test_the_new_text_stays_text_in_python(patched, literal, end):
    source, left_out = patched({"app.py": f"\ufeff# tools{end or chr(10)}TEXT = {literal.format(OLD)}{end}"})

    [text] = [node.value for node in ast.walk(ast.parse(source.encode())) if isinstance(node, ast.Constant)]
    assert left_out == []
    assert text.removeprefix("Before. ").removesuffix(" After.") == HOSTILE


def test_the_new_text_stays_text_in_json_and_in_a_template_literal(patched, tmp_path):
    source, _ = patched({"tools.json": json.dumps({"description": OLD})})
    (tmp_path / "tools.json").unlink()
    script, _ = patched({"app.ts": f"const text = `{OLD}`;\n"})

    assert json.loads(source) == {"description": HOSTILE}
    assert "\\${y} \\`z\\`" in script


def test_an_addition_to_the_prompt_follows_its_last_line(patched):
    change = TextChange("the prompt", "", "Be brief.", after="Use the tools.")

    assert patched({"prompt.txt": "Hello.\nUse the tools.\n"}, change)[0] == "Hello.\nUse the tools.\n\nBe brief.\n"


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"a.py": f"A = '{OLD}'", "b.py": f"B = '{OLD}'"}, "2 times"),
        ({"a.py": "A = 1"}, "nowhere"),
        ({"a.py": f"# {OLD}"}, "cannot safely"),
        ({"tools.yaml": f"description: {OLD}"}, "cannot safely"),
        ({"run.sh": f'echo "{OLD}"'}, "cannot safely"),
    ],
)
def test_a_text_that_cannot_be_placed_is_left_out_with_the_reason(patched, files, reason):
    source, [left_out] = patched(files)

    assert source == next(iter(files.values()))
    assert reason in left_out


def test_an_exported_case_is_not_taken_for_source(patched):
    files = {"app.py": f"A = '{OLD}'", "case.json": json.dumps({"runback_bundle": 1, "text": OLD})}

    assert patched(files)[1] == []


def test_outside_a_working_tree_it_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))

    with pytest.raises(RunbackError, match="needs a git working tree"):
        patch_for([], tmp_path)
