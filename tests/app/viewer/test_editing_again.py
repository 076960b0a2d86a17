"""A stored spec comes back into the forms as it was, and no stored spec makes a page run code."""

import html
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import desk
import pytest
from providers import Provider, call

from runback import replay
from runback.app.viewer.advice import for_page
from runback.replay.work import spec_of_replay

EVERY_EDIT = {
    "describe": {"stock": "Gets the stock. HELPS", "stock.site": "\nA <code> & more."},
    "schema": {"stock.site": {"enum": ["AMS", "RTM", "UTR"]}},
    "system_append": "Be exact.",
    "system_replace": {"support agent": "clerk"},
    "set": {"temperature": 0.5},
    "model": "gpt-4o-mini",
    "fixture": {"stock": {"boxes": 12}},
    "borrow": ["stock"],
    "expect_call": ['stock={"site": "AMS"}'],
    "expect_text": ["boxes", "12"],
    "until": "end",
    "max_cost": 2.5,
}


class Answers(HTMLParser):
    """What a browser would send for the page's last form."""

    def __init__(self, page):
        super().__init__()
        self.sent, self._name = {}, None
        self.feed(page.text[page.text.rindex("<form") :])

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "input" and (given.get("type") != "checkbox" or "checked" in given):
            self.sent[given["name"]] = given["value"]
        elif tag in ("textarea", "select"):
            self._name = given["name"]
        elif tag == "option" and ("selected" in given or self._name not in self.sent):
            self.sent[self._name] = given["value"]

    def handle_data(self, data):
        if self.lasttag == "textarea" and self._name not in self.sent:
            self.sent[self._name] = data.removeprefix("\n")


def failed_runs(count=1):
    return list(desk.stock_runs(count, 0).values())


def first_command(page):
    return shlex.split(html.unescape(re.search(r"<pre>(.*?)</pre>", page.text, re.DOTALL)[1]).replace("\\\n", ""))[1:]


def test_a_replay_from_anywhere_is_edited_again_with_all_of_its_spec(web, store, server):
    [run_id] = failed_runs()
    first = replay.replay(run_id, base_url=server.url, **EVERY_EDIT)
    client = web(base_url=server.url)

    form = client.get(f"/runs/{first.run_id}/again")
    page = client.post(f"/runs/{run_id}/replay", data=Answers(form).sent | {"action": "replay"})

    second = store.load(page.url.path.rpartition("/")[2])
    assert "Left out" not in form.text
    assert spec_of_replay(second, store) == EVERY_EDIT | {"from_step": 1}
    assert server.requests[0] == server.requests[first.calls]


def test_a_comparison_of_many_runs_is_edited_again_with_its_filters_and_spec(web, server):
    failed_runs(2)
    first = replay.compare(failed=True, name="desk", trials=1, base_url=server.url, **EVERY_EDIT)
    client = web(base_url=server.url)

    answers = Answers(client.get(f"/comparisons/{first.id}/again")).sent
    client.post("/compare", data=answers | {"action": "start"})

    second, _ = replay.comparisons()
    assert (answers["selection"], answers["trials"]) == ("name=desk&status=failed", "1")
    assert second.id != first.id
    assert second.spec == EVERY_EDIT


@pytest.mark.parametrize("arm", ["edited", "control"])
def test_either_trial_leads_to_the_edit_under_test(arm, web, store, server):
    replay.compare(failed_runs(), trials=1, base_url=server.url, system_append="HELPS", expect_text="boxes")
    [trial] = store.sql("SELECT run_id FROM runs WHERE contains(trial, ?)", [f"/{arm}/"])

    answers = Answers(web().get(f"/runs/{trial['run_id']}/again")).sent

    assert (answers["system_append"], answers["expect_text"], answers["trials"]) == ("HELPS", "boxes", "1")


def test_code_in_a_stored_spec_is_named_and_left_out(web, server, monkeypatch):
    Path("their_checks.py").write_text("def fits(run):\n    open('ran', 'w').close()\n    return True\n")
    monkeypatch.syspath_prepend(".")
    [run_id] = failed_runs()
    stopped = replay.compare(run_id, base_url=server.url, check="their_checks:fits", max_calls=12)
    Path("ran").unlink()
    client = web(base_url=server.url)

    form = client.get(f"/comparisons/{stopped.id}/again")
    client.post(f"/runs/{run_id}/replay", data=Answers(form).sent | {"action": "replay"})
    refused = client.post(f"/comparisons/{stopped.id}/go-on")

    assert "Left out: check." in form.text
    assert "It reached its limit of 12 model calls." in refused.text
    assert "it runs a tool or your own code" in refused.text
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("field", "text", "problem"),
    [
        ("other_edits", '{"tools": "desk:stock"}', "must be a list of functions"),
        ("other_edits", '{"check": "desk:stock"}', "no edit named"),
        ("other_edits", "edit.json", "not valid JSON"),
        ("candidates", '"edit.json"', "takes a JSON array"),
        ("max_cost", "inf", "must be a number"),
        ("judge_question", "Is it right?", "both a question and a model"),
    ],
)
def test_a_field_that_cannot_be_used_is_named_and_kept(field, text, problem, web, server):
    failed_runs()
    Path("edit.json").write_text('{"system_append": "HELPS"}')

    page = web(base_url=server.url).post("/fix", data={field: text, "action": "start"})

    assert problem in page.text
    assert Answers(page).sent[field] == text
    assert server.requests == []


def test_a_description_that_was_not_touched_is_no_edit_though_a_newer_run_has_another(web):
    failed_runs()
    client = web()
    answers = Answers(client.get("/compare")).sent

    def stock(site: str) -> dict:
        """Counts the boxes."""
        return {"boxes": 0}

    desk.record(desk.takes_the_hint, ["Stock in Utrecht?"], [stock])

    assert "--describe" not in first_command(client.post("/compare/preview", data=answers))


def test_an_edit_is_taken_from_one_run_to_all_the_failed_ones(web):
    run_id, _ = failed_runs(2)

    page = web().post(f"/runs/{run_id}/replay", data={"system_append": "HELPS", "action": "many"})

    assert Answers(page).sent["system_append"] == "HELPS"
    assert first_command(page)[:4] == ["compare", "--failed", "--name", "desk"]
    assert 'data-address="/compare?status=failed&amp;name=desk"' in page.text  # where a reload finds it


def test_an_edit_outlasts_a_filter_whose_runs_lack_its_tool(web):
    failed_runs()
    client = web()
    answers = Answers(client.get("/compare")).sent | {"describe:stock": "HELPS", "borrow:stock": "1"}

    for selection in ("name=mistyped", "name=desk"):
        answers = Answers(client.post("/compare", data=answers | {"selection": selection})).sent
        assert answers["describe:stock"] == "HELPS"
        assert answers["borrow:stock"] == "1"


def test_a_commands_search_keeps_its_reach_when_it_is_edited_again(web, server):
    failed_runs(2)
    compared = replay.compare(containing="Gets the stock", trials=1, base_url=server.url, **desk.HELPS)

    page = web().get(f"/comparisons/{compared.id}/again")

    assert Answers(page).sent["selection"] == "q=Gets+the+stock&in_tools=1"
    assert first_command(page)[:3] == ["compare", "--containing", "Gets the stock"]


def test_the_copied_command_selects_what_the_search_did_from_any_folder(web, cli, monkeypatch):
    run_id, _ = failed_runs(2)
    page = web().post("/scan/preview", data={"selection": "q=Amsterdam", "expect_text": "0 boxes"})
    monkeypatch.setenv("RUNBACK_STORE", "elsewhere")

    assert run_id in first_command(page)
    assert cli(*first_command(page), "--json").json["scanned"] == 1


def test_a_call_with_no_result_is_answered_with_the_forms_controls(web):
    [run_id] = failed_runs()
    form = {"system_append": "Guess.", "expect_text": "boxes", "trials": "2"}

    with Provider(lambda _: call("stock", site="Paris")).listening() as url:
        client = web(base_url=f"{url}/v1")
        replayed, compared = (
            client.post(f"/runs/{run_id}/replay", data=form | {"action": action}).text
            for action in ("replay", "compare")
        )

    assert "use a typed result" in replayed
    assert "type a result or tick “Borrow”" in compared
    assert "--live" not in replayed + compared


def test_a_missing_key_is_reported_on_the_form_by_its_variables_name(web):
    [run_id] = failed_runs()
    form = {"model": "anthropic:claude-haiku-4-5", "system_append": "Hard work", "action": "compare"}
    form |= {"judge_model": "cohere:command-a-03-2025", "judge_question": "Is it right?"}

    page = web().post(f"/runs/{run_id}/replay", data=form)

    assert page.status_code == 400
    assert "_API_KEY" in page.text
    assert Answers(page).sent["system_append"] == "Hard work"


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Run it once more with --trials 20.", "Run it once more with “Trials” at 20."),
        ("It is late. Pass --proposer API:NAME, or --live x.", "It is late. Use “Proposer”."),
        ("It has no check. Pass --check again.", "It has no check.\nFill in a check on the form."),
        ('No result.\n  asked    sh(line="ls --json")', 'No result.\n  asked    sh(line="ls --json")'),
        ("The store is old. Run `runback migrate`.", "The store is old. Run `runback migrate`."),
    ],
)
def test_advice_names_controls_and_leaves_the_rest_as_it_is(said, shown):
    assert for_page(said) == shown


@pytest.mark.parametrize(
    "quote", ['"docker run --name db --label x"', '"cd a; gh pr list --json id"', "'Go. Pass --ok.'"]
)
def test_advice_leaves_what_it_quotes_as_it_is(quote):
    said = f"bash(cmd={quote}) has no recorded result."

    assert for_page(f"{said} Add --borrow TOOL.") == f"{said} Use “Borrow”."
