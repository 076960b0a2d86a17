"""The pages claim no more about a comparison than its trials support."""

import html
import re

import pytest
import shop
from providers import Provider, error, say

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
