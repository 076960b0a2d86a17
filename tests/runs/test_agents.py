"""Which steps of a run are one agent's."""

import pytest
import team
from providers import Provider, ask, call, say

from runback import tracer
from runback.runs.versions.differences import tool_changes

RULES = "You help the customers of a shop with their orders and their refunds, and you keep every answer short."


def numbers(run):
    return [run.agents.at(step).number for step in run.steps]


def conversation(store, *prompts):
    client, messages = tracer.record(Provider(*(say(f"Yes {n}.") for n in range(len(prompts)))).client("anthropic")), []
    with tracer.run() as run:
        for prompt in prompts:
            messages.append({"role": "user", "content": "Go on."})
            messages.append({"role": "assistant", "content": ask(client, messages=messages, system=prompt).content})
    return store.load(run.id)


@pytest.mark.parametrize(
    ("prompts", "expected"),
    [
        (["Be brief. It is 09:00:01.", "Be brief. It is 09:00:02."], [1, 1]),
        (["Today is Monday, 4 January. Be brief.", "Today is Tuesday, 5 January. Be brief."], [1, 1]),
        ([f"Step 1 of 9. {RULES}", f"Step 2 of 9. {RULES}"], [1, 1]),
        (
            [
                "You are a browser agent. You are on the home page: news, sport.",
                "You are a browser agent. Cart: a hat.",
            ],
            [1, 1],
        ),
        ([RULES, f"{RULES} Notes: " + "the order is late " * 50], [1, 1]),
        (["You triage.", "You bill.", "You triage."], [1, 2, 1]),
        ([f"{RULES} You are the writer.", f"{RULES} You are the editor."], [1, 2]),
        ([f"{RULES} You are debater 1.", f"{RULES} You are debater 2."], [1, 2]),
    ],
)
def test_changing_text_is_no_new_agent_but_a_new_role_is(prompts, expected, store):
    assert numbers(conversation(store, *prompts)) == expected


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-responses", "cohere-v1"])
def test_an_agent_with_a_clock_keeps_its_number_when_it_comes_back(api, store):
    path = [
        call(f"transfer_to_{name}", n=n) for n, name in enumerate(["billing", "triage", "faq", "triage", "billing"])
    ]

    run = store.load(team.recorded(*path, say("Done."), api=api, clock=True))

    assert numbers(run) == [1, 2, 1, 3, 1, 2]
    assert [step.number for step in run.agents.hand_offs] == [2, 3, 4, 5, 6]


def test_agents_with_the_same_tools_and_preamble_are_told_apart_by_their_hand_offs(store):
    tools = [f"transfer_to_{name}" for name in team.AGENTS]
    alike = {name: (job, tools, "") for name, (job, _, _) in team.AGENTS.items()}

    run = store.load(team.recorded(call("transfer_to_billing"), call("transfer_to_faq"), say("Done."), agents=alike))

    assert numbers(run) == [1, 2, 3]


def test_a_hand_off_that_starts_a_new_history_is_found_and_a_side_call_is_none(store):
    filtered = store.load(team.recorded(history=lambda messages: messages[:1]))
    client = tracer.record(Provider(say("A title."), say("Done.")).client("anthropic"))
    with tracer.run() as beside:
        ask(client, system="Write a title.")
        ask(client, system=RULES)

    (hand_off,) = filtered.agents.hand_offs.values()
    assert (hand_off.before.number, hand_off.step.number) == (2, 3)
    assert not hand_off.keeps_history
    assert numbers(store.load(beside.id)) == [1, 2]
    assert store.load(beside.id).agents.hand_offs == {}


def test_a_later_agent_s_tools_are_part_of_the_tools_version(store):
    more = team.AGENTS | {"billing": ("Handle billing.", ["find", "refund", "void", "transfer_to_triage"], "")}

    first, again, changed = (store.load(team.recorded(agents=agents)) for agents in (team.AGENTS, team.AGENTS, more))

    assert first.tools_version == again.tools_version
    assert first.tools_version != changed.tools_version
    assert tool_changes(first.setup, changed.setup) == ["+ tool void"]
