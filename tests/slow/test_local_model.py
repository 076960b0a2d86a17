"""Against IBM's granite-4.0-350m under llama.cpp, at the address in RUNBACK_LOCAL_MODEL."""

import os

import logistics
import pytest
from providers import Provider, call, say

from runback import tracer
from runback.tracer.sdks.clients import connect

SERVER = os.environ.get("RUNBACK_LOCAL_MODEL")
pytestmark = pytest.mark.skipif(not SERVER, reason="RUNBACK_LOCAL_MODEL does not name a running local model")


def order_status(order_id: str) -> str:
    """Gets status."""
    return "invoice paid"


def wms_lookup(order_id: str) -> str:
    """Gets data."""
    return "delayed by 3 days"


FAILURES = {
    "vague parameter": (
        logistics.QUESTION,
        logistics.TOOLS,
        ["--describe", f"warehouse_status={logistics.BETTER_DESCRIPTION}"],
        logistics.RIGHT_CALL,
    ),
    "wrong tool": (
        "Order A-1204 is late. How many days is it delayed?",
        [order_status, wms_lookup],
        [
            *("--describe", "order_status=Check whether an invoice has been paid. Billing only."),
            *("--describe", "wms_lookup=Get how many days a late order is delayed."),
        ],
        'wms_lookup={"order_id": "A-1204"}',
    ),
}


def record(question, tools, client=None):
    client = client or connect("anthropic", SERVER)
    agent = tracer.Agent(client, model="granite", system=logistics.SYSTEM, tools=tools, max_tokens=100, temperature=0)
    try:
        return agent.run(question, check=lambda answer: "3 days" in answer).run_id
    except tracer.RunFailed as failed:
        return failed.result.run_id


@pytest.mark.parametrize("name", FAILURES)
def test_a_better_description_fixes_a_real_failure(name, cli, store):
    question, tools, edits, right_call = FAILURES[name]
    run_id = record(question, tools)
    assert store.load(run_id).status == "failed"

    unedited = cli("replay", run_id, "--base-url", SERVER, "--expect-call", right_call, "--json", status=1).json
    edited = cli("replay", run_id, "--base-url", SERVER, "--expect-call", right_call, "--json", *edits).json

    assert (unedited["outcome"], edited["outcome"]) == ("failed", "passed")


@pytest.mark.parametrize("name", FAILURES)
def test_fix_repairs_a_real_failure_with_no_edit_given(name, cli):
    question, tools, _, right_call = FAILURES[name]
    run_id = record(question, tools)

    flags = ["--base-url", SERVER, "--expect-call", right_call, "--until", "step", "--concurrency", 1]
    result = cli("fix", run_id, *flags, "--json").json

    assert result["verdict"] == "fixed"
    assert result["failures"]["control"]["passed"] == 0


@pytest.mark.parametrize(("api", "path"), [("anthropic", ""), ("openai", "/v1"), ("openai-responses", "/v1")])
def test_a_cohere_run_replays_live_through_each_api(api, path, cli):
    cohere = Provider(call("warehouse_status", plan="I will look.", region="UTR"), say("No idea.")).client("cohere")
    run_id = record(logistics.QUESTION, logistics.TOOLS, cohere)
    flags = ["--model", f"{api}:granite", "--base-url", SERVER + path, "--expect-text", "3 days"]

    for step in (1, 2):
        cli(
            "replay",
            run_id,
            "--from-step",
            step,
            "--describe",
            f"warehouse_status={logistics.BETTER_DESCRIPTION}",
            *flags,
        )


@pytest.mark.parametrize("name", FAILURES)
def test_verdicts_on_a_real_fix_its_reversal_and_no_change(name, cli, store):
    question, tools, edits, right_call = FAILURES[name]
    descriptions = dict(edit.split("=", 1) for edit in edits[1::2])
    vague = [word for tool in tools for word in ("--describe", f"{tool.__name__}={tool.__doc__}")]
    failed = record(question, tools)
    passing = record(question, [tracer.Tool(tool, description=descriptions[tool.__name__]) for tool in tools])
    assert [store.load(run_id).status for run_id in (failed, passing)] == ["failed", "ok"]

    def verdict(run_id, edit, status=0):
        flags = [
            "--base-url",
            SERVER,
            "--expect-call",
            right_call,
            "--until",
            "step",
            "--trials",
            6,
            "--concurrency",
            1,
        ]
        return cli("compare", run_id, *edit, *flags, "--json", status=status).json["verdict"]

    assert [verdict(failed, edits), verdict(passing, vague, 1), verdict(failed, vague)] == [
        "better",
        "worse",
        "inconclusive",
    ]
