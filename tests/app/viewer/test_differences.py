"""Two runs side by side: in Python, the terminal, a notebook and the page."""

import html

import pytest
import shop
from providers import APIS, MODELS, Provider, ask, call, say

from runback import analysis, replay, tracer

LOOK = {"name": "look", "description": "Looks.", "input_schema": {"type": "object", "properties": {}}}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}


def turns():
    return [call("look", place="shed"), call("look", place="loft"), say("It is in the loft.")]


def searched(*results, prompts=("Search.",) * 3):
    """A run of three steps on Anthropic. Each result is the rest of a `tool_result` block."""
    client = tracer.record(Provider(*turns()).client("anthropic"))
    messages = [{"role": "user", "content": "Where is the ladder?"}]
    with tracer.run() as run:
        for prompt, result in zip(prompts, [*results, None], strict=True):
            reply = ask(client, messages=messages, system=prompt, tools=[LOOK], extra_body={"top_k": 5})
            if result:
                answer = {"type": "tool_result", "tool_use_id": reply.content[0].id} | result
                messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [answer]}]
    return run.id


def replayed(run_id, api, *script, **options):
    return replay.replay(run_id, client=Provider(*script).client(api), model=f"{api}:{MODELS[api]}", **options)


LOCKED = {"content": "The door is locked.", "is_error": True}
SEEN = {"content": "A ladder."}


@pytest.mark.parametrize("api", APIS[1:])
@pytest.mark.parametrize("result", [LOCKED, {"content": [PICTURE]}], ids=["error", "image"])
@pytest.mark.parametrize("start", [1, 3])
def test_adaptations_for_another_provider_are_no_difference(api, result, start):
    run_id = searched(result, result)

    again = replayed(run_id, api, *turns()[start - 1 :], from_step=start)

    assert again.outcome == "finished"
    for difference in (again.difference, analysis.diff(again.run_id, run_id)):
        assert difference.left == []
        assert difference.right == []
        assert difference.step is None
        assert [setting.name for setting in difference.settings] == ["model"]


def test_every_display_starts_at_the_live_step_that_differs(cli, web):
    run_id = searched(LOCKED, SEEN)

    again = replayed(run_id, "openai", say("It is gone."), from_step=3)

    assert again.difference.step == 3
    assert "The first difference is at step 3" in cli("diff", run_id, again.run_id).stdout
    assert "The first difference is at step 3" in cli("diff", again.run_id, run_id).stdout
    assert "The first difference is at step 3" in web().get(f"/runs/{run_id}/diff/{again.run_id}").text
    assert "locked" not in again.difference._repr_html_()
    assert "It is gone." in again.difference._repr_html_()


def test_two_replays_of_one_run_are_compared_from_their_live_steps():
    run_id = searched({"content": [PICTURE]}, LOCKED)
    one = replayed(run_id, "anthropic", *turns()[1:], from_step=2)
    other = replayed(run_id, "openai", turns()[1], say("It is gone."), from_step=2)

    difference = analysis.diff(one.run_id, other.run_id)

    assert [entry.text for entry in difference.right] == ["It is gone."]


def test_an_edited_result_before_the_live_steps_is_a_setting():
    again = replayed(searched(LOCKED, SEEN), "anthropic", say("Found."), from_step=3, result={"1.1": "It is open."})

    assert again.difference.step == 3
    assert again.difference.settings == [("result 1.1", "The door is locked.", "It is open.")]


def test_an_edited_result_of_a_live_step_is_the_first_difference():
    again = replayed(searched(LOCKED, SEEN), "openai", *turns(), result={"2.1": "Nothing."})

    assert again.difference.step == 2
    assert again.difference.right[0].text == "Nothing."


def test_edits_are_shown_across_providers():
    edits = {"system": "Hurry.", "describe": {"look": "Peers."}, "set": {"max_completion_tokens": 7}}

    again = replayed(searched(SEEN, SEEN), "openai", *turns(), **edits)

    assert again.difference.settings[1:] == [
        ("system", "Search.", "Hurry."),
        ("tool look", "Looks.", "Peers."),
        ("max_tokens", "100", "7"),
    ]


def test_the_prompt_of_each_agent_that_changed_is_shown():
    before = searched(SEEN, SEEN, prompts=["Triage.", "Search.", "Report."])
    after = searched(SEEN, SEEN, prompts=["Triage fast.", "Search.", "Report fully."])

    assert analysis.diff(before, after).settings == [
        ("system", "Triage.", "Triage fast."),
        ("system at step 3", "Report.", "Report fully."),
    ]


def test_a_replay_from_a_later_agent_shows_that_agents_prompt():
    run_id = searched(SEEN, SEEN, prompts=["Triage.", "Search.", "Search."])

    again = replayed(run_id, "anthropic", *turns()[1:], from_step=2, system="Search well.")

    assert again.difference.settings == [("system", "Search.", "Search well.")]


def test_a_replay_of_a_replay_numbers_both_sides_alike(web):
    first = replayed(searched(SEEN, SEEN), "anthropic", *turns()[1:], from_step=2)
    second = replayed(first.run_id, "anthropic", say("It is gone."), from_step=2)

    page = web().get(f"/runs/{first.run_id}/diff/{second.run_id}").text

    assert "The first difference is at step 2" in page
    assert page.count("<i>2</i> answer") == 2


def test_a_whole_runs_cost_does_not_stand_beside_a_replay_of_its_last_step(web):
    run_id, _ = shop.recorded()
    again = replayed(run_id, "anthropic", say("Three days."), from_step=3)

    page = html.unescape(web().get(f"/runs/{run_id}/diff/{again.run_id}").text)

    assert "1 live step · 100 in / 10 out" in page
    assert "300 in / 30 out" not in page


def test_steps_on_other_branches_are_not_left_out_in_silence(cli, web, store):
    run_ids = []
    for aside in ("Safe.", "Unsafe."):
        client = tracer.record(Provider(say(aside), say("Hello.")).client("anthropic"))
        with tracer.run() as run:
            ask(client, "Is this safe?")
            ask(client, "Hi.")
        run_ids.append(run.id)

    assert "leaves out 2 steps" in cli("diff", *run_ids).stdout
    assert "leaves out 2 steps" in web().get(f"/runs/{run_ids[0]}/diff/{run_ids[1]}").text
    assert "leaves out 2 steps" in analysis.diff(*run_ids)._repr_html_()
    assert "leaves out 1 step" in store.load(run_ids[0])._repr_html_()
