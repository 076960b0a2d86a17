import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from desk import HELPS, by_chance, provider_of, record, stock, stock_runs, takes_the_hint

from runback.runs.run import Run
from runback.store.halves import is_held_out


@pytest.fixture
def server():
    stock_runs(14, 4, temperature=0)
    provider = provider_of(by_chance(lambda seen, failed: not failed or "HELPS" in seen.instructions))
    with provider.listening() as url:
        yield ["--base-url", f"{url}/v1"]


def test_the_printed_commands_keep_it_fixed(cli, server):
    Path("ideas.json").write_text(json.dumps([{"system_append": "Be careful."}, HELPS]), encoding="utf-8-sig")

    done = cli("fix", "--failed", "--candidates", "ideas.json", "-o", "fix.json", *server)

    assert done.stderr.startswith("At most ")
    assert [line.split()[0] for line in done.stderr.splitlines()[1:]] == ["Searching", "Trying", "Proving"]
    assert done.stdout.startswith("fixed: +")
    assert "- Gets the stock.\n+ Gets the stock. HELPS" in done.stdout
    assert json.loads(Path("fix.json").read_text()) == HELPS
    export, test = (shlex.split(line)[1:] for line in done.stdout.splitlines()[-2:])
    cli(*export)
    cli(*test)
    cli("test", "cases/", *server, status=1)


def test_each_form_of_the_report(cli, server):
    hostile = {"describe": {"stock": "HELPS ``` \x1b[2J"}}
    command = ["fix", "--failed", "--candidates", json.dumps([hostile]), *server]
    subprocess.run(["git", "init", "-q"], check=True)
    Path("app.py").write_text('def stock():\n    """Gets the stock."""\n')

    data = cli(*command, "--json").json
    markdown = cli("fix", "--id", data["id"], "--markdown").stdout
    refused = cli(*command, "--patch")
    patch = cli("fix", "--failed", "--candidates", json.dumps([HELPS]), *server, "--patch").stdout

    fields = {"verdict", "edit", "effect", "interval", "is_held_out", "failures", "passing", "calls", "cost_usd"}
    assert fields <= data.keys()
    assert (data["verdict"], data["edit"], data["failures"]["verdict"]) == ("fixed", hostile, "better")
    assert markdown.startswith("**Fixed**")
    assert "````diff" in markdown
    assert "\x1b" not in markdown + refused.stdout + cli(*command).stdout
    assert len(markdown.splitlines()) < 30
    assert "change it by hand" in refused.stderr
    assert patch.startswith("--- a/app.py")


def test_an_unproven_fix_exits_with_1_and_lists_its_candidates(cli, server):
    shown = cli("fix", "--failed", *server, status=1).stdout

    assert shown.startswith("unproven: none of")
    assert "Trials that passed in the search" in shown


def test_trials_with_no_recorded_result_get_one_piece_of_advice_that_quotes_no_run(cli):
    stock_runs(14, 0, temperature=0)
    Path("finding.py").write_text("def boxes(run):\n    return run.tool_calls[0].result_json['boxes'] > 0\n")

    with provider_of(takes_the_hint).listening() as url:
        given = ["--check", "finding:boxes", "--candidates", json.dumps([HELPS]), "--base-url", f"{url}/v1"]
        done = cli("fix", "--failed", *given, status=1)

    assert done.stderr.count("a call to stock that has no recorded result. Add --fixture stock=JSON") == 1
    assert "site=" not in done.stderr
    assert re.search(r"^failed .* 0/(\d+) \(\1 unknown\)", done.stdout, re.MULTILINE)
    assert "Try other edits" not in done.stdout


def test_borrowing_is_not_advised_once_it_is_given(cli):
    """The only run with the result is held out, so the search cannot borrow from it."""
    stock_runs(14, 0, temperature=0)
    asked = (f"Stock at AMS? #{number}" for number in range(99))
    record(takes_the_hint, [next(one for one in asked if is_held_out(Run("", conversation_id=one)))], [stock])
    Path("finding.py").write_text("def boxes(run):\n    return run.tool_calls[0].result_json['boxes'] > 0\n")

    with provider_of(takes_the_hint).listening() as url:
        given = ["--check", "finding:boxes", "--candidates", json.dumps([HELPS]), "--base-url", f"{url}/v1"]
        done = cli("fix", "--failed", *given, "--borrow", "stock")

    assert "Add --fixture stock=JSON" in done.stderr
    assert "Add --borrow" not in done.stderr + done.stdout
