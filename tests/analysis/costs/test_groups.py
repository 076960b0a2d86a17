"""The bill by group, for a month, under several changes at once, and as a page."""

import json
import random
import stat
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
import shop
from providers import Provider, Raw, ask, call, say, spell

from runback import analysis, tracer
from runback.analysis import charts
from runback.analysis.costs.projection import monthly
from runback.tracer.capture import recorder

CALL = 0.00045  # each stand-in reply
NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


@pytest.fixture
def request_at(monkeypatch):
    """Records a request with one call, and with a sub-run a minute later if `sub_model` is given."""

    def set_clock(moment):
        monkeypatch.setattr(recorder, "now", lambda: int(moment.timestamp() * 1e6))

    def record(moment=NOON, name="support", tags=None, model="claude-sonnet-4-6", sub_model=None):
        set_clock(moment)
        with tracer.run(name, tags=tags):
            ask(tracer.record(Provider(Raw(spell("anthropic", say("Hi."), model))).client("anthropic")))
            if sub_model:
                set_clock(moment + timedelta(minutes=1))
                shop.recorded(say("Hi."), model=sub_model, tags={"team": "inner"})

    return record


@pytest.fixture
def zone():
    with pytest.MonkeyPatch.context() as patch:

        def move_to(name):
            patch.setenv("TZ", name)
            time.tzset()

        yield move_to
    time.tzset()


def column(report, name, table="groups"):
    return {row["group"]: row[name] for row in report[table]}


def test_rows_add_up_and_a_sub_run_counts_with_its_parents_name_and_tags(request_at, cli):
    request_at(tags={"team": "a"}, sub_model="claude-sonnet-4-6")
    cli("mark", analysis.runs(name="support").run_id[0], "--failed")
    request_at(tags={"team": "a"})
    request_at(name="billing")
    with tracer.run("idle"):
        pass

    by_name, by_team = (cli("costs", "--by", by, "--json").json for by in ("name", "tag:team"))

    assert column(by_name, "cost_usd") == pytest.approx({"support": 3 * CALL, "billing": CALL, "idle": 0})
    assert column(by_team, "requests") == {"a": 2, "(none)": 2}
    assert column(by_team, "share") == pytest.approx({"a": 0.75, "(none)": 0.25})
    assert column(by_team, "cost_per_request_usd")["a"] == pytest.approx(1.5 * CALL)
    assert column(by_team, "failed_cost_usd") == pytest.approx({"a": 2 * CALL, "(none)": 0})
    assert sum(column(by_team, "input_tokens").values()) == by_team["input_tokens"]
    assert by_team["failed"] == pytest.approx({"runs": 1, "cost_usd": 2 * CALL, "share": 0.5, "unpriced_calls": 0})
    assert "1 failed run cost $0.000900, 50% of the total." in cli("costs").stdout


def test_a_change_to_the_tools_splits_the_bill():
    shop.recorded()
    shop.recorded()
    shop.recorded(say("Hi."), tools=shop.TOOLS[:1])

    groups = analysis.costs(by="tools_version").groups

    assert groups.cost_usd.tolist() == pytest.approx([6 * CALL, CALL])
    assert set(groups["group"]) == set(analysis.runs().tools_version)


def test_each_call_goes_to_its_own_model_and_an_unpriced_one_is_not_free(request_at, cli):
    request_at(sub_model="our-own-model")
    request_at()

    by_model, by_name = (cli("costs", "--by", by, "--json").json for by in ("model", "name"))

    assert column(by_model, "requests") == {"claude-sonnet-4-6": 2, "our-own-model": 1}
    assert column(by_model, "cost_usd") == {"claude-sonnet-4-6": pytest.approx(2 * CALL), "our-own-model": None}
    assert column(by_model, "share")["our-own-model"] is None
    assert column(by_name, "cost_per_request_usd") == {"support": None}
    assert "counted under each" in cli("costs", "--by", "model").stdout
    assert "$0.000900 + unpriced" in cli("costs", "--by", "name").stdout


@pytest.mark.parametrize(
    ("name", "midnight"), [("Asia/Kathmandu", "2026-03-08T18:15Z"), ("America/New_York", "2026-03-09T04:00Z")]
)
def test_days_are_the_local_ones_that_since_selects(name, midnight, zone, request_at, cli):
    zone(name)
    request_at(datetime.fromisoformat(midnight) - timedelta(seconds=1), sub_model="claude-sonnet-4-6")
    request_at(datetime.fromisoformat(midnight))

    report = cli("costs", "--by", "day", "--json").json

    assert column(report, "cost_usd") == pytest.approx({"2026-03-08": 2 * CALL, "2026-03-09": CALL})
    assert analysis.costs(name="support", since="2026-03-09").cost_usd == pytest.approx(CALL)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--by", "colour"], "not 'colour'"),
        (["--by", "day", "--since", "7d", "--vs", "previous"], "does not go with --vs"),
        (["--html", "a.html", "--since", "7d", "--vs", "previous"], "one period"),
    ],
)
def test_a_grouping_that_cannot_be_made_is_refused(flags, said, cli):
    assert said in cli("costs", *flags, status=2).stderr


def test_a_month_is_projected_from_whole_days_with_the_quiet_ones(zone, request_at):
    zone("UTC")
    for day in (0, 1, 2, 2, 4, 5):
        request_at(NOON + timedelta(days=day))

    month = analysis.costs().monthly
    too_short = analysis.costs(before="2026-03-05").monthly

    assert month.cost_usd == pytest.approx(30 * CALL)
    assert month.low_usd < month.cost_usd < month.high_usd
    assert "4 whole days from 2026-03-03 to 2026-03-06, which are less than a week" in str(month)
    assert too_short.cost_usd is None
    assert "cover 2026-03-02 to 2026-03-04" in too_short.reason


def test_runs_without_times_have_their_own_row_and_no_projection(cli):
    messages = [{"role": "user", "content": "Hello?"}, {"role": "assistant", "content": "Hi."}]
    Path("run.json").write_text(json.dumps({"messages": messages}))
    cli("import", "run.json")

    report = cli("costs", "--by", "day", "--json").json

    assert column(report, "requests") == {"(none)": 1}
    assert report["monthly"]["reason"] == "these runs have no times"


@pytest.mark.parametrize("days", [5, 16])
def test_the_months_interval_holds_the_next_months_bill(days):
    chance = random.Random(days)

    def day():
        requests = chance.randint(10, 50)
        return requests, sum(chance.lognormvariate(0, 1) for _ in range(requests))

    held = 0
    for _ in range(200):
        seen = pd.DataFrame([day() for _ in range(days)], columns=["requests", "priced_cost_usd"])
        dates = [str(date(2026, 3, 1) + timedelta(days=n)) for n in range(days)]
        month = monthly(seen.assign(group=dates, calls=seen.requests, unpriced_calls=0))
        if month.low_usd <= sum(day()[1] for _ in range(30)) <= month.high_usd:
            held += 1

    assert held >= 184


def searching(words, model="claude-sonnet-4-6", steps=5, is_cached=False):
    """Two searches among five steps. The counts follow the text, at a token a word."""
    search = tracer.Tool(lambda: "word " * words, name="search")
    note = tracer.Tool(lambda: "ok", name="note")
    replies, read, earlier = [], 2000, 0
    for tool in [*["search", "note", "search", "note"][: steps - 1], None]:
        usage = {"input_tokens": read, "output_tokens": 10}
        if is_cached:
            usage |= {
                "input_tokens": 0,
                "cache_read_input_tokens": earlier,
                "cache_creation_input_tokens": read - earlier,
            }
        replies.append(Raw(spell("anthropic", call(tool) if tool else say("Done."), model) | {"usage": usage}))
        earlier = read
        read += 10 + (words if tool == "search" else 0)
    return shop.recorded(*replies, tools=[search, note])[0]


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-haiku-4-5"])
def test_what_ifs_together_cost_what_a_run_with_all_the_changes_costs(model):
    other = [] if model == "claude-sonnet-4-6" else [model]
    changed = analysis.costs(searching(1000, model, steps=4, is_cached=True))

    table = analysis.costs(searching(20_000), if_model=other, if_cached=True, if_capped={"search": 1000}, cap=4).what_if

    *alone, together = table.to_dict("records")
    assert len(alone) == 3 + len(other)
    assert together["what_if"] == "all together"
    assert together["estimated_usd"] == pytest.approx(changed.cost_usd, rel=0.005)
    assert sum(row["saved_usd"] for row in alone) > 1.5 * together["saved_usd"]


def test_a_result_that_is_read_from_the_cache_saves_only_the_caches_price():
    changed = analysis.costs(searching(1000, is_cached=True))

    table = analysis.costs(searching(20_000, is_cached=True), if_capped={"search": 1000}).what_if

    assert table.estimated_usd.tolist() == pytest.approx([changed.cost_usd], rel=0.005)


def test_the_page_is_private_loads_nothing_and_keeps_names_as_text(request_at, cli):
    markup = "<img src=x onerror=alert(1)>"
    for day in range(5):
        request_at(NOON + timedelta(days=day), name=markup, tags={markup: markup})
    request_at(name=markup, model=markup)

    cli("costs", "--name", markup, "--by", f"tag:{markup}", "--if-cached", "--html", "costs.html")

    page = Path("costs.html").read_text()
    assert stat.S_IMODE(Path("costs.html").stat().st_mode) == 0o600
    assert "&lt;img" in page
    for loads in ("<img", "<script", "<link", "href=", "url("):
        assert loads not in page
    for said in ("$0.0135", "1 of 6 model calls had no price", "(none)", "prompt caching", "By model"):
        assert said in page


def test_an_empty_store_has_a_page_that_says_so(cli):
    cli("costs", "--by", "day", "--html", "costs.html")

    assert "Nothing to add up" in Path("costs.html").read_text()


def test_no_change_in_the_bill_is_drawn_without_an_earlier_period():
    shop.recorded()

    chart = charts.bill_change(analysis.bill_change(since="7d", by="name")).to_dict()

    assert chart["mark"]["type"] == "text"
    assert "no earlier bill" in str(chart)
