"""Runs' versions, from recording to `runback versions`."""

import json

import pytest
import shop
import team
from providers import call, say

from runback import analysis, tracer
from runback.runs.versions.differences import prompt_changes


@tracer.tool(read_only=False)
def refund(order_id: str, cents: int = 0) -> str:
    """Refund an order, in cents."""
    return "refunded"


CHANGED_TOOLS = [shop.get_customer, shop.warehouse_status, refund]


def recorded(store, *turns, **options):
    run_id, _ = shop.recorded(*(turns or [say("Done.")]), **options)
    return store.load(run_id)


@pytest.mark.parametrize("api", ["openai", "openai-responses", "cohere"])
def test_the_same_tools_and_prompt_have_one_version_in_any_order_and_api(api, store):
    first = recorded(store, system="You are helping Ann Lee. Today is Monday, 4 January.")
    second = recorded(store, api=api, tools=shop.TOOLS[::-1], system="You are helping 李明. Today is Friday, 8 May.")

    assert first.tools_version is not None
    assert first.tools_version == second.tools_version
    assert first.prompt_version is not None
    assert first.prompt_version == second.prompt_version


def test_side_calls_and_cache_markers_make_no_version(store):
    client = tracer.record(shop.Provider(lambda request: say("Done.")).client("anthropic"))
    tool = {"name": "look", "description": "Looks.", "input_schema": {"type": "object", "required": ["a", "b"]}}
    marked = tool | {"input_schema": {"required": ["b", "a"], "type": "object"}, "cache_control": {"type": "ephemeral"}}
    other = tool | {"name": "classify"}
    title = {"system": "Write a title."}
    guardrail = {"system": "Classify.", "tools": [other], "tool_choice": {"type": "tool", "name": "classify"}}
    paths = [
        [{"system": "Help.", "tools": [tool]}],
        [title, guardrail, {"system": "Help.", "tools": [marked]}],
    ]
    for path in paths:
        with tracer.run("support"):
            for request in path:
                client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}], **request)

    assert [row["steps"] for row in store.list_runs()] == [3, 1]
    assert list(analysis.versions().runs) == [2, 2]


def test_versions_shows_when_failures_began_and_what_changed(store, cli):
    before = recorded(store, system="Refund at most 50 dollars.")
    after = recorded(store, system="Refund at most 500 dollars.", tools=CHANGED_TOOLS)
    store.mark(after.run_id, "failed")

    rows = json.loads(cli("versions", "--json").stdout)
    shown = cli("versions").stdout

    assert [row["failure_rate"] for row in rows] == [0, 1, 0, 1]
    assert f"{before.tools_version} → {after.tools_version}" in shown
    assert "+ refund.description: Refund an order, in cents." in shown
    assert "+ refund.cents:" in shown
    assert "- Refund at most 50 dollars." in shown
    assert after.prompt_version in cli("show", after.run_id).stdout


QUESTION = [call("transfer_to_faq"), call("search"), say("Here.")]
WITH_VOID = team.AGENTS | {"billing": ("Void, or refund.", ["find", "refund", "void", "transfer_to_triage"], "")}


def test_versions_tells_another_path_from_a_change_to_a_later_agent(store, cli):
    billing = store.load(team.recorded())
    team.recorded(*QUESTION)
    team.recorded(agents=WITH_VOID)

    _, other_path, changed = (row for row in json.loads(cli("versions", "--json").stdout) if row["kind"] == "tools")

    assert other_path["changes"] == []
    assert changed["previous"] == billing.tools_version
    assert changed["changes"] == ["+ tool void"]
    assert "These runs reached other agents." in cli("versions").stdout


@pytest.mark.parametrize("is_changed", [False, True])
def test_why_blames_a_tools_version_only_where_a_tool_changed(is_changed, store):
    for _ in range(8):
        team.recorded()
        store.mark(team.recorded(agents=WITH_VOID) if is_changed else team.recorded(*QUESTION), "failed")

    features = [found.feature for found in analysis.contrast(failed=True).differences]

    assert any(feature.startswith("tools version") for feature in features) == is_changed
    assert ("transfer_to_faq is called" in features) != is_changed


def test_a_version_selects_its_runs_after_prune_and_rebuild(store, cli, web):
    other = recorded(store)
    run = recorded(store, system="Be kind.", tools=CHANGED_TOOLS)
    store.prune(run.run_id)
    store.rebuild()

    listed = json.loads(cli("runs", "--tools-version", run.tools_version, "--json").stdout)
    page = web().get(f"/?prompt_version={run.prompt_version}").text

    assert [row["run_id"] for row in listed] == [run.run_id]
    assert store.load(run.run_id).prompt_version == run.prompt_version
    assert run.run_id in page
    assert other.run_id not in page
    assert "cannot be shown" in cli("versions").stdout


RESULTS = {
    '{"currency": "JPY"}': {"currency": "JPY"},
    "{'currency': 'EUR', 'paid': True}": {"currency": "EUR", "paid": True},
    "=SUM(A1)": "=SUM(A1)",
    '{"currency": "half \\ud83d", "rate": NaN}': {"currency": "half ?", "rate": None},
    "[" * 5000: "[" * 5000,
}


def test_sql_reads_a_result_as_json_until_the_transcript_goes(store, files_holding):
    def look(index: int) -> str:
        """Looks."""
        return list(RESULTS)[index]

    run = recorded(store, *(call("look", index=index) for index in range(len(RESULTS))), say("Done."), tools=[look])

    rows = store.sql("SELECT result, result->>'currency' AS currency FROM tool_calls ORDER BY step")

    assert [json.loads(row["result"]) for row in rows] == list(RESULTS.values())
    assert [row["currency"] for row in rows] == ["JPY", "EUR", None, "half ?", None]

    store.prune(run.run_id)

    assert store.sql("SELECT count(*) AS calls, count(result) AS kept FROM tool_calls") == [{"calls": 5, "kept": 0}]
    assert not files_holding("JPY")


def test_an_edit_among_repeated_sentences_shows_only_the_edit():
    many, some = "Be kind. " * 20_000, "Be kind. " * 200

    one_edit = prompt_changes(f"{many}Refund. {many}", f"{many}Refuse. {many}")
    two_edits = prompt_changes(f"Hello. {some}Refund.", f"Hi. {some}Refuse.")

    assert one_edit == ["- Refund.", "+ Refuse."]
    assert two_edits == ["- Hello.", "+ Hi.", "- Refund.", "+ Refuse."]
