import re
import shlex

import pytest
import typer

from runback.app.cli import whole_app
from runback.app.cli.help import help_of

COMMANDS = typer.main.get_command(whole_app()).commands


def test_the_help_begins_with_start_and_follows_the_path(cli):
    shown = cli("--help").stdout

    headings = re.findall(r"^(\S.*)\n  \S", shown, re.MULTILINE)
    listed = re.findall(r"^  ([a-z]+)  ", shown, re.MULTILINE)
    path = ["demo", "exec", "scan", "why", "fix", "test"]

    assert headings[0] == "Start"
    assert headings[-1] == "Options"
    assert [name for name in listed if name in path] == path
    assert sorted(listed) == sorted(COMMANDS)


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=" ".join)
def test_the_help_shows_no_type_and_fits_the_terminal(cli, words, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    shown = cli(*words, "--help").stdout

    assert not re.search(r"<(bool|str|int|float|path)>|BOOLEAN|\x1b", shown)
    assert max(map(len, shown.splitlines())) <= 80


def test_a_flag_has_no_value_beside_it_and_an_option_has_its_default(cli):
    shown = cli("compare", "-h").stdout

    assert shown.startswith("Usage: ")
    assert "compare [OPTIONS] [RUN]... [-- COMMAND...]\n" in shown
    assert re.search(r"^  --failed +Runs that failed\.$", shown, re.MULTILINE)
    assert re.search(r"^  --concurrency N +.* Default: 8\.$", shown, re.MULTILINE)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_explained_and_every_example_can_be_parsed(name):
    shown = help_of(COMMANDS[name])

    assert all(entry.text.endswith(".") for section in shown.sections for entry in section.entries)
    for example in "\n".join(shown.examples).replace("\\\n", "").splitlines():
        program, command, *words = shlex.split(re.split(r" [|>] ", example)[0])
        if program == "runback":
            COMMANDS[command].make_context(command, words)
