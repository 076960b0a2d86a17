"""Replays of runs with several agents, and edits that are aimed at one."""

import json

import pytest
import team
from providers import APIS, MODELS, Provider, Turn, ask, call, say
from reruns import changes_of

from runback import replay, tracer
from runback.replay.spec import Edits, Spec
from runback.replay.spec.aim import Aim
from runback.wire.dialects import DIALECTS
from runback.wire.errors import RunbackError

TRIAGE = ("Route each request.", True, team.AGENTS["triage"][1])
BILLING = ("Handle billing. Refund freely.", False, team.AGENTS["billing"][1])
SHORTCUT = team.REFUND[1:]  # hands off at once, and so leaves the recording
TO_FAQ = [call("transfer_to_faq"), say("See the FAQ.")]


def rerun(run_id, turns=team.REFUND, api="anthropic", **options):
    provider = Provider(*turns)
    return replay.replay(run_id, client=provider.client(api), **options), provider


def prompts(provider):
    return [prompt for prompt, _, _ in team.sent(provider)]


@pytest.mark.parametrize("api", APIS)
def test_each_step_gets_its_agent_s_prompt_model_and_tools_on_and_off_the_recording(api):
    run_id = team.recorded(api=api)

    _, following = rerun(run_id, api=api)
    result, early = rerun(run_id, SHORTCUT, api=api, expect_text="Refunded")

    assert team.sent(following, api) == [TRIAGE, TRIAGE, BILLING, BILLING]
    assert team.sent(early, api) == [TRIAGE, BILLING, BILLING]
    assert result.outcome == "passed"
    assert changes_of(result, "history_edit") == []
    said = [DIALECTS[api].read_message(raw) for raw in DIALECTS[api].history(early.requests[-1])]
    assert [made.name for message in said for made in message.calls] == ["transfer_to_billing", "refund"]


def test_a_hand_off_is_followed_on_another_api():
    result, provider = rerun(team.recorded(), SHORTCUT, api="openai", model="openai:gpt-4o")

    assert [(prompt, tools) for prompt, _, tools in team.sent(provider, "openai")] == [
        agent[::2] for agent in (TRIAGE, BILLING, BILLING)
    ]
    assert changes_of(result, "shared_edit") == ["every agent gets the same model, since --agent names none"]


def test_an_agent_that_does_not_hand_off_goes_on_as_itself():
    result, provider = rerun(team.recorded(), [team.REFUND[0], say("No.")], agent=2, system="Pay.")

    assert team.sent(provider) == [TRIAGE, TRIAGE]
    assert changes_of(result, "unused_edit") == ["the edits are for agent 2, which the replay never reached"]


@pytest.mark.parametrize(
    "turn", [call("transfer_to_faq"), Turn(calls=[("transfer_to_billing", {}), ("transfer_to_faq", {})])]
)
def test_another_hand_off_stops_the_replay_even_with_a_result_for_it(turn):
    result, provider = rerun(team.recorded(), [turn, say("Yes.")], fixture={"transfer_to_faq": "ok"})

    assert (result.outcome, result.cause) == ("diverged", "hand-off")
    assert "handed off with transfer_to_faq(), where the original's called transfer_to_billing()" in result.detail
    assert len(provider.requests) == 1


def test_a_hand_off_itself_can_be_judged():
    run_id = team.recorded()

    assert rerun(run_id, TO_FAQ, expect_call="transfer_to_faq")[0].outcome == "passed"
    assert rerun(run_id, TO_FAQ, expect_call="transfer_to_billing", until="step")[0].outcome == "failed"


def test_a_rewritten_history_is_repeated_while_following_and_stops_the_replay_after():
    run_id = team.recorded(history=lambda messages: messages[:1] + messages[-2:])

    _, following = rerun(run_id)
    left, _ = rerun(run_id, SHORTCUT)

    assert [len(request["messages"]) for request in following.requests] == [1, 3, 3, 5]
    assert left.cause == "hand-off"
    assert "the program rewrote the history" in left.detail


def test_a_hand_off_to_a_new_history_is_no_final_answer_and_edits_find_their_side_of_it():
    run_id = team.recorded(history=lambda messages: messages[:1])

    result, _ = rerun(run_id, from_step=1, expect_text="Refunded")

    assert (result.outcome, result.cause) == ("diverged", "hand-off")
    assert "--from-step 3" in result.detail
    assert replay.dry_run(run_id, agent=1, system="Route.").request["system"] == "Route."
    assert replay.dry_run(run_id, agent=2, system="Pay.").request["system"] == "Pay."
    assert "New." in json.dumps(replay.dry_run(run_id, describe={"transfer_to_faq": "New."}).request)
    with pytest.raises(RunbackError, match=r"refund is for agent 2 .* Start there with --from-step 3"):
        replay.dry_run(run_id, from_step=1, describe={"refund": "New."})


@pytest.mark.parametrize("between", [[], [{"role": "user", "content": "Check it."}]])
def test_a_program_that_passes_an_answer_to_the_next_agent_is_followed(between):
    client = tracer.record(Provider(call("look"), say("A draft."), say("Final.")).client("anthropic"))
    messages = [{"role": "user", "content": "Write."}]
    with tracer.run() as run:
        (made,) = ask(client, messages=messages, system="You write.").to_dict()["content"]
        result = {"type": "tool_result", "tool_use_id": made["id"], "content": "ok"}
        messages += [{"role": "assistant", "content": [made]}, {"role": "user", "content": [result]}]
        messages += [{"role": "assistant", "content": ask(client, messages=messages, system="You write.").content}]
        ask(client, messages=messages + between, system="You edit.")

    _, provider = rerun(run.id, [say("Another draft."), say("Final.")], user="recorded")

    assert prompts(provider) == ["You write.", "You edit."]
    assert "Another draft." in json.dumps(provider.requests[1])


@pytest.mark.parametrize("agent", [2, "2", "handle BILLING"])
def test_aimed_edits_reach_only_their_agent(agent):
    edits = {"system": "Pay.", "model": "other", "describe": {"find": "New."}, "set": {"temperature": 0}}

    _, provider = rerun(team.recorded(clock=True), agent=agent, **edits)

    edited = [
        (body["system"] == "Pay.", body["model"] == "other", "New." in json.dumps(body["tools"]), "temperature" in body)
        for body in provider.requests
    ]
    assert edited == [(False,) * 4] * 2 + [(True,) * 4] * 2


def test_a_tool_that_one_agent_loses_still_answers_the_other():
    result, provider = rerun(team.recorded(), agent=2, drop_tool="find")

    assert [tools[0] for _, _, tools in team.sent(provider)] == ["find", "find", "refund", "refund"]
    assert not result.run.tool_calls[0].is_error


def test_without_an_agent_new_text_is_for_the_first_and_named_targets_are_found_anywhere():
    edits = {"system_append": "Be kind.", "system_replace": {"freely": "never"}, "describe": {"refund": "New."}}

    result, provider = rerun(team.recorded(), SHORTCUT, **edits)

    assert prompts(provider) == ["Route each request.\n\nBe kind.", *["Handle billing. Refund never."] * 2]
    assert provider.requests[1]["tools"][1]["description"] == "New."
    assert 'It is for agent 1 ("Route each request."), unless --agent' in changes_of(result, "aimed_edit")[0]
    assert changes_of(result, "unused_edit") == []


def test_a_model_on_another_api_cannot_share_a_replay_with_the_recorded_one():
    run_id, model = team.recorded(), "openai:gpt-4o"

    result, _ = rerun(run_id, api="openai", agent=1, model=model)

    assert result.cause == "hand-off"
    assert "keeps to one API" in result.detail
    assert replay.dry_run(run_id, agent=2, model=model, from_step=3).request["model"] == "gpt-4o"
    with pytest.raises(RunbackError, match=r"keeps to one API. Start there with --from-step 3"):
        replay.dry_run(run_id, agent=2, model=model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": 3}, r"has no agent 3. Its agents:\n  1  steps 1-2: Route each request.\n  2  steps 3-4: Handle"),
        ({"agent": "shop"}, "more than one agent whose system prompt holds 'shop'"),
        ({"agent": 0}, "numbered from 1"),
        ({"agent": True}, "agent takes an agent's number"),
        ({"agent": 1, "from_step": 3}, "a replay from step 3 does not reach it"),
        ({"agent": 1, "describe": {"refund": "New."}}, "no tool named 'refund'"),
        ({"agent": 1, "system_replace": {"freely": "never"}}, "step 1, does not have the text"),
        ({"agent": 2, "schema": {"refund": {"type": "text"}}}, "not valid"),
        ({"agent": 2, "edit": {"agent": 1, "model": "other"}}, "a replay edits only one agent"),
    ],
)
def test_an_aim_that_cannot_work_is_refused_before_any_call(options, message):
    with pytest.raises(RunbackError, match=message):
        replay.dry_run(team.recorded(), system_append="Be kind.", **options)


def test_the_agent_is_part_of_the_stored_and_printed_spec(cli):
    run_id, spec = team.recorded(), Spec.of({"edit": {"agent": 2, "system_append": "Be kind."}})

    result, _ = rerun(run_id, spec=spec)
    printed = cli("replay", run_id, "--agent", "2", "--system", "Pay.", "--from-step", "3", "--dry-run")

    assert Spec.of(spec.to_json()) == spec
    assert "--agent 2" in spec.command("replay", run_id)
    assert result.run.edits == ["agent 2", "system append: Be kind."]
    assert printed.json["system"] == "Pay."


def careful(request):
    """Refunds unless its billing agent is told not to."""
    if "Route each" in request["system"]:
        return call("transfer_to_billing")
    if "Ask first" in request["system"]:
        return say("Are you sure?")
    return say("Refunded.") if '"name": "refund", "input"' in json.dumps(request) else call("refund", order="A-1")


def test_compare_proves_an_edit_to_the_second_agent_and_refuses_a_number_that_names_two():
    billing, faq = team.recorded(), team.recorded(*TO_FAQ)
    options = {"system_append": "Ask first.", "forbid_call": "refund", "client": Provider(careful).client("anthropic")}

    compared = replay.compare([billing], agent=2, trials=6, **options)

    assert compared.verdict == "better"
    assert "agent 2" in compared.edits
    with pytest.raises(RunbackError, match="names different agents in these runs"):
        replay.compare([billing, faq], agent=2, **options)
    assert list(replay.compare([billing, faq], agent="Handle billing", trials=1, **options).skipped) == [faq]


def test_new_text_that_goes_to_different_agents_in_different_runs_is_pointed_out(cli):
    runs = team.recorded(), team.recorded(*TO_FAQ)

    remarks = cli("export", *runs, "--as", "anthropic", "--system-append", "Be kind.").stderr

    assert '("Handle billing.")' in remarks
    assert '("Answer common questions.")' in remarks
    assert "pass --agent" in remarks


@pytest.mark.parametrize("agent", [None, 1])
def test_bisect_keeps_an_edit_with_one_agent_from_whichever_step(agent):
    provider = Provider(careful)
    options = {"system_append": "Be kind.", "expect_text": "sure", "max_calls": 20}

    replay.bisect(team.recorded(), agent=agent, client=provider.client("anthropic"), **options)

    assert BILLING[0] in prompts(provider)
    assert set(prompts(provider)) <= {BILLING[0], "Route each request.\n\nBe kind."}


def test_a_request_of_the_program_itself_gets_the_edits_of_its_agent(store):
    run, dialect = store.load(team.recorded(clock=True)), DIALECTS["anthropic"]
    aim = Aim(run, Edits(agent=2, model=MODELS["openai"]), from_step=1)
    triage, billing = run.step(1).request, run.step(3).request

    assert not aim.edits_for_request(dialect, triage)
    assert aim.edits_for_request(dialect, billing) == Edits(model="gpt-4o")
    assert aim.edits_for_request(dialect, billing | {"system": "A prompt that was written anew."})
