"""A run with several agents, in the terminal and on its page."""

import re

import shop
import team


def test_show_numbers_the_agents_and_marks_the_hand_off(cli):
    team.recorded()

    shown = cli("show", "last").stdout

    assert re.search(r"agent 2 +steps 3-4 · anthropic:claude-sonnet-4-6 · Handle billing\.", shown)
    hand_off = shown[shown.index("Hand-off") : shown.index("Step 3  agent 2")]
    assert "agent 1 → agent 2, by transfer_to_billing" in hand_off
    assert "claude-sonnet-4-6-mini → anthropic:claude-sonnet-4-6" in hand_off
    assert "+ refund  + transfer_to_triage  - transfer_to_billing" in hand_off
    assert "are as before) Handle billing. Refund freely." in hand_off


def test_show_gives_them_as_json(cli):
    team.recorded()

    shown = cli("show", "last", "--json").json

    assert [row["agent"] for row in shown["step_rows"]] == [1, 1, 2, 2]
    assert [agent["steps"] for agent in shown["agents"]] == [[1, 2], [3, 4]]
    (hand_off,) = shown["hand_offs"]
    assert (hand_off["from_agent"], hand_off["to_agent"], hand_off["step"]) == (1, 2, 3)
    assert hand_off["system"] == team.PREAMBLE + "Handle billing. Refund freely."


def test_a_run_with_one_agent_says_nothing_of_agents(cli, web):
    run_id, _ = shop.recorded()

    assert not re.search(r"agent 1\b", cli("show", "last").stdout)
    assert not re.search(r"agent 1\b", web().get(f"/runs/{run_id}").text)


def test_the_page_marks_the_hand_off_and_keeps_its_prompt_text(web):
    run_id = team.recorded(agents=team.AGENTS | {"billing": ("<b>Pay</b>.", ["refund"], "")})

    page = web().get(f"/runs/{run_id}").text

    assert "&lt;b&gt;Pay&lt;/b&gt;." in page[page.index('id="hand-off-3"') : page.index('id="step-3"')]
    assert "<b>Pay" not in page
    assert re.findall(r'<span class="tag">agent (\d)', page) == ["1", "1", "2", "2"]


def test_the_replay_form_aims_its_edits_at_the_agent_that_it_shows(web):
    run_id, form = team.recorded(), {"from_step": "3", "model": "other"}

    assert "--agent 2" in web().post(f"/runs/{run_id}/preview", data=form).text
    assert "--agent 2" not in web().post(f"/runs/{run_id}/preview", data=form | {"every_agent": "1"}).text
