import inspect
import json
import math
import random
import shlex
import subprocess
import sys

import pytest
import shop
import typer

from runback.app.cli import options
from runback.app.cli.app import _Group
from runback.replay.spec import Edits, Spec, SpecKeywords
from runback.wire.errors import RunbackError

PIECES = ["a", "B c", "=", "@", "@@", "\\", "'", '"', "$(x)", "`", "\n", "\r", "é", "\x1b[0m", "\ud83d", "-", "{", "1"]
TOOLS = ["find", "pay_now", "mcp.read"]


def random_keywords(rng):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randint(0, 4)))

    def value(depth=0):
        scalars = [text(), None, True, 0, 2**70, 1.5, "12:30", "shop:ran", "null"]
        return rng.choice(scalars if depth > 1 else [*scalars, [value(depth + 1)], {text(): value(depth + 1)}])

    def some(make):
        return [make() for _ in range(rng.randint(1, 2))]

    def tool():
        return rng.choice(TOOLS)

    def target():
        return f"{tool()}.{text()}"

    return {
        "agent": rng.choice([2, "2", f"{text()}x"]),
        "model": rng.choice(["openai:gpt-5", "@cf/llama"]),
        "describe": dict(some(lambda: (target(), text()))),
        "schema": dict(some(lambda: (target(), {text(): value()}))),
        "tools": rng.choice(["shop:TOOLS", "my tools.json", [], shop.TOOLS]),
        "drop_tool": some(tool),
        "system": text(),
        "system_replace": dict(some(lambda: (rng.choice(PIECES) + text(), text()))),
        "system_append": text(),
        "set": dict(some(lambda: (f"top{text()}", value()))),
        "result": {"2.1": value()},
        "from_step": rng.choice([3, "3", "last", "first:find"]),
        "until": rng.choice(["step", "turn", "end"]),
        "max_steps": rng.randint(1, 9),
        "max_cost": rng.choice([1, 0.1, 1e-7, math.inf]),
        "fixture": {"find": rng.choice([value(), shop.mentions_three])},
        "fixture_from": {"pay_now": rng.choice(["shop:refund", "./my shop.py:refund"])},
        "borrow": tool(),
        "live": some(tool),
        "impl": "shop:TOOLS",
        "user": rng.choice(["recorded", "simulate:openai:gpt-5"]),
        "expect_call": some(lambda: (tool(), {text(): value()})),
        "forbid_call": tool(),
        "expect_text": some(lambda: f"{text()}x"),
        "expect_same_writes": rng.choice([True, False]),
        "writes": some(tool),
        "check": some(lambda: rng.choice(["shop:mentions_three", shop.mentions_three])),
        "judge": f"openai:gpt-5={text()}?",
    }


def random_specs(count):
    rng = random.Random(7)
    for _ in range(count):
        yield Spec.of({name: value for name, value in random_keywords(rng).items() if rng.random() < 0.5})


def command_parser():
    """Reads a command's flags as the real commands do, and returns the spec."""
    group = _Group(options.spec)

    def read(**given):
        return group.call(given)

    read.__signature__ = inspect.Signature(list(group.options()))
    read.__annotations__ = {option.name: option.annotation for option in group.options()}
    app = typer.Typer(add_completion=False)
    app.command()(read)
    command = typer.main.get_command(app)
    return lambda words: command.main(words, standalone_mode=False)


def test_the_random_specs_use_every_keyword():
    assert random_keywords(random.Random(0)).keys() | {"edit", "spec"} == SpecKeywords.__optional_keys__


def test_a_spec_survives_json_and_its_own_command():
    parse = command_parser()
    for spec in random_specs(400):
        stored = Spec.of(json.loads(json.dumps(spec.to_json(), allow_nan=False)))
        words = shlex.split(spec.command("replay").replace(" \\\n  ", " "))  # shlex joins no lines

        assert stored.to_json() == spec.to_json()
        assert Spec.of(stored.to_json()) == stored
        assert parse(words[2:]) == stored, words


def test_a_shell_passes_a_printed_command_s_text_on_unchanged(tmp_path):
    hostile = "$(touch a); `touch b` 'c' \"d\" \\\n! *"
    command = Spec.of({"system": hostile}).command("replay", "last")

    shell = subprocess.run(
        ["sh", "-c", f'runback() {{ printf %s "$4"; }}; {command}'], capture_output=True, cwd=tmp_path
    )

    assert shell.stdout.decode() == hostile


def test_reading_printing_and_storing_a_spec_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("run = len")
    monkeypatch.syspath_prepend(tmp_path)
    named = "planted:run"
    stored = {"tools": named, "impl": named, "check": [named], "fixture_from": {"find": named}}

    spec = Spec.of(stored)

    assert spec.to_json() == stored
    assert spec.command("replay").count(named) == 4
    assert "planted" not in sys.modules


def test_code_without_a_name_is_stored_as_something_that_cannot_be_loaded():
    stored = Spec.of(Spec.of({"check": lambda run: True, "fixture": {"find": lambda: 1}}).to_json())

    with pytest.raises(RunbackError, match="does not name Python code"):
        _ = stored.checks.functions
    with pytest.raises(RunbackError, match="does not name Python code"):
        _ = stored.sources.fixtures


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"descibe": {}}, "Did you mean describe?"),
        ({"describe": "find=Finds."}, "describe takes a mapping, not 'find=Finds.'"),
        ({"describe": {"find": 3}}, "describe['find'] takes text, not a value of type int"),
        ({"schema": {"find.kind": ["a"]}}, "schema['find.kind'] takes a JSON object"),
        ({"set": {"temperature": math.nan}}, "takes JSON values, not nan"),
        ({"system_replace": {"": "x"}}, "A key of system_replace is empty"),
        ({"max_steps": True}, "max_steps takes a whole number, not True"),
        ({"max_cost": "1"}, "max_cost takes a number of dollars"),
        ({"expect_same_writes": "no"}, "takes True or False, not 'no'"),
        ({"check": [3]}, "check takes a function"),
        ({"spec": Spec(), "until": "end"}, "either a spec or keywords such as until"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, message):
    with pytest.raises(RunbackError) as raised:
        Spec.of(keywords)

    assert message in str(raised.value)


def test_two_edits_combine_and_the_later_wins_where_they_meet():
    first = {
        "describe": {"find": "Old.", "pay": "Pays."},
        "schema": {"find.kind": {"enum": ["a"], "maxLength": 3}},
        "system_append": "One.",
        "set": {"reasoning.effort": "low", "reasoning": None},
    }
    later = {
        "describe": {"find": "New."},
        "schema": {"find.kind": {"enum": ["b"], "pattern": None}},
        "system_append": "Two.",
        "set": {"reasoning.effort": "high"},
    }

    both = Edits.of(first) | Edits.of(later)

    assert both.describe == {"find": "New.", "pay": "Pays."}
    assert both.schema == {"find.kind": {"enum": ["b"], "maxLength": 3, "pattern": None}}
    assert both.system_append == "One.\n\nTwo."
    assert both.on_parameters({"reasoning": {"summary": "auto"}}) == {"reasoning": {"effort": "high"}}
