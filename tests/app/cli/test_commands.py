import json
import os
import stat
import sys
from pathlib import Path

import pytest
import shop
from providers import Provider, call, say

from runback import analysis, tracer
from runback.app import demo

EXAMPLES = Path(__file__).parents[3] / "examples"
RUNBACK = str(Path(sys.executable).with_name("runback"))


def test_the_demo_goes_from_runs_that_look_fine_to_a_proven_edit_and_can_be_run_again(cli):
    cli("demo")
    shown = cli("demo").stdout

    said = ("real recordings", "36 runs ended ok.", "warehouse_status result", "fixed: +", "held-out", "tokens read")
    assert [text for text in said if text not in shown] == []
    assert len(shown.splitlines()) <= 60


def test_the_demo_fails_if_a_request_differs_from_its_recording(cli, monkeypatch):
    monkeypatch.setattr(demo.logistics, "SYSTEM", "Something else.")

    assert "Something else." in cli("demo", status=2).stderr


def test_show_reads_as_plans_with_tokens(cli):
    run_id, _ = shop.recorded(api="cohere", max_steps=2)

    lines = [" ".join(line.split()) for line in cli("show", run_id[:-2]).stdout.splitlines()]

    step = next(n for n, line in enumerate(lines) if line.startswith("Step 1 TOOL_CALL · 100 in / 10 out · 600 read"))
    assert lines[step + 1 : step + 4] == [
        "plan I will find the customer.",
        'call 1.1 get_customer(order_id="A-1204")',
        'result {"region": "UTR", "order": "A-1204"}',
    ]
    assert lines[-1] == "failed: step_cap no answer within 2 steps"


@pytest.mark.parametrize(
    "command",
    [("show", "last", "--html")]
    + [("export", "last", "--as", kind, "--output") for kind in ("bundle", "csv", "parquet")],
)
def test_a_file_written_from_a_run_is_private(cli, tmp_path, command):
    shop.recorded()
    usual = os.umask(0o022)
    try:
        cli(*command, tmp_path / "run.out")
    finally:
        os.umask(usual)

    assert stat.S_IMODE((tmp_path / "run.out").stat().st_mode) == 0o600


def test_selections(cli):
    with tracer.run("chat", conversation="c7", tags={"user": "u1"}) as first:
        first.fail()
    second, _ = shop.recorded()

    def selected(*flags):
        return [row["run_id"] for row in cli("runs", "--json", *flags).json]

    trace_id = cli("runs", "--json", second).json[0]["trace_id"]
    assert selected() == selected("--since", "1h") == selected("--failed", "--ok") == [second, first.id]
    for flags in (["--failed"], ["--name", "chat"], ["--tag", "user=u1"], ["--tag", "user"], ["--conversation", "c7"]):
        assert selected(*flags) == [first.id]
    for flags in (["--ok"], ["last"], ["--limit", 1], ["--containing", "delay"], ["--trace", trace_id]):
        assert selected(*flags) == [second]
    assert selected("--before", "2020-01-01") == selected("--tag", "user=' OR 1=1") == []


def test_a_mark_changes_only_what_it_states(cli, store):
    run_id, _ = shop.recorded()

    cli("mark", "last", "--failed", "--step", 2, "--note", "wrong region")
    cli("mark", "last", "--expect-text", "2 days")
    cli("mark", "last", "--forbid-call", "refund")

    run = store.load(run_id)
    assert (run.failure, run.marked_step, run.note, run.checks.expect_texts) == (
        "marked",
        2,
        "wrong region",
        ["2 days"],
    )
    assert cli("mark", "last", "--ok", "--json").json["status"] == "ok"


def test_replay_reports_by_json_and_exit_status(cli, tmp_path):
    run_id, recorded = shop.recorded()
    (tmp_path / "better.txt").write_bytes("\ufeffBetter,\r\nand longer.\r\n".encode())

    planned = cli("replay", "last", "--describe", "refund=@better.txt", "--dry-run", "--json").json
    with Provider(lambda _: say("3 days")).listening() as url:
        passed = cli("replay", run_id, "--base-url", url, "--expect-text", "3 days", "--json").json
        failed = cli("replay", run_id, "--base-url", url, "--expect-call", "refund", status=1)

    assert (planned["request"]["tools"][2]["description"], planned["changes"]) == ("Better,\nand longer.", [])
    assert (passed["outcome"], passed["changes"]) == ("passed", [])
    assert "failed: it never called refund" in failed.stdout
    assert cli("diff", run_id, passed["run_id"], "--json").json["right"] == [
        {"step": 1, "kind": "answer", "text": "3 days"}
    ]
    assert [row["request"] for row in cli("export", run_id, "--as", "wire").json] == recorded


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("show nope", "no run 'nope'"),
        ("runs --since yesterdayish", "not a time"),
        ("runs --limit 0", "at least 1"),
        ("sql selct", "syntax error"),
        ("sql drop_view", "read-only"),
        ("mark last", "Nothing to mark"),
        ("mark last --step 9", "its steps are 1 to 3"),
        ("mark last --expect-call refund={", "is not a call"),
        ("export last --as yaml", "no format 'yaml'"),
        ("export last --as wire -o no/such/folder/x", "No such file"),
        ("import nothing.json", "no file nothing.json"),
        ("forget", "Say which runs"),
        ("replay last", "Set ANTHROPIC_API_KEY"),
        ("replay last --describe refnd=x", "Did you mean refund?"),
        ("replay last --describe refund.id=x", "no parameter of refund"),
        ("replay last --describe refund", "TOOL=TEXT"),
        ("replay last --describe refund=@missing.txt", "Cannot read missing.txt"),
        ("replay last --drop-tool x", "no tool named 'x'"),
        ("replay last --expect-call x", "no tool named 'x'"),
        ('replay last --forbid-call refund={"orderid":1}', "Did you mean order_id?"),
        ("replay last --base-url http://127.0.0.1:abc", "not an http"),
        ("replay last --dry-run --judge nobody", "a model and a question"),
        ("replay last --fixture x=1", "no tool named 'x'"),
        ("replay last --fixture refund={", "not valid JSON"),
        ("replay last --live refund", "--impl"),
        ("replay last --impl nowhere:TOOLS", "Cannot load nowhere:TOOLS"),
        ("replay last --tools missing.json", "Cannot read missing.json"),
        ("replay last --check shop:QUESTION", "not a function"),
        ("replay last --model antropic:x", "no API named 'antropic'"),
        ("replay last --from-step 0", "no step 0"),
        ("replay last --from-step marked", "no marked step"),
        ("replay last --until noon", "step, turn or end"),
        ("replay last --result 3.1=x", "Its calls: 1.1, 2.1"),
        ("replay last --base-url localhost", "not an http"),
        ("replay last --no-such-flag", "No such option"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(arguments, said, cli):
    shop.recorded()

    finished = cli(*(word.replace("drop_view", "drop view runs") for word in arguments.split()), status=2)

    assert (said in finished.stderr, finished.stdout) == (True, ""), finished.stderr


def test_a_transcript_cannot_drive_the_terminal(cli):
    hostile = "\x1b]0;title\x07\x1b[2J[bold red]x[/] \x9b31m \u202e :smile:"
    run_id, _ = shop.recorded(
        call(hostile, plan=hostile, text=hostile), say(hostile), name=hostile, tags={hostile: hostile}
    )
    other, _ = shop.recorded()

    for arguments in (["runs"], ["show", run_id], ["diff", run_id, other], ["sql", "from steps"], ["runs", "--json"]):
        printed = cli(*arguments).stdout
        assert not set(printed) & set("\x1b\x07\x9b\u202e")
        assert "[bold red]x[/]" in printed
    assert cli("runs", "--json", run_id).json[0]["name"] == hostile


def test_sql_gives_json_for_any_type(cli):
    [row] = cli("sql", "SELECT 1.5 a, 1 a, 'nan'::DOUBLE n, TIMESTAMPTZ '2026-01-01 01:00+01' t, [1] l", "--json").json

    assert row == {"a": 1.5, "a_1": 1, "n": None, "t": "2026-01-01T00:00:00Z", "l": [1]}


def test_reading_an_absent_store_creates_nothing(cli, store):
    assert cli("runs", "--json").json == []
    assert not store.folder.exists()


def test_the_views_come_as_dataframes():
    failed, _ = shop.recorded(max_steps=2)
    shop.recorded()

    assert analysis.runs().status.tolist() == ["failed", "ok"]
    assert analysis.steps(failed=True).input_tokens.tolist() == [100, 100]
    assert analysis.tool_calls(failed).name.tolist() == ["get_customer", "warehouse_status"]
    assert analysis.sql("SELECT count(*) n FROM steps WHERE step = ?", 3).n.tolist() == [1]


@pytest.mark.parametrize(
    ("example", "turns", "runs"),
    [
        ("cohere_late_order", shop.usual_turns(), [3]),
        (
            "claude_datetime",
            [call("get_current_datetime"), say("Noon."), say("Evening."), say("The delay is 3 days.")],
            [2, 1, 1],
        ),
        ("own_loop", [call("order_status", order_id="A-1204"), say("The delay is 3 days.")], [2]),
        ("pydantic_ai_agent", [call("order_status", order_id="A-1204"), say("The delay is 3 days.")], [2]),
        ("langchain_agent", [call("order_status", order_id="A-1204"), say("The delay is 3 days.")], [2]),
    ],
)
def test_each_example_gives_whole_replayable_runs(example, turns, runs, python, store, cli):
    prefix = [RUNBACK, "exec", "--"] if "langchain" in example else []
    with (provider := Provider(*turns, *turns)).listening() as url:
        keys = {"ANTHROPIC_API_KEY": "k", "CO_API_KEY": "k", "ANTHROPIC_BASE_URL": url, "CO_API_URL": url}
        assert "The delay is 3 days." in python(EXAMPLES / f"{example}.py", prefix=prefix, **keys).stdout
        stored = list(store.load_all())
        again = cli("replay", stored[0].run_id, "--base-url", url, "--json").json

    assert [(run.status, len(run.branch())) for run in stored] == [("ok", steps) for steps in runs]
    assert not any(made.is_error or made.result is None for made in stored[0].tool_calls)
    assert (again["outcome"], again["first_difference"], provider.requests[len(turns)]) == (
        "finished",
        None,
        provider.requests[0],
    )


def test_exec_records_a_program_that_knows_nothing_of_runback(python, store, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import builtins; builtins.CUSTOMISED = True")
    program = """
import importlib.util, os, sys
importlib.util.find_spec("httpx")
import cohere
os.chdir("site")
reply = cohere.ClientV2("k").chat(model="m", messages=[{"role": "user", "content": "Hi"}])
print(reply.message.content[0].text, CUSTOMISED)
sys.exit(7)
"""
    with Provider(say("Hello.")).listening() as url:
        done = python(
            program, prefix=[RUNBACK, "exec", "--"], status=7, CO_API_URL=url, PYTHONPATH=str(tmp_path / "site")
        )

    assert (done.stdout, done.stderr) == ("Hello. True\n", "")
    assert json.dumps(store.load("last").messages).count("Hello.") == 1
