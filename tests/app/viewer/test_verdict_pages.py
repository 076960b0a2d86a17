"""The pages claim no more about a comparison than its trials support."""

import html
import re
import shutil

import desk
import pytest
import shop
from providers import Provider, call, error, say

from runback import replay

TOKENS = (20_000, 1_000)


def test_the_estimate_prices_each_arm_at_its_own_model(web):
    run_id, _ = shop.recorded(say("Soon.", tokens=TOKENS), model="claude-opus-4-1")
    form = {"model": "claude-haiku-4-5", "expect_text": "Soon", "trials": "2"}

    with Provider(lambda _: say("Soon.", tokens=TOKENS)).listening() as url:
        client = web(base_url=url)
        preview = client.post(f"/runs/{run_id}/preview", data=form).text
        page = client.post(f"/runs/{run_id}/replay", data=form | {"action": "compare"})

    compared = replay.comparison(page.url.path.rpartition("/")[2])
    estimate = float(re.search(r"\$([\d.]+)(</b>)? for a verdict", preview)[1])
    assert estimate == pytest.approx(compared.control.cost_usd + compared.edited.cost_usd, rel=0.05)


def test_a_verdict_has_no_estimate_when_the_recorded_model_has_no_price(web):
    run_id, _ = shop.recorded(say("Soon."), model="a-model-of-our-own")

    preview = web().post(f"/runs/{run_id}/preview", data={"model": "anthropic:claude-haiku-4-5"}).text

    assert "for a replay" in preview
    assert "a verdict has no estimate" in preview


def test_trials_that_all_fail_give_no_verdict_and_the_providers_message(web):
    run_id, _ = shop.recorded()
    form = {"system": "Be kind.", "expect_text": "3", "trials": "2", "action": "compare"}

    with Provider(lambda _: error(401, "The key was revoked.")).listening() as url:
        page = web(base_url=url).post(f"/runs/{run_id}/replay", data=form)

    assert "The key was revoked." in page.text
    assert "no verdict" in page.text
    assert "/go-on" in page.text
    for shown in (page, web().get("/comparisons")):
        assert re.search('class="status is-(stopped|none)"', shown.text)
        assert "inconclusive" not in shown.text


def test_without_a_check_a_pass_is_only_a_clean_ending(web):
    run_id, _ = shop.recorded(say("Soon."))
    model = Provider(lambda _: say("Never.")).client("anthropic")
    compared = replay.compare(run_id, client=model, system="Be rude.", trials=2)

    page = html.unescape(web().get(f"/comparisons/{compared.id}").text)

    assert '"passed" only means "ended cleanly"' in page
    assert "Ended cleanly with it" in page
    assert "no check" in web().get("/comparisons").text


def test_a_fix_that_helps_nothing_is_unproven_and_shows_its_candidates_as_text(web, store):
    desk.stock_runs(4, 2, temperature=0)
    model = desk.provider_of(desk.by_chance(lambda seen, is_a_failure: not is_a_failure))
    fixed = replay.fix(failed=True, client=model.client("openai"), candidates=[{"system_append": "<x-edit>"}])

    page = web().get(f"/comparisons/{fixed.id}").text

    assert 'class="status is-unproven"' in page
    assert "&lt;x-edit&gt;" in page
    assert "“Proposer”" in page
    assert "To keep it fixed" not in page
    assert "&lt;x-edit&gt;" in web().get(f"/comparisons/{fixed.id}/again").text

    store.prune(replays=True, name="desk")
    assert 'class="status is-unproven"' in web().get(f"/comparisons/{fixed.id}").text


def test_a_fix_that_ran_out_of_money_names_its_limit_and_goes_on_from_the_page(web):
    desk.stock_runs(14, 4, temperature=0)
    provider = desk.provider_of(desk.takes_the_hint)
    cheap = provider.always

    def dear(request):
        turn = cheap(request)
        turn.tokens = (400_000, 10)
        return turn

    with provider.listening() as url:
        client, provider.always = web(base_url=f"{url}/v1"), dear
        stopped = client.post("/fix", data={"selection": "status=failed", "action": "start"})
        provider.always = cheap
        finished = client.post(f"{stopped.url.path}/go-on", data={"max_cost": "5000"})

    assert "It reached its spending limit of $5.00." in stopped.text
    assert "unproven" not in stopped.text
    assert (finished.url, 'class="status is-fixed"' in finished.text) == (stopped.url, True)


def test_trials_that_keep_diverging_stop_it_and_going_on_is_not_offered(web, store):
    [run_id] = desk.stock_runs(1, 0).values()
    form = {"system_append": "Guess.", "expect_text": "boxes", "trials": "30", "action": "compare"}

    with Provider(lambda _: call("stock", site="Paris")).listening() as url:
        page = web(base_url=f"{url}/v1").post(f"/runs/{run_id}/replay", data=form)

    assert "could not give a verdict" in page.text
    assert "tick “Borrow”" in page.text
    assert "/go-on" not in page.text

    shutil.rmtree(store.folder / "work")
    assert "no reason is on record" in web().get(page.url.path).text


def test_a_model_with_no_price_is_replayed_whatever_the_limit_says(web):
    run_id, _ = shop.recorded(say("Soon."), model="a-model-of-our-own")

    with Provider(say("Soon.")).listening() as url:
        page = web(base_url=url).post(f"/runs/{run_id}/replay", data={"max_cost": "1", "action": "replay"})

    assert "/diff/" in page.url.path


def test_the_estimate_for_a_large_selection_waits_to_be_asked_for(web, monkeypatch):
    monkeypatch.setattr("runback.app.viewer.actions.Compare.most_runs_as_you_type", 1)
    desk.stock_runs(2, 0)

    assert "40 trials" not in web().get("/compare").text
    assert "40 trials" in web().post("/compare", data={"action": "estimate"}).text
