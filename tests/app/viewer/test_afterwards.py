"""What the pages say and spend once work has ended, and after the store has changed under them."""

import re

import desk
import pytest
from providers import Provider, error, say

from runback import replay
from runback.store import text_search

JUDGE = {"judge_question": "Is it right?", "judge_model": "openai:gpt-4o", "action": "start"}


def words(page):
    return " ".join(re.sub("<[^>]*>", " ", page.text).split())


def test_a_comparison_shows_no_false_saving_and_stays_finished_when_a_run_is_forgotten(web, server, cli):
    forgotten, _ = desk.stock_runs(2, 0).values()
    compared = replay.compare(failed=True, trials=2, base_url=server.url, **desk.HELPS)
    client = web()

    page = words(client.get(f"/comparisons/{compared.id}"))
    assert compared.edited.cost_usd == pytest.approx(compared.control.cost_usd / 2)
    assert re.findall(r"\$[\d.]+", page) == ["$0.0042"]

    cli("forget", forgotten, "--yes")
    page = words(client.get(f"/comparisons/{compared.id}"))
    assert "Some of its runs have been forgotten since it ended." in page
    assert "stopped" not in page + words(client.get("/comparisons"))


def test_trials_that_the_provider_refused_are_not_called_done(web):
    desk.stock_runs(1, 0)
    with Provider(lambda _: error(401)).listening() as url:
        page = web(base_url=f"{url}/v1").post("/compare", data={"system_append": "HELPS", "action": "start"})

    assert re.search(r"\d+ of \d+ trials tried", words(page))


def test_going_on_keeps_a_low_spending_limit(web, server):
    desk.stock_runs(1, 0)
    stopped = replay.compare(failed=True, trials=20, max_cost=0.001, base_url=server.url, **desk.HELPS)
    client = web(base_url=server.url)

    offered = re.search(r'name="max_cost"[^>]* value="(.*?)"', client.get(f"/comparisons/{stopped.id}").text)[1]
    page = client.post(f"/comparisons/{stopped.id}/go-on", data={"max_cost": ""})

    assert offered == "0.001"
    assert "It reached its spending limit" in page.text


def test_a_judge_with_no_answers_gives_no_all_clear_and_is_not_asked_again_without_an_estimate(web):
    desk.stock_runs(0, 2)
    with Provider(lambda _: say("Hard to say.")).listening() as url:
        client = web(base_url=f"{url}/v1")
        page = client.post("/scan", data=JUDGE)
        desk.stock_runs(0, 1)

        assert "finished 0 failed, 2 unknown" in words(client.get("/comparisons"))
        assert "/go-on" not in page.text
        form = client.get(re.search(r'href="([^"]*)">Scan the new runs', page.text)[1])
        assert "1 run to judge" in words(form)


def test_a_scan_that_was_taken_back_no_longer_reports_failures(web, store):
    desk.stock_runs(0, 2)
    client = web()
    scanned = client.post("/scan", data={"expect_text": "pallets", "action": "start"})
    assert "2 failed" in words(scanned)
    assert "by the check “Its answer must contain”" in client.get("/runs/last").text

    for _ in ("a click", "and a second"):
        page = client.post(f"{scanned.url.path}/remove-labels")
        assert "Its labels were taken back." in page.text

    assert "2 failed" not in words(page) + words(client.get("/comparisons"))
    assert store.select(failed=True) == []


def test_taking_a_scan_back_reaches_its_runs_after_newer_ones_have_come(web, store):
    desk.stock_runs(0, 2)
    client = web()
    scanned = client.post("/scan", data={"expect_text": "pallets", "action": "start", "limit": "2"})
    desk.stock_runs(0, 2)

    client.post(f"{scanned.url.path}/remove-labels")

    assert store.select(failed=True) == []


def test_a_mark_from_another_tab_is_not_replaced_unseen(web, store):
    [run_id] = desk.stock_runs(0, 1).values()
    client, address = web(), f"/runs/{run_id}/mark"

    def seen_on(page):
        return {"seen": re.search(r'name="seen" value="(\w+)"', page.text)[1]}

    unmarked = seen_on(client.get(f"/runs/{run_id}"))
    first = {"status": "failed", "note": "From one tab.", "expect_call": 'stock={"site":"UTR"}'}
    for _ in ("a click", "and a second"):
        assert client.post(address, data=first | unmarked).status_code == 200

    refused = client.post(address, data={"note": "From the other."} | unmarked)
    assert store.load(run_id).note == "From one tab."
    assert "From one tab." in refused.text
    assert "From the other." in refused.text

    client.post(address, data={"note": "From the other."} | seen_on(refused))
    assert store.load(run_id).note == "From the other."


def test_a_search_is_done_once_until_the_store_changes(web, cli, monkeypatch):
    pruned, *_ = desk.stock_runs(51, 1).values()
    client, searched, search = web(), [], text_search.containing
    monkeypatch.setattr(
        text_search, "containing", lambda at, text, **how: searched.append(text) or search(at, text, **how)
    )

    first, second = client.get("/?q=boxes"), client.get("/?q=boxes&page=2")
    assert "Newest runs" in first.text
    assert "51–52 of 52 runs" in second.text
    assert "1–1 of 1 run" in client.get("/?q=boxes&status=ok").text
    assert searched == ["boxes"]

    cli("prune", pruned, "--yes")
    assert "51–51 of 51 runs" in client.get("/?q=boxes&page=2").text
