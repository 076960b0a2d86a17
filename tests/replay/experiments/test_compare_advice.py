"""What `compare` tells a new user to do next."""

import shlex
from pathlib import Path

import pytest
import shop
from providers import Provider, call, say

from runback import replay, tracer


def record(failed=4, passing=12):
    for number in range(failed):
        shop.recorded(say("No idea."), question=f"late {number}", check=lambda _: False)
    for number in range(passing):
        shop.recorded(call("refund", order_id=str(number)), say("Done."), question=f"refund {number}")


def model(breaks_refunds=False):
    def reply(body):
        kind, number = body["messages"][0]["content"].split()
        is_edited = "it's better" in body["system"]
        if kind == "late":
            return call("warehouse_status", region="UTR") if is_edited else say("No idea.")
        return say("No.") if is_edited and breaks_refunds else call("refund", order_id=number)

    return Provider(reply)


def compare_failures(cli, url, *flags):
    Path("my prompt.txt").write_text("Now it's better.\nMuch.\n")
    edit = ["--system-append", "@my prompt.txt", "--base-url", url]
    return cli("compare", "--failed", *edit, "--expect-call", "warehouse_status", "--trials", 2, *flags)


def printed_commands(shown):
    return [shlex.split(line)[1:] for line in shown.splitlines() if line.startswith("  runback ")]


@pytest.mark.parametrize("breaks_refunds", [False, True])
def test_the_printed_commands_run_as_printed(cli, tmp_path, breaks_refunds):
    tracer.configure(store="elsewhere")
    record()

    with model(breaks_refunds).listening() as url:
        shown = compare_failures(cli, url, "--store", "elsewhere").stdout
        check, export = printed_commands(shown)
        tracer.configure(store=None)
        checked = cli(*check, status=int(breaks_refunds)).stdout
        tracer.configure(store=None)
        cli(*export)

    assert "can only improve" in shown
    assert "@my prompt.txt" in check
    assert ("12 broken" if breaks_refunds else ": met") in checked
    assert "can only improve" not in checked
    assert len(list((tmp_path / "cases").iterdir())) == 1


def test_the_command_has_no_gate_that_would_be_refused(cli):
    record()
    shop.recorded(say("Hello."), question="refund 0", tools=[shop.refund])

    with model().listening() as url:
        [check, _] = compare_failures(cli, url, "--describe", "get_customer=Finds.", "--json").json["next"]
        checked = cli(*shlex.split(check["command"])[1:]).stdout

    assert "--require" not in check["command"]
    assert "Skipped" in checked


def test_with_no_passing_run_it_says_so(cli):
    record(passing=0)

    with model().listening() as url:
        assert "no passing run" in compare_failures(cli, url).stdout


def test_a_password_in_an_address_is_not_printed(cli):
    record(2, 1)

    with model().listening() as url:
        shown = compare_failures(cli, url.replace("//", "//me:secret@")).stdout

    assert "//me:PASSWORD@127.0.0.1" in shown
    assert "secret" not in shown


def test_a_margin_that_is_out_of_reach_is_reported_before_any_call():
    record(0, 6)
    estimates = []

    options = {"require": "no-worse", "margin": 5, "trials": 1, "on_start": estimates.append}
    replay.compare(ok=True, client=model().client("anthropic"), expect_own_calls=True, **options)

    assert "--margin 53 or higher" in str(estimates[0])


def test_too_few_conversations_are_told_how_many_their_margin_needs():
    record(0, 2)
    estimates = []

    options = {"require": "no-worse", "margin": 10, "trials": 5, "on_start": estimates.append}
    result = replay.compare(ok=True, client=model().client("anthropic"), expect_own_calls=True, **options)

    assert "from 38 if an edit that changes nothing" in str(estimates[0])
    assert "from 38 if an edit that changes nothing" in result.why_not("no-worse", 10)
    assert result.why_not("no-worse", 90) == "it needs runs from at least 6 conversations"


def test_a_runs_own_calls_are_forgotten_with_it(store, files_holding):
    first, _ = shop.recorded(call("refund", order_id="ERASE_ME"), say("Done."), question="refund 1")
    record(0, 2)
    replay.compare(ok=True, client=model().client("anthropic"), expect_own_calls=True, trials=1)

    store.forget(first)

    assert not files_holding("ERASE_ME")


def test_each_run_that_diverges_is_reported_early_with_a_flag_that_works():
    record(4, 0)
    shop.recorded()  # it has the result that the others lack
    provider = Provider(lambda body: say("3 days") if body["messages"][1:] else call("get_customer", order_id="A-1204"))
    options = {"failed": True, "client": provider.client("anthropic"), "expect_text": "3", "concurrency": 1}
    reported = {}

    stopped = replay.compare(
        trials=20, on_divergence=lambda found: reported.setdefault(found, len(provider.requests)), **options
    )
    spent = len(provider.requests)
    mended = replay.compare(trials=1, borrow="get_customer", **options)

    assert list(reported.values()) == [1, 3, 5, 7]
    assert all("Add --borrow get_customer" in str(found) for found in reported)
    assert stopped.stop_reason == "ruled_out"
    assert spent <= 16
    assert len(stopped.unknowns[-1].runs) == 4
    assert mended.unknowns == []


def test_borrowing_is_not_advised_where_no_run_has_the_result():
    record(1, 0)
    client, reported = Provider(lambda _: call("refund", order_id="9")).client("anthropic"), []

    replay.compare(failed=True, client=client, expect_text="3", trials=1, on_divergence=reported.append)

    assert reported[0].remedy == "Add --fixture refund=JSON, or --forbid-call refund if the call is wrong."
