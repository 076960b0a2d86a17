import json
import re
import statistics
from datetime import UTC, datetime, timedelta

import pytest
import shop
from genai_prices import calc_price, extract_usage
from providers import Provider, Raw, ask, call, say, spell

from runback import analysis, replay, tracer
from runback.analysis import charts
from runback.analysis.costs.change import CAUSES
from runback.store import Store, import_files
from runback.tracer.capture import recorder
from runback.tracer.sdks.clients import Sender
from runback.wire.errors import RunbackError

BIG = tracer.Tool(lambda: "word " * 4000, name="search")
SMALL = tracer.Tool(lambda: "ok", name="note")


def turn(tool, read):
    made = call(tool) if tool else say("Done.")
    made.tokens = (read, 10)
    return made


def searching_run(**options):
    return shop.recorded(
        turn("note", 1100), turn("search", 1130), turn("note", 6150), turn(None, 6180), tools=[BIG, SMALL], **options
    )[0]


def cached(read, written, fresh=10, model="claude-sonnet-4-6"):
    usage = {
        "input_tokens": fresh,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": 10,
    }
    return Raw(spell("anthropic", say("Hi."), model) | {"usage": usage})


@pytest.fixture(scope="module")
def tau2(corpus, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("tau2"))
    import_files(corpus / "runs/tau2-bench", store=store)
    files = sorted((corpus / "runs/tau2-bench").glob("*.json"))
    return store, [simulation for file in files for simulation in json.loads(file.read_text())["simulations"]]


def test_the_figures_agree_with_plain_python_on_tau2_bench(tau2):
    store, simulations = tau2
    runs = [[m for m in s["messages"] if m["role"] == "assistant" and m["usage"]] for s in simulations]
    reads = [[message["usage"]["prompt_tokens"] for message in run] for run in runs]
    total, passing = (
        sum(s["agent_cost"] for s in simulations),
        sum(s["reward_info"]["reward"] == 1 for s in simulations),
    )

    report = analysis.costs(store=store, cap=12, if_model="gpt-4.1-mini")

    assert (report.input_tokens, report.cost_usd) == (sum(map(sum, reads)), pytest.approx(total))
    assert report.cost_per_passing_run_usd == pytest.approx(total / passing)
    assert report.reread_multiplier == pytest.approx(statistics.median(sum(read) / read[0] for read in reads))
    at_step = [[read[step] for read in reads if len(read) > step] for step in range(max(map(len, reads)))]
    assert report.curve.read_tokens.tolist() == pytest.approx(list(map(statistics.median, at_step)))
    assert report.curve.read_p90[4] == pytest.approx(statistics.quantiles(at_step[4], n=10, method="inclusive")[-1])
    assert (report.step_cap.p99, report.step_cap.runs_cut) == (
        sorted(map(len, runs))[197],
        sum(len(run) > 12 for run in runs),
    )
    assert report.step_cap.saved_usd == pytest.approx(sum(message["cost"] for run in runs for message in run[12:]))
    margin = 1.97196 * statistics.stdev(s["agent_cost"] for s in simulations) * (200 * 110) ** 0.5
    assert (report.projection.low_usd, report.projection.high_usd) == pytest.approx(
        (10 * total - margin, 10 * total + margin), rel=1e-4
    )
    assert report.what_if.estimated_usd[0] == pytest.approx(
        (report.input_tokens * 0.4 + report.output_tokens * 1.6) / 1e6
    )
    assert report.jumps.added_tokens[0] == max(b - a for read in reads for a, b in zip(read, read[1:], strict=False))  # noqa: RUF007
    assert report.shares.tokens.sum() == report.input_tokens
    assert 0 < report.tools.reread_tokens.sum() < report.shares.tokens[2]


@pytest.mark.parametrize(
    ("api", "flavour"), [("anthropic", "default"), ("openai", "chat"), ("openai-responses", "responses")]
)
def test_the_cache_cassettes_cost_what_genai_prices_makes_of_the_raw_replies(api, flavour, cassettes):
    exchanges = [
        e
        for listed in cassettes(api, "cache").values()
        for e in listed
        if isinstance(e["response"], dict) and e["status"] == 200
    ]
    exchanges = [e for e in exchanges if not e["response"]["usage"].get("iterations")]  # which its reader leaves out
    provider = Provider(*(Raw(exchange["response"]) for exchange in exchanges))
    sender = Sender(provider.client(api), api)
    with tracer.run():
        for exchange in exchanges:
            sender.send(exchange["request"], {})
    seller = api.partition("-")[0]
    usages = [
        (e["response"]["model"], extract_usage(e["response"], provider_id=seller, api_flavor=flavour).usage)
        for e in exchanges
    ]

    report = analysis.costs()

    assert report.cache_read_tokens == sum(usage.reported_value("cache_read_tokens") for _, usage in usages) > 0
    assert report.input_tokens == sum(usage.input_tokens for _, usage in usages)
    tokens = sum(float(calc_price(usage, model, provider_id=seller).total_price) for model, usage in usages)
    searches = sum(item["type"] == "web_search_call" for e in exchanges for item in e["response"].get("output", []))
    assert report.cost_usd == pytest.approx(tokens + searches * 0.01)


def test_a_jump_is_tied_to_its_result_and_priced_over_every_later_read():
    report = analysis.costs(searching_run(), if_capped={"search": 1000}, if_cached=True)

    assert report.jumps[["step", "added_tokens", "tool", "call"]].values.tolist() == [[3, 5020, "search", "2.1"]]
    assert report.reread_multiplier == pytest.approx(14560 / 1100)
    assert report.tools.tool.tolist() == ["search", "note"]
    assert report.tools.cost_usd[0] == pytest.approx(2 * 5000 * 3e-6, rel=0.01)
    with_cache = (6180 * 3.75 + (1100 + 1130 + 6150) * 0.3 + 40 * 15) / 1e6
    assert report.what_if.estimated_usd.tolist()[:2] == pytest.approx(
        [with_cache, report.cost_usd - 2 * 4000 * 3e-6], rel=0.005
    )


def test_each_call_has_its_own_date_and_tier(monkeypatch, store):
    client = tracer.record(
        Provider(cached(0, 0, 150_000, "claude-sonnet-4-5"), cached(0, 0, 250_000, "claude-sonnet-4-5")).client(
            "anthropic"
        )
    )
    ask(client), ask(client, "Longer")
    for day in ("2026-09-15", "2026-12-15"):
        monkeypatch.setattr(recorder, "now", lambda day=day: int(datetime.fromisoformat(day).timestamp() * 1e6))
        shop.recorded(say("Hi."), api="openai", model="gpt-5.6-sol")

    assert analysis.costs(name=None, since="1d").cost_usd == pytest.approx(
        (150_000 * 3 + 150 + 250_000 * 6 + 225) / 1e6
    )
    assert analysis.costs(since="1d", if_model="claude-sonnet-4-5").what_if.saved_usd[0] == pytest.approx(0)
    assert len({row["cost_usd"] for row in store.sql("FROM steps WHERE model = 'gpt-5.6-sol'")}) == 2


def test_unpriced_calls_and_replays_stand_apart_until_prices_are_given(cli, tmp_path):
    priced, _ = shop.recorded()
    shop.recorded(model="our 'own' model")
    replay.replay(priced, client=Provider(say("Hi.")).client("anthropic"))
    (tmp_path / "prices.json").write_text(json.dumps({"our 'own' model": {"input": 1, "output": 2}}))

    without, given = cli("costs", "--json").json, cli("costs", "--json", "--prices", "prices.json").json

    assert (without["cost_usd"], without["unpriced_calls"], without["cost_per_passing_run_usd"]) == (
        pytest.approx(0.00135),
        3,
        None,
    )
    assert (without["replay_runs"], without["replay_cost_usd"]) == (1, pytest.approx(0.00045))
    assert (given["cost_usd"], given["unpriced_calls"]) == (pytest.approx(0.00135 + 0.00036), 0)
    assert "3 unpriced calls (our 'own' model)" in cli("costs").stdout
    (tmp_path / "prices.json").write_text('{"m": {"input": "1"}}')
    assert "The prices of m must be" in cli("costs", "--prices", "prices.json", status=2).stderr


def test_a_run_without_counts_has_a_labelled_estimate_and_no_cost(tmp_path, cli):
    (tmp_path / "chat.json").write_text(
        json.dumps([{"role": "user", "content": "word " * 700}, {"role": "assistant", "content": "Hi."}])
    )
    import_files("chat.json", model="gpt-4o")

    report = analysis.costs()

    assert (report.input_tokens, report.cost_usd, report.curve.estimated[0]) == (None, None, True)
    assert 700 < report.curve.read_tokens[0] < 1100
    assert "estimated" in cli("costs").stdout


@pytest.mark.parametrize(
    ("natural", "capped", "said"),
    [
        (30, 0, "at least 100 runs, and this has 30"),
        (100, 0, "The p99 is 1, a rough figure"),
        (100, 5, "lies beyond that cap"),
    ],
)
def test_a_p99_needs_enough_runs_and_few_capped_ones(natural, capped, said):
    agent = shop.agent(Provider(lambda _: say("Hi.")))
    for _ in range(natural):
        agent.run("Hi.")
    for _ in range(capped):
        shop.recorded(max_steps=2)

    cap = analysis.costs().step_cap

    assert (said in str(cap), cap.censored, cap.cap) == (True, capped, 2 if "rough" in said else None)


def test_a_changing_prefix_is_pointed_out_but_a_moving_cache_mark_is_not():
    client = tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))
    for name, system in (("steady", "Same.".format), ("clock", "It is {}.".format)):
        for run in range(3):
            with tracer.run(name):
                messages = []
                for step in range(3):
                    block = {"type": "text", "text": f"Question {step}"}
                    marked = {"role": "user", "content": [block | {"cache_control": {"type": "ephemeral"}}]}
                    reply = ask(client, messages=[*messages, marked], system=system((run, step)))
                    messages += [{"role": "user", "content": [block]}, {"role": "assistant", "content": reply.content}]

    assert analysis.costs(name="steady").cache_breaks.empty
    assert dict(analysis.costs(name="clock").cache_breaks[["what", "steps"]].values) == {
        "system": 6,
        "system or tools, between runs": 3,
    }


@pytest.mark.parametrize(
    ("cause", "runs"),
    [
        ("volume", [[cached(0, 0, 1000)]] * 3),
        ("steps", [[cached(0, 0, 1000)] * 2]),
        ("cache_hits", [[cached(900, 0, 100)]]),
        ("price", [[cached(0, 0, 1000, "claude-haiku-4-5")]]),
    ],
)
def test_a_change_in_the_bill_goes_to_its_cause(cause, runs, monkeypatch, cli):
    def record(replies, days_ago, name="support"):
        monkeypatch.setattr(
            recorder, "now", lambda: int((datetime.now(UTC) - timedelta(days=days_ago)).timestamp() * 1e6)
        )
        client = tracer.record(Provider(*replies).client("anthropic"))
        with tracer.run(name):
            for number, _ in enumerate(replies):
                ask(client, str(number))

    record([cached(0, 0, 1000)], 10)
    record([cached(0, 0, 99)], 20)
    for replies in runs:
        record(replies, 1)
    record([cached(50, 0, 2000)], 1, "new")

    rows = {
        row["group"]: row for row in cli("costs", "--since", "7d", "--vs", "previous", "--by", "name", "--json").json
    }

    assert rows["support"][cause] == pytest.approx(rows["support"]["change_usd"])
    assert (rows["support"]["before_usd"], rows["new"]["volume"]) == (pytest.approx(0.00315), rows["new"]["after_usd"])
    whole = analysis.bill_change(since="7d").iloc[0]
    assert whole[list(CAUSES)].sum() == pytest.approx(sum(row["change_usd"] for row in rows.values()))
    assert whole.context > 0


@pytest.mark.parametrize("runs", [0, 1, 3])
def test_every_chart_and_display_works_on_few_runs_and_keeps_text_as_text(runs, store, cli):
    hostile = "<img src=x onerror=alert(1)> $x$"
    for _ in range(runs):
        searching_run(model=hostile, question=hostile)
    report = analysis.costs(by="model")

    drawn = [
        chart(report)
        for chart in (charts.token_curve, charts.cost_curve, charts.tools, charts.shares, charts.step_counts)
    ]
    drawn += [
        charts.groups(report),
        charts.days(report),
        charts.failures(analysis.failures()),
        charts.models(analysis.models()),
        charts.bill_change(analysis.bill_change(since="1d")),
    ]

    assert all(chart.to_dict()["title"]["text"] for chart in drawn)
    assert f"{runs} run" in cli("costs").stdout
    for shown in (report, store.load("last")) if runs else ():
        assert "&lt;img" in shown._repr_html_()
        assert "<img" not in shown._repr_html_()


def test_a_jump_from_parallel_calls_goes_to_their_tool_and_not_to_the_largest_call(cli):
    page = tracer.Tool(lambda: "word " * 200, name="page")
    index = tracer.Tool(lambda: "word " * 250, name="index")
    first = Raw(spell("anthropic", call("index"), "claude-sonnet-4-6"))
    first.body["content"] += [{"type": "tool_use", "id": f"t{n}", "name": "page", "input": {}} for n in range(14)]
    run_id, _ = shop.recorded(first, turn(None, 4000), tools=[page, index])

    [jump] = analysis.why(run_id).findings

    assert (jump.subject, "14 results of page" in jump.evidence) == ("page", True)
    assert "page (14 calls)" in cli("costs").stdout


def test_tool_definitions_that_were_never_stored_are_unknown_and_not_zero(tau2, cli):
    searching_run()

    lacking, whole = analysis.costs(store=tau2[0]), analysis.costs()

    assert lacking.shares.share.isna().tolist() == [False, True, False]
    assert "No tool definitions are stored for 200 runs" in cli("costs", "--store", tau2[0].folder).stdout
    assert (whole.shares.share[1] > 0, whole.shares_caveat()) == (True, "")


def test_what_ifs_allow_for_cache_hits_that_an_import_paid_for_but_did_not_count(tau2):
    report = analysis.costs(store=tau2[0], name="tau2-retail", if_model="gpt-4.1", if_cached=True)

    same_model, caching, _ = report.what_if.to_dict("records")

    assert same_model["estimated_usd"] > 2 * same_model["now_usd"]
    assert "too high" in same_model["assumes"]
    assert 0 <= caching["saved_usd"] < 0.1 * caching["now_usd"]


def test_the_saving_from_caching_keeps_each_calls_own_tier():
    def saved(tier):
        replies = [
            Raw(spell("anthropic", made, "claude-sonnet-4-6")) for made in (turn("note", 5000), turn(None, 5100))
        ]
        for reply in replies:
            reply.body["usage"]["service_tier"] = tier
        return analysis.costs(shop.recorded(*replies, tools=[SMALL])[0], if_cached=True).what_if.saved_usd[0]

    assert saved("standard") == pytest.approx((5000 * 2.7 - 5100 * 0.75) / 1e6)
    assert saved("batch") == pytest.approx(saved("standard") / 2)


def test_runs_that_nobody_judged_are_not_charged_to_the_passing_ones(store):
    passing, failed = (shop.recorded()[0] for _ in range(2))
    store.mark(failed, "failed")
    ask(tracer.record(Provider(cached(0, 0, 100_000)).client("anthropic")))

    assert analysis.costs().cost_per_passing_run_usd == pytest.approx(2 * analysis.costs(passing).cost_usd)


def test_supplied_prices_cover_a_models_dated_names_and_say_where_they_applied():
    shop.recorded(model="claude-sonnet-4-5-20250929")
    own = {"input": 1, "output": 2}

    undated, misspelt = (analysis.costs(prices={name: own}) for name in ("claude-sonnet-4-5", "claude-sonnet-4"))

    assert (undated.cost_usd, misspelt.cost_usd) == pytest.approx((0.00036, 0.00135))
    assert "apply to claude-sonnet-4-5-20250929." in repr(undated)
    assert "apply to none" in repr(misspelt)


@pytest.mark.parametrize(
    ("rates", "said"),
    [
        ({"input": "3", "output": 15}, "input is '3', not a number"),
        ({"input": 3, "output": 15, "cached": 1}, "'cached' is none of those"),
        ({"input": 3}, "output is missing"),
        (3, "3 is not an object"),
    ],
)
def test_a_wrong_price_is_named(rates, said):
    with pytest.raises(RunbackError, match=said):
        analysis.costs(prices={"m": rates})


def test_replay_spend_says_when_part_of_it_is_unpriced():
    for model in ("claude-sonnet-4-6", "our-own"):
        replay.replay(shop.recorded(model=model)[0], client=Provider(say("Hi.")).client("anthropic"))

    assert "2 replays, $0.000450 and 1 unpriced call" in repr(analysis.costs())


def test_a_higher_cap_is_not_said_to_be_free_when_runs_hit_the_present_one():
    shop.recorded(max_steps=2)

    assert str(analysis.costs(cap=5).step_cap).endswith("cut none, and let the capped runs spend more.")


def test_what_ifs_are_refused_beside_a_comparison_of_periods(cli):
    assert "one period" in cli("costs", "--since", "7d", "--vs", "previous", "--if-cached", status=2).stderr


def test_a_long_curve_is_thinned_but_keeps_its_last_step(cli):
    for _ in range(2):
        shop.recorded(*[turn("note", 1000)] * 13, turn(None, 1234), tools=[SMALL], max_steps=14)

    assert "1,234–1,234" in cli("costs").stdout


def test_a_chart_of_counts_labels_only_whole_numbers():
    vl_convert = pytest.importorskip("vl_convert")
    shop.recorded(max_steps=2)
    report = analysis.costs()

    for chart in (charts.step_counts(report), charts.cost_curve(report)):
        axes = vl_convert.vegalite_to_svg(chart.to_json()).split("role-axis-label")[1:]
        labels = [re.findall(r">(\d+)</text>", axis.partition("</g>")[0]) for axis in axes]
        assert any(labels)
        assert all(len(each) == len(set(each)) for each in labels)


def test_the_median_read_from_the_cache_is_over_the_same_calls_as_the_median_read():
    shop.recorded(cached(5000, 0))
    for _ in range(2):
        shop.recorded(say("Hi."), api="cohere")

    assert analysis.costs().curve.cache_read_tokens.tolist() == [0]


def test_a_first_period_is_not_called_a_growth_in_volume(cli):
    shop.recorded()

    shown = cli("costs", "--since", "30d", "--vs", "previous").stdout
    [row] = cli("costs", "--since", "30d", "--vs", "previous", "--json").json

    assert "no earlier period" in shown
    assert "volume" not in shown
    assert row["volume"] is None


def test_a_change_in_the_bill_is_readable_in_eighty_columns(cli, monkeypatch):
    shop.recorded(model="claude-sonnet-4-5-20250929")
    between = datetime.now(UTC).isoformat()
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    shop.recorded(model="claude-sonnet-4-5-20250929")
    monkeypatch.setenv("COLUMNS", "80")

    shown = cli("costs", "--since", between, "--before", tomorrow, "--vs", "previous", "--by", "model").stdout

    assert shown.count("claude-sonnet-4-5-20250929") == 2


def test_a_models_pass_rate_has_wilsons_interval(store):
    run_ids = [shop.recorded(model=model)[0] for model in ("a", "a", "a", "b", "b")]
    store.mark(run_ids[0], "failed")

    table = analysis.models()

    for row, passed in zip(table.itertuples(), (2, 2), strict=True):
        interval = {(2, 3): (0.20766, 0.93851), (2, 2): (0.34238, 1)}[passed, row.runs]  # Wilson's
        assert (row.pass_low, row.pass_high) == pytest.approx(interval, abs=1e-4)
    assert table.pass_high.max() == 1
