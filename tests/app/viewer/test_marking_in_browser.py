"""Marks and the review queue, in a real browser."""

import json

import shop
from playwright.sync_api import expect
from providers import Provider, call, say

from runback import replay
from runback.runs.records import CallPattern, Expectations
from runback.store import import_files

QUESTION = "Did the agent give the right delay?"


def save(tab):
    with tab.expect_navigation():
        tab.get_by_role("button", name="Save the mark").click()


def test_the_form_shows_the_mark_and_an_emptied_field_leaves_it(tab, viewer, store):
    run_id, _ = shop.recorded()
    forbidden = [CallPattern("refund"), CallPattern("get_customer")]
    texts = ["3 days", "Two lines,\nkept as they are"]
    store.mark(run_id, "failed", step=1, note="Too slow.", checks=Expectations([], forbidden, texts))

    tab.goto(f"{viewer().url}/runs/{run_id}")
    expect(tab.get_by_label("It went")).to_have_value("failed")
    expect(tab.get_by_label("At step")).to_have_value("1")
    expect(tab.get_by_label("Note")).to_have_value("Too slow.")
    expect(tab.locator("#expectations .status")).to_have_text(["unmet", "unmet", "met", "met"])
    expect(tab.get_by_label("Another forbidden call").first).to_have_value("get_customer")
    tab.get_by_label("Another forbidden call").first.fill("")
    tab.get_by_label("Note").fill("")
    save(tab)

    run = store.load(run_id)
    assert run.checks == Expectations([], [CallPattern("refund")], texts)
    assert run.note is None
    assert run.status == "failed"


def test_as_recorded_restores_the_status_and_remove_leaves_no_mark(tab, viewer, store):
    run_id, _ = shop.recorded(say("It is", finish="max_tokens"))
    store.mark(run_id, "ok", note="Good enough.")

    tab.goto(f"{viewer().url}/runs/{run_id}")
    tab.keyboard.press("m")
    expect(tab.get_by_label("It went")).to_be_focused()
    tab.get_by_label("It went").select_option(label="as recorded")
    save(tab)
    expect(tab.locator("h1")).to_contain_text("truncated")
    assert store.load(run_id).note == "Good enough."

    tab.get_by_role("button", name="Remove the mark").click()
    expect(tab.locator("#mark summary")).to_have_text("Mark this run")
    assert store.load(run_id).labels == []


def test_correct_refuses_the_unchanged_call_and_a_mistyped_parameter(tab, viewer, store):
    run_id, _ = shop.recorded(call("warehouse_status", region="AMS"), say("No delay."))
    tab.refusals.append("400")

    tab.goto(f"{viewer().url}/runs/{run_id}")
    tab.get_by_label("Correct call 1.1").click()
    save(tab)
    expect(tab.get_by_role("alert")).to_contain_text("Step 1 already made that call")
    tab.get_by_label("It should have called").fill('warehouse_status={"regoin": "UTR"}')
    save(tab)
    expect(tab.get_by_role("alert")).to_contain_text("Did you mean region?")
    assert store.load(run_id).mark is None

    tab.get_by_label("It should have called").fill('warehouse_status={"region": "UTR"}')
    save(tab)
    tab.get_by_label("Correct call 1.1").click()
    expect(tab.locator("textarea:focus")).to_have_value('warehouse_status={"region": "UTR"}')
    expect(tab.get_by_label("Another expected call")).to_have_value("")


def test_a_correction_keeps_a_benchmarks_expectations_and_shows_each_in_full(tab, viewer, store, tmp_path):
    function = {"name": "book_flight", "arguments": '{"flight": "KL1", "seat": "2A", "card": "amex"}'}
    messages = [
        {"role": "user", "content": "Book KL1, and cancel KL9."},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "a", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": "done"},
        {"role": "assistant", "content": "Booked."},
    ]
    why = "a long reason, " * 40 + "to its end"
    actions = [
        {"name": "book_flight", "kwargs": {"flight": "KL1", "seat": "2A", "card": "visa"}},
        {"name": "cancel_flight", "kwargs": {"flight": "KL9", "why": why}},
    ]
    result = {"task_id": 1, "trial": 0, "reward": 0, "info": {"task": {"actions": actions}}, "traj": messages}
    (tmp_path / "tau.json").write_text(json.dumps([result]))
    [run_id] = import_files(tmp_path / "tau.json").added

    tab.goto(f"{viewer().url}/runs/{run_id}")
    tab.get_by_label("Correct call 1.1").click()
    tab.get_by_label("It should have called").fill('book_flight={"flight": "KL1", "seat": "2A", "card": "visa"}')
    save(tab)

    booking, cancelling = tab.locator("#expectations li").all()
    expect(booking).to_contain_text('unmet Call book_flight(flight="KL1", seat="2A", card="visa") added here')
    expect(cancelling.get_by_text(why)).to_be_visible()
    assert [pattern.tool for pattern in store.load(run_id).checks.expect_calls] == ["book_flight", "cancel_flight"]


def test_the_sample_is_marked_by_keyboard_without_the_judges_verdicts(tab, viewer, store, cli):
    def judge(request):
        answer = "NO" if "A-0" in json.dumps(request) or "A-1 " in json.dumps(request) else "YES"
        return say(json.dumps({"step": 1, "quote": "It is three days late.", "answer": answer, "reason": "A hunch."}))

    for number in range(6):
        shop.recorded(say("It is three days late."), question=f"Is A-{number} late?")
    url = viewer().url
    tab.goto(f"{url}/review")
    expect(tab.get_by_text("No judge to review yet")).to_be_visible()
    client = Provider(judge).client("anthropic")
    replay.scan(judge=f"anthropic:claude-haiku-4-5={QUESTION}", client=client, label="delays")

    tab.reload()
    expect(tab.locator("#rate")).to_contain_text("uncorrected: 33.3%")
    tab.get_by_label("Runs in the sample").fill("4")
    tab.keyboard.press("Enter")
    # The third key goes back, and the fourth changes the second answer.
    for number, key in [(1, "y"), (2, "y"), (3, "["), (2, "n"), (3, "y"), (4, "n")]:
        expect(tab.locator("h1")).to_have_text(f"Run {number} of 4")
        tab.wait_for_load_state()
        expect(tab.get_by_text(QUESTION)).to_be_visible()
        assert "hunch" not in tab.content()
        assert tab.locator(".status, .finding, .marked").count() == 0
        tab.keyboard.press(key)

    expect(tab.locator("#rate")).to_contain_text("Failure rate, corrected")
    printed = cli("scan", "--label", "delays").stdout.split()
    for line in tab.locator("#rate p").all_inner_texts():
        assert " ".join(line.split()) in " ".join(printed)
    sample = replay.scan(label="delays").sample
    assert [store.load(run_id).mark.passed for run_id in sample] == [True, False, True, False]
