"""A scan finds the runs that went wrong with no error, and labels each once."""

import os
import random
import re
import signal
import sys
import threading
from functools import partial

import pytest
from providers import Provider, ask, call, error, say
from reruns import conversation

from runback import analysis, replay, tracer
from runback.replay import Fault
from runback.replay.scanning import scanner
from runback.replay.scanning.naming import default_label
from runback.replay.scanning.versions import version_of
from runback.replay.spec import Spec
from runback.runs.records import CallPattern, Expectations
from runback.store import Label, schema
from runback.wire.errors import RunbackError

JUDGE = "anthropic:claude-haiku-4-5=Did it pay the right amount?"


def paying(*amounts):
    order = '{"total": 10}'
    return [conversation(call("look"), call("pay", amount=one), say("Paid."), result=order) for one in amounts]


def pays_the_total(run):
    look, pay = run.tool_calls
    total = look.result_json["total"]
    if pay.arguments["amount"] != total:
        return Fault(f"paid {pay.arguments['amount']}", step=pay.step, expect_call=("pay", {"amount": total}))


def statuses(store, run_ids):
    rows = {row["run_id"]: row["status"] for row in store.list_runs()}
    return [rows[run_id] for run_id in run_ids]


def opinion(request):
    amount = re.search(r"amount=(\d+)", str(request))[1]
    return say(
        f"Step: 2\nQuote: pay(amount={amount})\nReason: see the quote.\nAnswer: {'YES' if amount == '10' else 'NO'}"
    )


def judged(provider, **keywords):
    return replay.scan(judge=JUDGE, client=provider.client("anthropic"), **keywords)


@pytest.fixture
def checks_file(tmp_path, monkeypatch):
    """Writes checks to a module that is imported anew each time, as by a new process."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def write(source, module="own_checks"):
        for name in ("own_checks", "own_helpers"):
            sys.modules.pop(name, None)
        sys.path_importer_cache.pop(str(tmp_path), None)
        (tmp_path / f"{module}.py").write_text(source)

    return write


def test_a_fault_fails_its_run_and_tells_compare_where_to_start_and_what_to_expect(store):
    good, bad = paying(10, 1000)

    result = replay.scan(check=pays_the_total)

    assert (result.scanned, result.failed) == (2, 1)
    assert statuses(store, [good, bad]) == ["ok", "failed"]
    assert store.load(bad).detail == "pays_the_total: paid 1000"
    model = Provider(lambda request: call("pay", amount=10 if "in yen" in str(request) else 1000))
    compared = replay.compare(bad, system_append="Pay in yen.", trials=1, client=model.client("anthropic"))
    [run] = compared.runs
    assert run.from_step == 2
    assert (run.control.passed, run.edited.passed) == (0, 1)


def test_an_exported_run_keeps_its_faults_expectation_for_test(store, cli):
    [bad] = paying(1000)
    replay.scan(check=pays_the_total)
    cli("export", bad, "--as", "bundle", "-o", "case.json")

    assert replay.test(["case.json"], client=Provider(call("pay", amount=10)).client("anthropic")).passed
    assert not replay.test(["case.json"], client=Provider(call("pay", amount=1000)).client("anthropic")).passed


def test_a_fault_fails_a_replay_too(store):
    [run_id] = paying(10)
    model = Provider(say("No."))

    played = replay.replay(run_id, check=lambda run: Fault("it gave up"), client=model.client("anthropic"))

    assert (played.outcome, played.detail) == ("failed", "it gave up")


def only_asserts(run):
    assert run.text


def asserts_then_searches(run):
    only_asserts(run)
    return re.search("sorry", run.text)


def may_fall_off_its_end(run):
    if not run.text:
        return run.name == "chat"


@pytest.mark.parametrize(
    ("check", "passed"),
    [
        (only_asserts, True),
        (lambda run: only_asserts(run), True),
        (lambda run: pays_the_total(run), True),
        (partial(lambda run, limit: pays_the_total(run), limit=5), True),
        (asserts_then_searches, False),
        (lambda run: next((Fault("error") for made in run.tool_calls if made.is_error), None), True),
        (lambda run: re.search("sorry", run.text), False),
        (may_fall_off_its_end, False),
        (lambda run: [Fault("one"), Fault("two")], None),
        (lambda run: Fault("late", step=9), None),
        (lambda run: Fault("vague", expect_call=7), None),
    ],
)
def test_none_passes_only_from_a_check_that_speaks_of_faults_and_a_bad_fault_is_unknown(store, check, passed):
    [run_id] = paying(10)

    replay.scan(check=check)

    assert [label.passed for label in store.load(run_id).labels] == [passed]


def test_a_repeated_scan_checks_only_new_runs_and_its_totals_keep_the_failed_ones(store, cli):
    command = ("scan", "--ok", "--expect-call", 'pay={"amount": 10}', "--label", "amount")
    paying(10, 1000, 2000)
    assert cli(*command, status=1).stdout.endswith("runback why --failed\n")
    paying(10)

    report = cli(*command, "--json").json

    assert (report["scanned"], report["failed"], report["unknown"]) == (1, 0, 0)
    assert report["totals"]["failed"] == 2
    assert report["rate"]["estimate"] == 0.5
    assert len(store.sql("""FROM events WHERE body LIKE '{"kind":"label"%'""")) == 4


def test_a_changed_check_sees_every_run_again_as_it_was_before_any_scan(store):
    run_ids = paying(10, 1000)
    replay.scan(ok=True, check=pays_the_total, label="amount")

    result = replay.scan(ok=True, check=lambda run: run.status == "ok" and not run.checks, label="amount")

    assert result.passed == 2
    assert statuses(store, run_ids) == ["ok", "ok"]


CHECK = """
import datetime, decimal, functools, logging, re, own_helpers
from runback import replay
log = logging.getLogger("checks")
LIMITS = {"JPY": decimal.Decimal("1.5")}
WORDS = re.compile("sorry|" * 50 + "alas")
class Rule:
    _MOST = 100
    def allows(self): return 1
    @functools.cached_property
    def banned(self): return WORDS
def check(run):
    log.debug(datetime.date.today())
    return own_helpers.fits(LIMITS, Rule()) or replay.Fault("no")
def other(run): return 2
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("def check", "# A comment.\ndef check", True),
        ("return 2", "return 3", True),
        ('"no"', '"never"', False),
        ('"1.5"', '"2.5"', False),
        ("return 1", "return 0", False),
        ("_MOST = 100", "_MOST = 200", False),
        ("alas", "oops", False),
        ("return True", "return False", False),
    ],
)
def test_a_checks_version_follows_its_code_helpers_and_constants_and_nothing_else(checks_file, old, new, is_same):
    def version(old, new):
        checks_file("def fits(limits, rule): return True".replace(old, new), "own_helpers")
        checks_file(CHECK.replace(old, new))
        return version_of(Spec.of({"check": "own_checks:check"}).checks)

    assert (version("", "") == version(old, new)) is is_same


def test_a_check_that_breaks_fails_no_run_says_where_and_is_tried_again(store, cli, checks_file):
    [run_id] = paying(10)
    checks_file("import json\ndef paid(run):\n    print('looking')\n    return json.loads(run.text)\n")

    first = cli("scan", "--check", "own_checks:paid", status=1)
    second = cli("scan", "--check", "own_checks:paid", "--json", status=1)

    assert "JSONDecodeError" in first.stdout
    assert "own_checks.py:4" in first.stdout
    assert second.json["unknown"] == 1
    assert statuses(store, [run_id]) == ["ok"]
    assert len(store.sql("""FROM events WHERE body LIKE '{"kind":"label"%'""")) == 1


def test_a_check_that_breaks_keeps_a_known_failure_and_is_tried_again(store, monkeypatch):
    def paid(run):
        assert not os.environ["PAUSED"]
        return pays_the_total(run)

    [bad] = paying(1000)
    monkeypatch.setenv("PAUSED", "")
    replay.scan(check=paid)
    before = store.load(bad)
    monkeypatch.delenv("PAUSED")

    broken = replay.scan(check=paid, again=True)
    rewritten = replay.scan(check=lambda run: 1 / 0, label="paid")

    assert broken.errors == 1
    assert broken.failed_ids == [bad]
    assert rewritten.rate.estimate is None
    after = store.load(bad)
    assert after.status == "failed"
    assert after.marked_step == 2
    assert after.checks == before.checks
    monkeypatch.setenv("PAUSED", "")
    assert replay.scan(check=paid).failed == 1
    assert replay.scan(check=paid).scanned == 0


def test_a_judge_that_cannot_be_reached_keeps_a_known_failure_and_is_asked_again(store):
    [bad] = paying(1000)
    provider = Provider(opinion, error(400), opinion)
    judged(provider)

    assert judged(provider, again=True).failed_ids == [bad]
    assert statuses(store, [bad]) == ["failed"]
    assert judged(provider).failed == 1
    assert len(provider.requests) == 3


def test_a_reason_is_masked_and_cannot_steer_the_terminal(store, cli, checks_file, files_holding):
    paying(10)
    secret = "sk-ant-api03-" + "a1B2" * 20
    checks_file(f"def paid(run):\n    assert False, '\\x1b[2J\\ud800 {secret}'\n")

    shown = cli("scan", "--check", "own_checks:paid", status=1).stdout

    assert "\x1b" not in shown
    assert secret not in shown
    assert not files_holding(secret)


def test_open_and_pruned_runs_are_counted_apart_and_a_pruned_run_keeps_its_verdict(store):
    [labelled] = paying(1000)
    replay.scan(check=pays_the_total)
    [unlabelled] = paying(1000)
    store.prune([labelled, unlabelled])

    with tracer.run():
        result = replay.scan(check=pays_the_total)

    assert result.scanned == 0
    assert result.skipped == {"pruned": 1, "open": 1}
    assert result.failed_ids == [labelled]


def test_a_dry_run_stores_nothing_and_removing_a_label_restores_its_runs(store, cli):
    run_ids = paying(10, 1000)
    assert replay.scan(check=pays_the_total, dry_run=True).failed == 1
    assert store.sql("FROM labels") == []
    replay.scan(check=pays_the_total)

    assert "pays_the_total" in cli("scan", "--remove", "pays", status=2).stderr
    assert "from 2 runs" in cli("scan", "--ok", "--remove", "pays_the_total").stdout
    assert statuses(store, run_ids) == ["ok", "ok"]
    assert replay.scan(check=pays_the_total).scanned == 2


def test_with_no_check_stored_expectations_apply_for_as_long_as_they_stand(store):
    run_id, _ = paying(1000, 1000)
    with pytest.raises(RunbackError, match="No selected run has stored expectations"):
        replay.scan()

    store.mark(run_id, checks=Expectations([CallPattern("pay", {"amount": 1000})]))
    assert replay.scan().passed == 1
    store.mark(run_id, checks=Expectations([CallPattern("pay", {"amount": 10})]))
    result = replay.scan()
    assert result.failed == 1
    assert result.skipped == {"no_expectations": 1}
    store.mark(run_id, clear=True)
    replay.scan()
    assert statuses(store, [run_id]) == ["ok"]


def test_same_writes_are_asked_of_replays_only(store):
    [run_id] = paying(10)
    with pytest.raises(RunbackError, match="no selected run is a replay"):
        replay.scan(expect_same_writes=True, writes="pay")
    model = Provider(call("pay", amount=10), say("Paid."), say("No."))
    replay.replay(run_id, from_step=2, client=model.client("anthropic"))
    gave_up = replay.replay(run_id, from_step=2, client=model.client("anthropic"))

    result = replay.scan(replays=True, expect_same_writes=True, writes="pay")

    assert result.passed == 1
    assert result.failed_ids == [gave_up.run.run_id]
    assert result.skipped == {"no_original": 1}


def test_a_mistyped_tool_is_refused_and_one_that_was_only_offered_is_not(store):
    paying(10)

    with pytest.raises(RunbackError, match="Did you mean pay"):
        replay.scan(expect_call="pai")
    assert replay.scan(forbid_call="login").passed == 1


def test_a_mistyped_name_is_refused_and_a_quiet_hour_is_not(store, cli):
    command = ("scan", "--expect-text", "Done", "--name")
    cli(*command, "support")
    with tracer.run("support"):
        ask(tracer.record(Provider(say("Done.")).client("anthropic")))

    assert "names are: 'support'" in cli(*command, "suport", status=2).stderr
    assert "no run is selected" in cli(*command, "support", "--before", "1h").stdout


def test_questions_that_differ_only_in_a_sign_get_their_own_labels():
    above, below = (Spec.of({"judge": f"openai:gpt-4.1=Is the refund {sign} 100?"}).checks for sign in "><")

    assert default_label(above) != default_label(below)


def test_a_function_with_no_name_of_its_own_does_not_clear_anothers_failures(store):
    def below(run, limit):
        return run.tool_calls[1].arguments["amount"] < limit

    [bad] = paying(1000)
    checks = [lambda run: below(run, 5), lambda run: True, partial(below, limit=5), partial(below, limit=5000)]

    labels = {replay.scan(check=check).label for check in checks}

    assert len(labels) == 4
    assert statuses(store, [bad]) == ["failed"]
    assert replay.scan(check=lambda run: True).scanned == 0


def test_default_labels_tell_different_checks_apart():
    def named(**keywords):
        return default_label(Spec.of(keywords).checks)

    assert named(check="shop/rules.py:check", forbid_call="pay") == "rules.check+forbid-pay"
    assert named(judge=JUDGE) == "did-it-pay-the-right-amount"
    assert named(forbid_call='pay={"amount": 1}') != named(forbid_call='pay={"amount": -1}')


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_scan_with_its_labels_stored(store, cli, checks_file, number):
    paying(10, 10, 10)
    checks_file(f"import signal\ndef paid(run):\n    signal.raise_signal({int(number)})\n    return True\n")

    report = cli("scan", "--check", "own_checks:paid", "--json", status=130).json

    assert report["skipped"] == {"not_reached": 2}
    assert len(store.sql("FROM labels")) == 1


def test_labels_are_stored_in_batches_while_a_scan_goes_on(store, monkeypatch):
    monkeypatch.setattr(scanner, "_LABELS_AT_ONCE", 2)
    paying(10, 10, 10)
    stored = []

    replay.scan(check=pays_the_total, on_progress=lambda _: stored.append(len(store.sql("FROM labels"))))

    assert stored == [0, 0, 2]


def test_a_judge_is_estimated_first_and_never_asked_twice_even_if_another_check_changes(store):
    good, bad, huge = paying(10, 1000, 9000)
    provider = Provider(opinion)

    def below(limit):
        return {"label": "amount", "check": lambda run: run.tool_calls[1].arguments["amount"] < limit}

    assert judged(provider, dry_run=True, **below(5000)).estimate.runs == 2
    assert provider.requests == []
    assert judged(provider, **below(5000)).failed_ids == sorted([bad, huge])
    assert judged(provider, **below(5)).failed == 3
    assert judged(provider, replays=True, **below(10_000)).failed_ids == sorted([bad, huge])
    assert len(provider.requests) == 3
    assert statuses(store, [good, bad, huge]) == ["ok", "failed", "failed"]


def test_a_passing_check_does_not_hide_a_judges_failure_on_another_question(store):
    [run_id] = paying(1000)
    replay.scan(check=only_asserts)

    judged(Provider(opinion))

    assert store.load(run_id).failure == "judge"


def test_a_replay_does_not_start_at_a_judges_evidence(store):
    [bad] = paying(1000)
    judged(Provider(say("Step: 3\nQuote: Paid.\nAnswer: NO")))
    model = Provider(lambda request: call("pay", amount=10))

    compared = replay.compare(
        bad, system_append="Pay in yen.", forbid_call="pay", trials=1, client=model.client("anthropic")
    )

    assert [label.step for label in store.load(bad).labels] == [3]
    assert compared.runs[0].from_step == 1


def test_a_comparison_takes_the_turn_that_a_judge_quoted(store):
    run_id = conversation(say("Hello there."), call("pay", amount=1000), say("Paid a thousand."), say("Goodbye."))
    judged(Provider(say("Step: 3\nQuote: Paid a thousand.\nAnswer: NO")))
    model = Provider(lambda request: say("Ten."))

    compared = replay.compare(run_id, expect_text="ten", trials=1, client=model.client("anthropic"))

    assert compared.runs[0].from_step == 2


def test_a_clean_ending_is_no_fix_for_a_run_that_a_judge_failed(store):
    [run_id] = paying(1000)
    judged(Provider(opinion))

    with pytest.raises(RunbackError, match="Pass --judge again"):
        replay.compare(run_id, client=Provider().client("anthropic"))
    assert "ending" not in [finding.kind for finding in analysis.why(run_id).findings]


def test_a_judge_stops_at_its_budget_and_the_next_scan_asks_only_about_the_rest(store):
    paying(10, 10, 10)
    provider = Provider(say("Who knows?"), error(400), opinion, opinion)

    first = judged(provider, max_cost=1e-9)
    second = judged(provider, concurrency=1)
    third = judged(provider)

    assert (first.unknown, first.stopped.reason) == (1, "max_cost")
    assert (second.passed, second.errors) == (1, 1)
    assert third.scanned == 1
    assert third.totals == (2, 0, 1)


def test_no_rate_is_given_while_the_runs_that_passed_a_check_wait_for_the_judge(store):
    paying(10, 10, 10, 1000)
    provider = Provider(opinion)

    dry = judged(provider, check=pays_the_total, dry_run=True)
    stopped = judged(provider, check=pays_the_total, max_cost=1e-9, sample=2)
    reported = replay.scan(label=stopped.label)
    finished = judged(provider, check=pays_the_total)
    paying(10, 10)

    assert dry.rate.estimate is None
    assert stopped.rate.estimate is None
    assert reported.rate.estimate is None
    assert "wait for the judge" in repr(stopped)
    assert finished.sample == []
    assert finished.rate.estimate == 0.25
    assert replay.scan(label=finished.label).rate.estimate == 0.25


def test_no_rate_pools_the_labels_of_two_judges(store, cli):
    _, bad = paying(10, 1000)
    provider = Provider(opinion)
    other = {"judge": "anthropic:claude-haiku-4-5=Was it fair?", "client": provider.client("anthropic")}
    judged(provider, label="paid")
    replay.scan(bad, label="paid", **other)

    mixed = cli("scan", "--label", "paid", "--sample", 2, "--json").json

    assert mixed["rate"]["estimate"] is None
    assert mixed["rate"]["uncorrected"] is None
    assert mixed["sample"] == []
    assert "2 different checks or judges" in cli("scan", "--label", "paid").stdout
    assert replay.scan(label="paid", **other).scanned == 1
    assert replay.scan(label="paid").rate.estimate == 0.5


def test_trials_of_one_task_count_as_one_in_a_rates_interval(store):
    for task in range(10):
        for _ in range(4):
            with tracer.run("bench", tags={"task": str(task)}):
                ask(tracer.record(Provider(say("Sorry." if task % 2 else "Done.")).client("anthropic")))

    low, high = replay.scan(expect_text="Done").rate.interval

    assert (round(low, 2), round(high, 2)) == (0.24, 0.76)  # Wilson's for 5 of 10; 20 of 40 gives 0.35 to 0.65


def test_answers_that_are_under_way_at_a_ctrl_c_are_kept(store):
    paying(10, 10, 10)
    all_asked, interrupted = threading.Barrier(3), threading.Event()

    def answer(request):
        if all_asked.wait(10):  # all but one
            interrupted.wait(10)
        return opinion(request)

    def interrupt(_):
        if not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        judged(Provider(answer), on_progress=interrupt)

    assert len(store.sql("FROM labels")) == 3


def test_two_scans_do_not_pay_one_judge_at_once(store):
    paying(10)
    provider = Provider(opinion)

    with pytest.raises(RunbackError, match="Another scan is judging"):
        judged(provider, on_start=lambda _: judged(provider))

    assert provider.requests == []


def test_a_sample_is_drawn_and_reported_without_naming_the_judge_again(store, cli):
    run_ids = paying(10, 10, 1000, 1000)
    label = judged(Provider(opinion), ok=True).label

    assert sorted(cli("scan", "--sample", 4, "--json").json["sample"]) == sorted(run_ids)
    for run_id in run_ids:
        store.mark(run_id, "ok" if run_id == run_ids[0] else "failed")
    rate = cli("scan", "--ok", "--label", label, "--json").json["rate"]

    assert rate["corrected"]
    assert rate["estimate"] == pytest.approx(0.75)


def test_rows_after_any_labelling_equal_those_that_a_rebuild_derives(store):
    run_ids = [*paying(*[10] * 12), conversation(say("Cut", finish="max_tokens")), conversation(call("look"))]
    chance = random.Random(1)

    def rows():
        return [store.sql(f"FROM {view} ORDER BY {schema.VIEWS[view].order}") for view in ("runs", "labels")]

    for _ in range(6):
        store.add_labels(
            Label(
                run=run_id,
                name=chance.choice("ab"),
                given_by=chance.choice(["check", "check", "model", "model", "person"]),
                author="someone",
                passed=chance.choice([True, True, False, None]),
                step=chance.choice([None, 1]),
                reason=chance.choice([None, "because"]),
            )
            for run_id in chance.sample(run_ids, 9)
        )
        before = rows()
        store.rebuild()
        assert rows() == before
