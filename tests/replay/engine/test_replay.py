import copy
import json

import pytest
import shop
from providers import APIS, MODELS, Provider, Raw, Turn, ask, call, error, say, spell

from runback import replay, tracer
from runback.wire.dialects import DIALECTS
from runback.wire.errors import RunbackError
from runback.wire.paths import value_at
from runback.wire.rules import problems


def rerun(run_id, *turns, api="anthropic", **options):
    provider = Provider(*turns)
    return replay.replay(run_id, client=provider.client(api), **options), provider.requests


def kinds(result):
    return {change.kind for change in result.changes}


def own_loop(*turns, users=("First question.", "Second question."), prepare=lambda messages: messages, **fields):
    """Records a conversation in one run. `prepare` edits the history before each request."""
    provider, messages = Provider(*turns), []
    client = tracer.record(provider.client("anthropic"))
    tools = [{"name": name, "description": "Old.", "input_schema": {"type": "object"}} for name in ("look", "pay")]
    with tracer.run() as run:
        for text in users:
            messages.append({"role": "user", "content": text})
            while True:
                reply = ask(client, messages=prepare(copy.deepcopy(messages)), tools=tools, **fields).to_dict()
                messages.append({"role": "assistant", "content": reply["content"]})
                if not (calls := [block for block in reply["content"] if block["type"] == "tool_use"]):
                    break
                results = [
                    {"type": "tool_result", "tool_use_id": c["id"], "content": f"result {len(messages)}"} for c in calls
                ]
                messages.append({"role": "user", "content": results})
    return run.id, provider.requests


@pytest.mark.parametrize("api", APIS)
def test_an_unedited_replay_sends_the_recorded_request_and_runs_no_tool(api, store):
    choice = {"anthropic": {"type": "any"}, "cohere": "REQUIRED"}.get(api, "required")
    run_id, recorded = shop.recorded(api=api, tool_choice=choice, a_field_from_next_year=[1])

    result, sent = rerun(run_id, *shop.usual_turns(), api=api)

    assert (sent[0], result.outcome, result.changes, shop.ran) == (recorded[0], "finished", [], [])
    assert [problems(DIALECTS[api], request) for request in sent] == [[]] * 3
    assert [made.source for made in result.run.tool_calls] == ["recorded", "recorded"]
    assert (result.difference.left, result.difference.right) == ([], [])
    assert store.sql("SELECT replay_of FROM runs WHERE origin = 'replay'") == [{"replay_of": run_id}]
    assert store.select() == [run_id] == [store.load("last").run_id]


def test_a_call_outside_the_recording_is_a_reported_miss():
    run_id, _ = shop.recorded(call("get_customer", order_id="1"), call("refund", order_id="1"), say("Done."))

    result, sent = rerun(
        run_id, call("get_customer", order_id="1"), call("get_customer", order_id="2"), impl=shop.TOOLS
    )

    assert (result.outcome, shop.ran) == ("diverged", [])
    assert sent[1]["messages"][-1]["content"][0]["content"] == '{"region": "UTR", "order": "1"}'
    assert result.detail.splitlines()[:3] == [
        "step 2: no recorded result for get_customer.",
        '  asked    get_customer(order_id="2")',
        '  nearest  get_customer(order_id="1") (step 1)',
    ]


def test_a_replay_from_the_middle_calls_no_model_before_it():
    turns = [call("get_customer", order_id=str(n)) for n in range(1, 20)]
    run_id, recorded = shop.recorded(*turns, say("Done."), max_steps=20)

    result, sent = rerun(run_id, turns[9], say("Enough."), from_step=10, describe={"refund": "New."})

    expected = copy.deepcopy(recorded[9])
    expected["tools"][2]["description"] = "New."
    assert (len(sent), sent[0], result.difference.step) == (2, expected, 11)
    assert [setting.name for setting in result.difference.settings] == ["tool refund"]


def test_a_paused_run_is_sent_back_unchanged_and_carries_on():
    paused = spell("anthropic", say("Searching.", finish="pause_turn"), "m")
    paused["content"].append({"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}})
    with tracer.run() as run:
        ask(tracer.record(Provider(Raw(paused)).client("anthropic")))

    result, sent = rerun(run.id, Raw(paused), say("Found."), expect_text="found")

    assert (result.outcome, sent[1]["messages"][-1]["content"]) == ("passed", paused["content"])


def test_equal_calls_get_their_own_occurrences_and_then_run_out():
    run_id, _ = own_loop(call("look", n=1), call("look", n=1), say("Done."), users=["Poll."])

    result, sent = rerun(run_id, call("look", n=1.0), call("look", n=1), from_step=2)

    assert sent[1]["messages"][-1]["content"][0]["content"] == "result 4"
    assert "no recorded result left for look" in result.detail


def test_parallel_calls_in_another_order_keep_their_results():
    run_id, _ = shop.recorded(
        Turn("", [("get_customer", {"order_id": "1"}), ("get_customer", {"order_id": "2"})]), say("ok")
    )

    result, _ = rerun(
        run_id, Turn("", [("get_customer", {"order_id": "2"}), ("get_customer", {"order_id": "1"})]), say("ok")
    )

    assert [json.loads(made.result.text)["order"] for made in result.run.tool_calls] == ["2", "1"]


@pytest.mark.parametrize("api", APIS)
def test_every_edit_reaches_every_request(api):
    run_id, _ = shop.recorded(api=api, seed=1)
    edits = {
        "model": f"{api}:other",
        "describe": {"warehouse_status": "Better.", "get_customer.order_id": "Such as A-1."},
        "drop_tool": "refund",
        "system": "New prompt.",
        "set": {"temperature": 0.25, "metadata.user_id": "u", "seed": None},
        "result": {"1.1": "Edited result."},
    }

    result, sent = rerun(run_id, *shop.usual_turns(), api=api, **edits)

    for request in sent:
        tools = DIALECTS[api].tools(request)
        temperature = value_at(request, DIALECTS[api].parameters["temperature"][0])
        assert [(tool.name, tool.description) for tool in tools] == [
            ("get_customer", "Look up a customer."),
            ("warehouse_status", "Better."),
        ]
        assert tools[0].schema["properties"]["order_id"]["description"] == "Such as A-1."
        assert (request["model"], temperature, request["metadata"], "seed" in request) == (
            "other",
            0.25,
            {"user_id": "u"},
            False,
        )
        assert [json.dumps(request).count(text) for text in ("New prompt.", "Be brief.")] == [1, 0]
    assert [(made.result.text, made.source) for made in result.run.tool_calls] == [
        ("Edited result.", "edited"),
        ('{"delay_days": 3}', "recorded"),
    ]
    assert "Edited result." in json.dumps(replay.dry_run(run_id, from_step=3, result=edits["result"]).request)


def test_tools_come_from_a_file_in_any_spelling_or_from_code(tmp_path):
    run_id, _ = shop.recorded(tool_choice={"type": "tool", "name": "refund"})
    schema = {"type": "object", "properties": {}}
    (tmp_path / "tools.json").write_text(
        json.dumps([{"type": "function", "function": {"name": "only", "description": "One.", "parameters": schema}}])
    )

    from_file, from_code = (replay.dry_run(run_id, tools=tools) for tools in ("tools.json", "shop:TOOLS"))

    assert from_file.request["tools"] == [{"name": "only", "description": "One.", "input_schema": schema}]
    assert ("tool_choice" in from_file.request, kinds(from_file)) == (False, {"dropped_tool", "adapted_parameter"})
    assert from_code.request == replay.dry_run(run_id).request


@pytest.mark.parametrize(
    ("options", "source", "text", "ran"),
    [
        (
            {"fixture": {"warehouse_status": {"delay_days": 9}}, "live": "warehouse_status"},
            "fixture",
            '{"delay_days": 9}',
            [],
        ),
        ({"fixture": {"warehouse_status": lambda region: region.lower()}}, "fixture", "ams", []),
        ({"live": "warehouse_status"}, "live", '{"delay_days": 0}', [("warehouse_status", "AMS")]),
        ({"live": "read-only"}, "live", '{"delay_days": 0}', [("warehouse_status", "AMS")]),
    ],
)
def test_sources_answer_in_their_order(options, source, text, ran):
    run_id, _ = shop.recorded()

    result, _ = rerun(
        run_id,
        call("get_customer", order_id="A-1204"),
        call("warehouse_status", region="AMS"),
        say("ok"),
        impl=shop.TOOLS,
        **options,
    )

    assert [made.source for made in result.run.tool_calls] == ["recorded", source]
    assert (result.run.tool_calls[1].result.text, shop.ran) == (text, ran)
    assert ("guessed_result" in kinds(result)) == (source == "fixture")


def test_live_read_only_never_runs_a_write_nor_anything_beside_it():
    run_id, _ = shop.recorded()

    result, _ = rerun(
        run_id,
        Turn("", [("get_customer", {"order_id": "9"}), ("refund", {"order_id": "9"})]),
        live="read-only",
        impl=shop.TOOLS,
    )

    assert (result.outcome, shop.ran) == ("diverged", [])


def test_a_result_is_borrowed_only_if_all_other_runs_agree():
    run_id, _ = own_loop(say("Hi."), users=["Hi."])
    own_loop(call("look", n=1), say("ok"), users=["Go."])
    assert rerun(run_id, call("look", n=1), say("ok"), borrow="look")[0].run.tool_calls[0].result.text == "result 2"

    own_loop(call("pay"), call("look", n=1), say("ok"), users=["Go."])

    assert rerun(run_id, call("look", n=1), borrow="look")[0].outcome == "diverged"


@pytest.mark.parametrize(
    ("turns", "options", "outcome"),
    [
        ([call("refund", order_id="7")], {"expect_call": 'refund={"order_id": "7"}', "live": "refund"}, "passed"),
        ([call("refund", order_id="8")], {"expect_call": 'refund={"order_id": "7"}'}, "failed"),
        ([call("refund", order_id="8")], {"expect_call": "warehouse_status"}, "failed"),
        ([call("get_customer", order_id="8")], {"expect_call": "warehouse_status"}, "diverged"),
        ([call("get_customer", order_id="8")], {"expect_call": "refund", "writes": "get_customer"}, "failed"),
        ([call("refund", order_id="8")], {"forbid_call": "refund", "live": "refund"}, "failed"),
        (
            [call("get_customer", order_id="A-1204"), call("refund")],
            {"expect_call": "get_customer", "forbid_call": "refund"},
            "failed",
        ),
        (
            [call("get_customer", order_id="9")],
            {"expect_call": "get_customer", "forbid_call": "refund", "live": "read-only"},
            "passed",
        ),
        ([call("refund", order_id="9"), say("Sorry.")], {"drop_tool": "refund", "live": "refund"}, "finished"),
        ([say("No call.")], {"expect_call": "refund"}, "failed"),
        ([say("No call.")], {"forbid_call": "refund"}, "passed"),
        ([say("THREE days")], {"expect_text": "three"}, "passed"),
        ([call("get_customer", plan="three", order_id="A-1204"), say("two")], {"expect_text": "three"}, "failed"),
        ([say("3")], {"check": "shop:mentions_three"}, "passed"),
        ([say("4")], {"check": shop.mentions_three}, "failed"),
        ([say("three", finish="max_tokens")], {"expect_text": "three"}, "failed"),
        ([call("refund", order_id="8")], {"until": "step"}, "finished"),
        ([call("get_customer", order_id="A-1204")], {"max_steps": 1}, "failed"),
        ([call("get_customer", order_id="A-1204")], {"max_cost": 0.0001}, "error"),
        ([error(400)], {"expect_text": "three"}, "error"),
        ([say("ok"), say("Yes, it is polite.")], {"judge": "anthropic:judge=Is it polite?"}, "passed"),
        ([say("ok"), say("No.")], {"judge": "anthropic:judge=Is it polite?"}, "failed"),
        ([say("ok"), say("Perhaps.")], {"judge": "anthropic:judge=Is it polite?"}, "error"),
    ],
)
def test_a_call_is_judged_before_it_is_answered(turns, options, outcome, store):
    run_id, _ = shop.recorded()

    result, sent = rerun(run_id, *turns, impl=shop.TOOLS, **options)

    assert (result.outcome, len(sent), shop.ran) == (outcome, len(turns), [])
    assert store.list_runs(result.run_id)[0]["outcome"] == outcome


@pytest.mark.parametrize(
    ("turns", "outcome"),
    [
        ([call("refund", order_id="1"), say("ok")], "passed"),
        ([call("refund", order_id="2")], "failed"),
        ([call("refund", order_id="1"), call("refund", order_id="1")], "failed"),
        ([say("I will not.")], "failed"),
    ],
)
def test_same_writes_means_all_of_them_and_no_others(turns, outcome):
    run_id, _ = shop.recorded(call("get_customer", order_id="1"), call("refund", order_id="1"), say("Done."))

    assert rerun(run_id, *turns, expect_same_writes=True)[0].outcome == outcome


def test_stored_checks_apply_unless_others_are_given(cli):
    run_id, recorded = shop.recorded()
    cli("mark", run_id, "--failed", "--step", 2, "--expect-call", 'warehouse_status={"region": "AMS"}')

    result, sent = rerun(run_id, call("warehouse_status", region="AMS"), from_step="marked")

    assert (result.outcome, sent) == ("passed", [recorded[1]])
    assert rerun(run_id, say("three"), expect_text="three")[0].outcome == "passed"
    assert replay.dry_run(run_id, from_step="first:warehouse_status").request == recorded[1]


def test_user_turns_are_fed_back_only_while_the_calls_agree():
    run_id, _ = own_loop(call("look"), say("One."), say("Two."))

    same, sent = rerun(run_id, call("look"), say("Other words."), say("Two."))
    assert (same.outcome, [message["content"] for message in sent[2]["messages"][3:]]) == (
        "finished",
        [[{"type": "text", "text": "Other words."}], "Second question."],
    )
    assert rerun(run_id, call("look"), say("One."), until="turn")[0].outcome == "finished"
    assert rerun(run_id, say("No call."))[0].outcome == "diverged"

    guessed, sent = rerun(run_id, say("No call."), say("Two."), user="recorded")
    assert (sent[1]["messages"][-1]["content"], kinds(guessed)) == ("Second question.", {"guessed_user"})

    simulated, sent = rerun(
        run_id, say("Which?"), say("The red one."), say("Done."), say("###STOP###"), user="simulate:anthropic:u"
    )
    assert (sent[2]["messages"][-1]["content"], simulated.outcome, kinds(simulated)) == (
        "The red one.",
        "finished",
        {"guessed_user"},
    )


def test_history_edits_are_repeated_while_following_and_listed_after():
    def keep_last_turn(messages):
        return [messages[0], *messages[1:][-2:]]

    turns = [call("look", n=1), call("look", n=2), call("look", n=3), say("Done.")]
    run_id, recorded = own_loop(*turns, users=["Go."], prepare=keep_last_turn)

    following, sent = rerun(run_id, *turns)
    assert (
        [len(request["messages"]) for request in sent]
        == [len(request["messages"]) for request in recorded]
        == [1, 3, 3, 3]
    )
    assert (following.changes, [problems(DIALECTS["anthropic"], request) for request in sent]) == ([], [[]] * 4)

    left, sent = rerun(run_id, turns[0], turns[2], say("Done."))
    assert ([len(request["messages"]) for request in sent], kinds(left)) == ([1, 3, 5], {"history_edit"})


def test_a_call_that_is_the_answer_finishes_the_replay():
    with tracer.run() as run:
        tools = [{"name": "final_result", "input_schema": {"type": "object"}}]
        ask(tracer.record(Provider(call("final_result", days=2)).client("anthropic")), tools=tools)

    assert rerun(run.id, call("final_result", days=3))[0].outcome == "finished"


def test_the_providers_own_tools_and_state_are_left_out():
    server = {"type": "url", "name": "crm", "url": "https://example.com/mcp"}
    claude, _ = shop.recorded(say("Hi."), mcp_servers=[server], container="container_1", thread={"type": "create"})
    client = tracer.record(Provider(say("Hi.")).client("openai-responses"))
    tools = [{"type": "mcp", "server_label": "crm"}, {"type": "code_interpreter", "container": "cntr_1"}]
    client.responses.create(model="gpt-4o", input="Hi", tools=tools, extra_body={"conversation": "conv_1"})

    assert not replay.dry_run(claude).request.keys() & {"mcp_servers", "container", "thread"}
    assert replay.dry_run(claude, live="crm").request["mcp_servers"] == [server]
    assert replay.dry_run("last").request == {
        "model": "gpt-4o",
        "input": "Hi",
        "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}],
    }


def test_a_run_is_not_sent_to_another_endpoint_unasked(monkeypatch):
    run_id, _ = shop.recorded()
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    with (provider := Provider(lambda _: say("Hi."))).listening() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        with pytest.raises(RunbackError, match="was recorded against"):
            replay.replay(run_id)
        assert provider.requests == []

        outcomes = [
            replay.replay(run_id, **given).outcome
            for given in ({"base_url": url}, {"model": f"anthropic:{MODELS['anthropic']}"})
        ]

    assert outcomes == ["finished"] * 2


def test_playback_serves_an_unchanged_program_and_shows_what_differs(cli, store):
    import anthropic

    run_id, _ = shop.recorded()
    cli("export", run_id, "--as", "bundle", "-o", "case.json")

    def program(system="Be brief.", **options):
        return tracer.Agent(
            anthropic.Anthropic(), model=MODELS["anthropic"], system=system, tools=shop.TOOLS, **options
        ).run(shop.QUESTION)

    for recording in (run_id, "case.json"):
        with replay.playback(recording):
            assert program().text == "The delay is 3 days."
    with (
        pytest.raises(replay.PlaybackMiss, match=r'system\s+recorded  "Be brief."\s+sent +"Be long."'),
        replay.playback(run_id),
    ):
        program("Be long.")
    with (
        pytest.raises(replay.PlaybackMiss, match="stopped early: step 2"),
        replay.playback(run_id),
        pytest.raises(tracer.RunFailed),
    ):
        program(max_steps=1)
    with pytest.raises(replay.PlaybackMiss, match="used up"), replay.playback(run_id):
        program(), program()


def test_checks_see_a_call_that_the_store_masks():
    tracer.configure(redact_store=lambda text: text.replace("1204", "####"))
    run_id, _ = shop.recorded()
    made = 'refund={"order_id": "A-1204"}'

    outcomes = [
        rerun(run_id, call("refund", order_id="A-1204"), **{check: made})[0].outcome
        for check in ("expect_call", "forbid_call")
    ]

    assert outcomes == ["passed", "failed"]


def test_a_call_that_a_loops_own_cap_left_unanswered_is_no_answer():
    client = tracer.record(Provider(call("look", n=1), call("look", n=2)).client("anthropic"))
    with tracer.run() as run:
        first = ask(client).content
        result = {"type": "tool_result", "tool_use_id": first[0].id, "content": "1"}
        ask(
            client,
            messages=[
                {"role": "user", "content": "Hello"},
                {"role": "assistant", "content": first},
                {"role": "user", "content": [result]},
            ],
        )

    assert rerun(run.id, call("look", n=3))[0].outcome == "diverged"


def test_forgetting_a_replay_takes_its_judge_along(store):
    run_id, _ = shop.recorded()
    judged, _ = rerun(run_id, say("ok"), say("Yes."), judge="anthropic:judge=Is it polite?")

    store.forget(judged.run_id)

    assert store.select(replays=True) == [run_id]
