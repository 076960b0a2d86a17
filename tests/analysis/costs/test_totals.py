"""What is added up with what: sub-runs, unpriced calls, and times across a clock that was stepped back."""

import itertools
import json
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
import shop
from providers import Provider, ask, error, say

from runback import analysis, tracer
from runback.analysis import charts
from runback.store import import_files
from runback.tracer.capture import recorder

CALL = 0.00045  # each stand-in reply


def delegating_request(name="support"):
    """A parent with two sub-runs, one of which has its own. Four calls in all."""
    client = tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))
    with tracer.run(name):
        ask(client)
        with tracer.run("research"):
            ask(client)
            with tracer.run("search"):
                ask(client)
        with tracer.run("write"):
            ask(client)


def set_clock(monkeypatch, days_ago):
    """Each reading takes the next of `days_ago`."""
    start, days = datetime.now(UTC), iter(days_ago)
    monkeypatch.setattr(recorder, "now", lambda: int((start - timedelta(days=next(days))).timestamp() * 1e6))


@pytest.mark.parametrize("selection", [(), ("--name", "support")])
def test_a_parent_and_its_sub_runs_are_one_request(selection, cli):
    delegating_request()

    report = cli("costs", *selection, "--json").json

    assert report["cost_per_passing_run_usd"] == pytest.approx(4 * CALL)
    assert report["cost_usd"] == pytest.approx(4 * CALL)
    assert report["runs"] == 1
    assert report["projection"]["low_usd"] is None
    assert "1 run with 3 sub-runs" in cli("costs", *selection).stdout


def test_run_costs_has_a_row_for_each_request():
    delegating_request()
    shop.recorded()

    table = analysis.run_costs()

    assert sorted(table.cost_usd) == pytest.approx([3 * CALL, 4 * CALL])
    assert sorted(table.sub_runs) == [0, 3]


def test_a_sub_run_that_is_selected_alone_is_its_own_request():
    delegating_request()

    assert analysis.costs(name="research").cost_per_passing_run_usd == pytest.approx(2 * CALL)


def test_a_run_is_counted_once_if_its_grandparent_is_selected_too():
    delegating_request(name="search")

    report = analysis.costs(name="search")

    assert report.cost_usd == pytest.approx(4 * CALL)
    assert report.runs == 1


def test_a_sub_run_is_billed_in_its_parents_period_and_group(monkeypatch):
    set_clock(monkeypatch, itertools.chain([8], itertools.repeat(6)))
    delegating_request()

    [row] = analysis.bill_change(since="7d", by="name").to_dict("records")

    assert row["group"] == "support"
    assert row["before_usd"] == pytest.approx(4 * CALL)
    assert row["after_usd"] == 0


def test_a_row_with_unpriced_calls_is_unknown_and_gives_its_priced_part_apart(cli):
    shop.recorded()
    alone = cli("costs", "--json").json
    shop.recorded(model="our-own-model")

    mixed = cli("costs", "--json", "--cap", 1, "--if-cached", "--if-capped", "get_customer=1").json

    for table in ("shares", "tools", "curve"):
        assert [row["cost_usd"] for row in mixed[table]] == [None] * len(alone[table]), table
        assert all(row["unpriced_calls"] for row in mixed[table]), table
        priced = sorted(row["priced_cost_usd"] for row in mixed[table])
        assert priced == pytest.approx(sorted(row["cost_usd"] for row in alone[table])), table
    assert mixed["step_cap"]["saved_usd"] is None
    assert "without 3 unpriced calls" in mixed["what_if"][0]["assumes"]
    assert mixed["what_if"][1]["saved_usd"] is None


def test_the_terminal_and_the_charts_label_the_priced_part(cli):
    shop.recorded()
    shop.recorded(model="our-own-model")

    shown, report = cli("costs").stdout, analysis.costs()

    assert "for the 3 priced calls" in shown
    assert "+ unpriced" in shown
    assert "(1 priced)" in shown
    assert "Without 3 unpriced calls" in charts.cost_curve(report).to_dict()["title"]["subtitle"]
    assert charts.tools(report).to_dict()["encoding"]["x"]["title"] == "Tokens"


def test_a_move_to_an_unpriced_model_is_not_a_saving(monkeypatch, cli):
    set_clock(monkeypatch, itertools.repeat(10))
    shop.recorded()
    set_clock(monkeypatch, itertools.repeat(1))
    shop.recorded(model="our-own-model")

    [row] = cli("costs", "--since", "7d", "--vs", "previous", "--json").json

    assert row["after_usd"] is None
    assert row["change_usd"] is None
    assert row["volume"] is None
    assert "3 unpriced calls" in cli("costs", "--since", "7d", "--vs", "previous", "--by", "model").stdout
    assert "unknown" in charts.bill_change(analysis.bill_change(since="7d")).to_json()


def test_a_duration_across_a_clock_that_was_stepped_back_is_unknown(monkeypatch, store):
    set_clock(monkeypatch, itertools.count(1))
    client = tracer.record(Provider(error(500), say("Hi."), say("Hi.")).client("anthropic", max_retries=1))
    with tracer.run():
        ask(client, "This one is sent twice.")
        ask(client)

    retried, plain = store.sql("SELECT duration_ms FROM steps ORDER BY step")

    assert store.sql("SELECT duration_ms FROM runs") == [{"duration_ms": None}]
    assert retried["duration_ms"] is None
    assert plain["duration_ms"] >= 0


def test_rebuild_mends_negative_durations_that_are_already_stored(store):
    shop.recorded()
    recorded = store.sql("SELECT duration_ms FROM runs")
    with duckdb.connect(store.folder / "runs.duckdb") as connection:
        connection.execute("UPDATE run_rows SET duration_ms = -5; UPDATE step_rows SET duration_ms = -5")

    store.rebuild()

    assert store.sql("SELECT duration_ms FROM runs") == recorded
    assert store.sql("SELECT step FROM steps WHERE duration_ms < 0") == []


def test_an_imported_spans_thinking_that_is_only_in_the_total_is_output(tmp_path, store):
    counts = {"input_tokens": 1000, "output_tokens": 30, "total_tokens": 1500}
    attributes = [{"key": f"gen_ai.usage.{name}", "value": {"intValue": str(count)}} for name, count in counts.items()]
    for key, text in (("gen_ai.operation.name", "chat"), ("gen_ai.request.model", "gemini-2.5-flash")):
        attributes.append({"key": key, "value": {"stringValue": text}})
    times = {"startTimeUnixNano": str(18 * 10**17), "endTimeUnixNano": str(18 * 10**17 + 10**9)}
    span = {"traceId": "1" * 32, "spanId": "2" * 16, "name": "chat", "attributes": attributes} | times
    (tmp_path / "spans.json").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))

    import_files("spans.json")

    assert store.sql("SELECT output_tokens FROM steps") == [{"output_tokens": 500}]
