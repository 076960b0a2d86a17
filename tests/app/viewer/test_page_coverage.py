"""A page covers the runs that it seems to, or says which it leaves out."""

import html
import re

import shop
from providers import Provider, ask, call, say

from runback import replay, tracer


def failed_runs(count, name="lookup"):
    """Runs that share one finding: a reply cut at the token limit."""
    client = tracer.record(Provider(lambda _: say("It is", finish="max_tokens")).client("anthropic"))
    run_ids = []
    for _ in range(count):
        with tracer.run(name) as run:
            ask(client)
        run_ids.append(run.id)
    return run_ids


def other_failure():
    return shop.recorded(call("no_such_tool"), say("Sorry.", finish="refusal"), name="lookup")[0]


def address(page, text):
    """Of the first link whose text starts so."""
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{text}', page.text)[1])


def largest_group(page):
    return html.unescape(re.search(r'class="whole-row dim" href="([^"]*)"', page.text)[1])


def listed(page):
    return set(re.findall(r'id="run-(\w+)"', page.text))


def test_a_group_of_failures_leads_to_its_runs(web):
    run_ids, client = failed_runs(2), web()
    other_failure()

    group = client.get(largest_group(client.get("/failures?status=ok")))

    assert listed(group) == set(run_ids)


def test_the_tabs_leave_an_open_group(web):
    failed_runs(2)
    other_failure()
    client = web()

    group = client.get(largest_group(client.get("/failures")))

    assert address(group, "Costs") == "/costs"
    assert address(group, "Failures") == "/failures"
    assert "Remove the filter: Failed with: ending truncated" in group.text


def test_filtering_a_groups_list_stays_in_the_group(web):
    wanted, client = failed_runs(2), web()
    failed_runs(1, name="other")
    other_failure()
    group = client.get(largest_group(client.get("/failures")))
    hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', group.text)

    assert listed(client.get("/", params=[*hidden, ("name", "lookup")])) == set(wanted)
    assert listed(client.get("/", params=[*hidden, ("name", "nobody")])) == set()


def test_a_large_group_opens_all_its_runs(web):
    run_ids, client = failed_runs(205), web()
    newest = client.get("/failures")

    assert "of 205 runs" in client.get(largest_group(client.get("/failures?limit=300"))).text
    assert "Only the newest 200 of 205 failed runs" in newest.text
    group = client.get(largest_group(client.get(address(newest, "Read them all"))))
    assert listed(client.get(address(group, "Next").replace("page=2", "page=5"))) == set(run_ids[:5])


def test_filtered_totals_say_how_much_of_the_store_they_cover(web):
    [run_id], client = failed_runs(1), web()
    failed_runs(2, name="other")

    assert "cover 1 of the store's 3 runs" in client.get("/costs?name=lookup").text
    assert "cover 1 of the store's 3 runs" in client.get(f"/costs?run={run_id}").text
    assert "of the store's" not in client.get("/costs").text
    assert "keep 1 of the store's 3 failed runs" in client.get("/failures?name=lookup").text
    assert "No failed run" not in client.get("/failures?name=nobody").text


def test_a_cost_that_leaves_out_unpriced_calls_is_labelled(web):
    shop.recorded()
    shop.recorded(say("Soon."), model="a-model-of-our-own")

    assert "<dt>Cost of 3 of 4 calls</dt>" in web().get("/costs").text


def test_older_comparisons_are_on_the_next_page(web, monkeypatch):
    monkeypatch.setattr("runback.app.viewer.following._PAGE", 1)
    [run_id], client = failed_runs(1), web()
    model = Provider(lambda _: say("Soon.")).client("anthropic")
    older, newer = (replay.compare(run_id, client=model, system=text, expect_text="Soon", trials=1) for text in "AB")

    first = client.get("/comparisons")

    assert newer.id in first.text
    assert older.id in client.get(address(first, "Next")).text


def test_a_run_says_when_it_lists_only_some_of_its_sub_runs(web):
    with tracer.run("parent") as parent:
        for _ in range(101):
            with tracer.run("child"):
                pass

    assert "Only the newest 100 of its sub-runs" in web().get(f"/runs/{parent.id}").text


def test_sub_runs_do_not_make_unfiltered_costs_look_filtered(web):
    with tracer.run("parent"):
        failed_runs(2)

    page = web().get("/costs").text

    assert "<dt>Cost</dt>" in page
    assert "Clear the filters" not in page
