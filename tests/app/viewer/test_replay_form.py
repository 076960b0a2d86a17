"""The replay form holds what was recorded, and sends only what was edited."""

import html
import json
import re

import pytest
import shop
from providers import APIS, Provider, ask, say
from starlette.testclient import TestClient

from runback import tracer
from runback.app.server import create_app

PROMPT = "\nBe brief.\r\nName the <depot> & the delay.\n"


def box(page, name="system"):
    """A text area's value as a browser submits it: without its first line end, and with CRLF."""
    text = re.search(rf'<textarea name="{name}"[^>]*>\n(.*?)</textarea>', page.text, re.DOTALL)[1]
    return re.sub(r"\r\n|\r|\n", "\r\n", html.unescape(text))


def handed_off():
    """Two steps, each with an agent of its own."""
    client, messages = tracer.record(Provider(say("Billing."), say("Paid.")).client("anthropic")), []
    with tracer.run() as run:
        for prompt in ("You triage.", "You bill."):
            messages.append({"role": "user", "content": "Is it paid?"})
            messages.append({"role": "assistant", "content": ask(client, messages=messages, system=prompt).content})
    return run.id


@pytest.mark.parametrize("api", APIS)
def test_the_box_holds_the_recorded_prompt_and_untouched_is_no_edit(api, web):
    run_id, _ = shop.recorded(api=api, system=PROMPT)
    client = web()

    held = box(client.get(f"/runs/{run_id}/replay"))

    assert held == "\r\nBe brief.\r\nName the <depot> & the delay.\r\n"
    assert "--system" not in client.post(f"/runs/{run_id}/preview", data={"system": held}).text
    assert "--system" in client.post(f"/runs/{run_id}/preview", data={"system": held + "Be kind."}).text


def test_a_line_added_to_the_box_keeps_the_rest_of_the_prompt(web):
    run_id, _ = shop.recorded(api="openai", system="Be brief.")
    provider = Provider(say("Soon."))

    with provider.listening() as url:
        client = web(base_url=f"{url}/v1")
        typed = box(client.get(f"/runs/{run_id}/replay")) + "\r\nBe kind."
        client.post(f"/runs/{run_id}/replay", data={"system": typed, "action": "replay"})

    assert provider.requests[0]["messages"][0] == {"role": "system", "content": "Be brief.\nBe kind."}


def test_the_box_follows_the_step_that_the_replay_starts_from(web):
    run_id, client = handed_off(), web()
    moved = {"shown_step": "2", "from_step": "1", "system": "You bill.", "action": "preview"}

    page = client.post(f"/runs/{run_id}/replay", data=moved)

    assert box(client.get(f"/runs/{run_id}/replay?from_step=2")) == "You bill."
    assert box(page) == "You triage."
    assert "--system" not in page.text


def test_one_agents_edited_prompt_is_never_sent_for_another(web):
    run_id, provider = handed_off(), Provider(lambda _: say("Paid."))
    moved = {"shown_step": "2", "from_step": "1", "system": "You bill. Be kind.", "action": "replay"}

    with provider.listening() as url:
        page = web(base_url=url).post(f"/runs/{run_id}/replay", data=moved)

    assert provider.requests == []
    assert "Choose step 2 again" in page.text
    assert box(page) == "You bill. Be kind."


def test_an_edit_is_kept_when_the_start_moves_within_one_agent(web):
    run_id, _ = shop.recorded()
    provider = Provider(say("Soon."))
    moved = {"shown_step": "1", "from_step": "3", "system": "Be kind.", "action": "replay"}

    with provider.listening() as url:
        web(base_url=url).post(f"/runs/{run_id}/replay", data=moved)

    assert provider.requests[0]["system"] == "Be kind."
    assert "delay_days" in json.dumps(provider.requests[0]["messages"])


def test_changing_the_models_name_keeps_a_run_off_the_vendors_server(web, monkeypatch):
    run_id, _ = shop.recorded(api="openai")
    vendor = Provider(lambda _: say("Soon."))
    with vendor.listening() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        client = web()
        held = re.search(r'name="model" class="code" value="([^"]*)"', client.get(f"/runs/{run_id}/replay").text)[1]
        page = client.post(f"/runs/{run_id}/replay", data={"model": f"{held}-mini", "action": "replay"})

    assert vendor.requests == []
    assert "was recorded against" in page.text


def test_the_servers_own_endpoint_gets_only_the_key_that_is_named_for_it(store, monkeypatch):
    monkeypatch.setattr("runback.app.viewer.background.SECONDS_FOR_QUICK_WORK", 60)
    run_id, _ = shop.recorded(api="openai")
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-vendor")
    monkeypatch.setenv("GATEWAY_KEY", "for-the-gateway")
    provider = Provider(say("Soon."))

    with provider.listening() as url:
        client = TestClient(create_app(store, base_url=f"{url}/v1", key_env="GATEWAY_KEY"), "http://localhost")
        page = client.post(f"/runs/{run_id}/replay", data={"action": "replay"})

    assert {name.lower(): value for name, value in provider.headers[0].items()}[
        "authorization"
    ] == "Bearer for-the-gateway"
    assert "--key-env GATEWAY_KEY" in page.text
    assert "for-the-gateway" not in page.text
