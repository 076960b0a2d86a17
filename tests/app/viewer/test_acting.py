"""Starting work from the pages and following it, in a real browser."""

import json
import re
import shlex
import signal
import threading
import time
from pathlib import Path

import desk
import httpx
import pytest
import uvicorn
from playwright.sync_api import expect
from providers import Provider, say

from runback import replay
from runback.app.server import create_app
from runback.replay.work import list_work

BETTER = "Gets the stock. HELPS"


class Model:
    """The desk's model on a loopback port. Once `calls_left` are answered, it hangs until it is released."""

    def __init__(self):
        self.calls_left, self.tokens = float("inf"), (100, 10)
        self._released, self._mutex = threading.Event(), threading.Lock()
        self.provider = Provider(self._answer)

    def release(self):
        self._released.set()

    def _answer(self, request):
        with self._mutex:
            self.calls_left -= 1
            hangs = self.calls_left < 0
        if hangs:
            self._released.wait(120)
        if "tools" not in request:  # a judge's
            return say('{"verdict": "yes", "quote": "7 boxes.", "reason": "It says how many."}')
        turn = desk.takes_the_hint(desk.read(request))
        turn.tokens = self.tokens
        return turn


@pytest.fixture
def model():
    model = Model()
    with model.provider.listening() as url:
        model.url = f"{url}/v1"
        yield model
        model.release()
        for thread in threading.enumerate():  # a call that hung must not record into the next test's store
            if thread.name == "runback-trial":
                thread.join(30)


@pytest.fixture
def site(store, model, listener):
    """The server's address. It runs in this process, which starts it much sooner."""
    server = uvicorn.Server(uvicorn.Config(create_app(store, base_url=model.url), log_level="warning", ws="none"))
    thread = threading.Thread(target=server.run, args=([listener.dup()],))
    thread.start()
    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    server.should_exit = True
    thread.join()


@pytest.fixture
def page(watched, site):
    """As narrow as a phone."""
    with watched(375) as opened:
        yield opened


def failed_run():
    return next(iter(desk.stock_runs(1, 0).values()))


def press(page, name):
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).click()
    page.wait_for_load_state()


def description(page):
    return page.locator("textarea[name='describe:stock']")


def edit_and_press(page, address, button):
    page.goto(address)
    description(page).fill(BETTER)
    press(page, button)


def state_in_list(page, site):
    listed = page.request.get(f"{site}/comparisons").text()
    return re.sub("<.*?>", "", re.search(r'<span class="status .*?</td>', listed)[0])


def flags_in(page):
    """Those outside the commands that the page offers to copy."""
    text = page.evaluate("""() => {
        const copy = document.querySelector("main").cloneNode(true);
        copy.querySelectorAll(".command").forEach((command) => command.remove());
        return copy.textContent;
    }""")
    return re.findall(r"--[a-z-]+", text)


def test_from_the_list_of_runs_to_a_proven_fix(page, store, cli, model):
    desk.stock_runs(14, 4, temperature=0)
    page.goto("/")
    press(page, "Failures")
    expect(page.locator("main h2").first).to_have_text("What sets the failed runs apart")
    strongest = cli("why", "--failed", "--json").json["differences"][0]["feature"]
    expect(page.locator("tbody tr").first).to_contain_text(strongest)

    press(page, "Find a fix")
    expect(page.locator("#preview")).to_contain_text(re.compile(r"Held out: \d+ failed.*About \$0\.", re.DOTALL))
    assert model.provider.requests == []
    press(page, "Start the search")

    expect(page.locator("h1")).to_have_text("Fix fixed", timeout=90_000)
    fixed = replay.stored_fix(page.url.rpartition("/")[2])
    expect(page.locator("main")).to_contain_text(fixed.headline())
    expect(page.locator("ins").first).to_have_text(fixed.changes[0].new)
    expect(page.get_by_text("The proof, on held-out runs")).to_be_visible()
    expect(page.locator("tr.finalist")).to_have_count(1)
    assert flags_in(page) == []
    with page.expect_download() as download:
        press(page, "Download the edit file")
    download.value.save_as(download.value.suggested_filename)
    assert json.loads(Path(download.value.suggested_filename).read_text()) == fixed.edit
    for command in page.locator(".command pre").all_inner_texts():
        cli(*shlex.split(command.replace("\\\n", ""))[1:])

    page.goto("/fix?status=failed")
    expect(page.locator("#preview")).to_contain_text("Nothing is left to run")


def test_a_slow_verdict_shows_its_progress_through_a_reload_and_a_second_press(page, site, model, store):
    model.calls_left = 6
    edit_and_press(page, f"/runs/{failed_run()}/replay", "Get a verdict")

    progress = re.compile(r"[1-6] of 20 trials done\s+\$0\.00\d+ spent, of a limit of \$5\.00")
    expect(page.locator("#progress")).to_contain_text(progress)
    page.reload()
    expect(page.locator("#progress")).to_contain_text(progress)
    assert state_in_list(page, site) == "running"

    running = page.url
    page.go_back()
    expect(description(page)).to_have_value(BETTER)
    press(page, "Get a verdict")
    expect(page).to_have_url(running)
    assert len(list_work(store, 9)) == 1

    model.release()
    expect(page.locator("h1")).to_have_text("Comparison better")
    press(page, "An edited trial beside it")
    press(page, "Edit again")
    expect(description(page)).to_have_value(BETTER)


@pytest.mark.parametrize("button", ["Run the replay", "Get a verdict"])
def test_a_provider_that_hangs_gives_a_notice_and_cancel_works(button, page, site, model, monkeypatch):
    monkeypatch.setattr("runback.app.viewer.results.SECONDS_BEFORE_A_NOTICE", 1)
    model.calls_left = 0
    edit_and_press(page, f"/runs/{failed_run()}/replay", button)

    expect(page.locator("#progress")).to_contain_text("The provider has not answered a call for")
    press(page, "Cancel")
    expect(page.locator("main")).to_contain_text("It was cancelled.")
    assert state_in_list(page, site) == "stopped cancelled"

    press(page, "Edit again")
    expect(description(page)).to_have_value(BETTER)
    page.go_back()
    model.calls_left = float("inf")  # the first calls still hang
    press(page, re.compile("Go on|Run it again"))
    expect(page.locator("h1")).to_have_text(re.compile("Replay passed|Comparison better"))


def test_the_limit_is_named_and_going_on_pays_for_no_trial_twice(page, model, store):
    model.tokens = (240_000, 10)  # 60 cents a call
    edit_and_press(page, f"/runs/{failed_run()}/replay", "Get a verdict")

    expect(page.locator(".state h2")).to_have_text("It reached its spending limit of $5.00.")
    assert flags_in(page) == []
    address, [stopped] = page.url, list_work(store, 9)
    assert 0 < stopped.experiment.stored < 20
    page.get_by_label("Spend at most").fill("50")
    press(page, "Go on")

    expect(page.locator("h1")).to_have_text("Comparison better")
    assert page.url == address
    assert len(store.sql("FROM runs WHERE trial IS NOT NULL")) == 20


def test_a_typed_edit_outlasts_a_reload_back_and_a_refusal(page, store):
    page.goto(f"/runs/{failed_run()}/replay")
    description(page).fill(BETTER)
    page.get_by_label("Add to the end").fill("Be exact.")
    page.reload()
    expect(description(page)).to_have_value(BETTER)
    expect(page.locator("#preview")).to_contain_text("--system-append 'Be exact.'")

    page.get_by_label("Trials with and without").fill("3")
    estimate = page.locator("#preview p", has_text="for a verdict")
    expect(page.locator("#preview")).to_contain_text("--trials 3")
    for_three_trials = estimate.inner_text()
    press(page, "Run the replay")
    expect(page.locator("h1")).to_contain_text("passed")
    page.go_back()
    expect(description(page)).to_have_value(BETTER)
    expect(page.locator("#preview")).to_contain_text(f"--describe 'stock={BETTER}'")
    expect(page.locator("#preview")).to_contain_text(f"--store {store.folder}")
    expect(estimate).to_have_text(for_three_trials)

    page.refusals.append("400")
    page.get_by_label("It must call").fill("stok")
    with page.expect_event("load"):
        press(page, "Run the replay")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean stock?")
    assert page.reload().request.method == "GET"
    expect(page.get_by_label("It must call")).to_have_value("stok")
    expect(description(page)).to_have_value(BETTER)


def test_work_from_a_command_is_listed_as_running_and_can_be_cancelled_and_finished_here(page, model):
    run_id, model.calls_left = failed_run(), 2
    command = threading.Thread(target=replay.compare, args=[run_id], kwargs={"base_url": model.url, **desk.HELPS})
    page.goto("/comparisons")
    command.start()

    expect(page.locator("tbody .status")).to_have_text("running")
    press(page, "describe stock")
    press(page, "Cancel")
    command.join(30)
    assert not command.is_alive()

    model.calls_left = float("inf")
    press(page, "Go on")
    expect(page.locator("h1")).to_have_text("Comparison better")


@pytest.mark.parametrize(
    ("ending", "reason"), [(signal.SIGINT, "The server was stopped."), (signal.SIGKILL, "ended without warning")]
)
def test_work_and_its_edit_outlast_the_server(ending, reason, web, served, model):
    model.calls_left = 4
    first = served("--base-url", model.url)
    form = {"describe:stock": BETTER, "trials": "5", "action": "compare"}
    with httpx.Client(base_url=first.url, timeout=60, trust_env=False) as client:
        address = client.post(f"/runs/{failed_run()}/replay", data=form).headers["location"]
        while (progress := client.get(f"{address}/progress").text) and "<b>0</b>" in progress:
            time.sleep(0.1)

    first.send_signal(ending)
    first.wait(30)  # though its calls still hang

    second, model.calls_left = web(base_url=model.url), float("inf")
    assert reason in second.get(address).text
    assert f"{BETTER}</textarea>" in second.get(f"{address}/again").text
    assert "is-better" in second.post(f"{address}/go-on").text


def test_one_edit_is_compared_on_a_selection_and_then_on_the_passing_runs(page):
    desk.stock_runs(3, 2)
    page.goto("/")
    press(page, "Compare an edit")
    page.get_by_label("Add to the end").fill("HELPS")
    page.get_by_label("Trials for each run").fill("3")
    page.route("**/compare", lambda _: None)  # the form is slow to come back, and the filters change again meanwhile
    page.get_by_label("Status").select_option("ok")
    with page.expect_request("**/compare"):
        page.get_by_role("button", name="Filter").click()
    page.route("**/compare", lambda route: route.continue_())
    page.get_by_label("Status").select_option("failed")
    page.get_by_role("button", name="Filter").click()

    expect(page.locator("main")).to_contain_text("3 runs selected")
    expect(page.locator("#preview")).to_contain_text("18 trials")
    expect(page.locator("#preview")).to_contain_text("runback compare --failed")
    expect(page.locator("#preview")).not_to_contain_text("--describe")
    press(page, "Get a verdict")
    expect(page.locator("h1")).to_have_text("Comparison better")
    expect(page.get_by_text("3 runs fixed")).to_be_visible()
    assert flags_in(page) == []

    press(page, "Check it on passing runs")
    expect(page.get_by_label("Add to the end")).to_have_value("HELPS")
    press(page, "Get a verdict")
    expect(page.get_by_text("2 runs unchanged")).to_be_visible()
    assert flags_in(page) == []


def test_a_scan_says_what_it_would_do_labels_the_runs_and_can_be_taken_back(page, store):
    desk.record(desk.takes_the_hint, ["Stock in Utrecht?", "Stock at UTR?", "Stock at AMS?"], [desk.stock])
    page.goto("/")
    press(page, "Scan these runs")
    assert flags_in(page) == []
    page.get_by_label("Its answer must contain").fill("7 boxes")
    expect(page.locator("#preview")).to_contain_text("It would fail 1 of the 3 runs")
    assert store.select(failed=True) == []

    press(page, "Start the scan")
    expect(page.locator("main")).to_contain_text("1 failed, 2 passed")
    assert len(store.select(failed=True)) == 1

    page.get_by_text("Undo this scan").click()
    press(page, "Take these labels back")
    expect(page.locator("h1")).to_have_text("Scan taken back")
    assert store.select(failed=True) == []


def test_a_judge_that_hangs_can_be_cancelled_and_its_scan_leads_to_the_review(page, model):
    desk.record(desk.takes_the_hint, ["Stock at UTR?", "Stock at AMS?"], [desk.stock])
    model.calls_left = 1
    page.goto("/scan")
    page.get_by_label("Question for a judge").fill("Does it say how many?")
    page.get_by_label("The judge").fill("openai:gpt-4o")
    expect(page.locator("#preview")).to_contain_text("2 runs to judge")
    press(page, "Start the scan")
    expect(page.locator("#progress")).to_contain_text("1 of 2 runs done")

    press(page, "Cancel")
    expect(page.locator("main")).to_contain_text("It was cancelled.")
    model.calls_left = float("inf")
    press(page, "Go on")

    expect(page.locator("main")).to_contain_text("2 runs: 0 failed, 2 passed")
    assert flags_in(page) == []
    press(page, "Review a sample")
    expect(page.locator("main")).to_contain_text("Does it say how many?")
