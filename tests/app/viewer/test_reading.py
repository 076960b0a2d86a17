"""What the pages make of real recordings, and of requests that a browser test does not reach."""

import html
import re

import pytest
import shop
from providers import Provider, ask, say

from runback import analysis, tracer
from runback.runs.display.citations import citations
from runback.store import Label, Selection, import_files

TOKEN = "a-long-enough-token"


def test_every_citation_in_the_real_cohere_recordings_leads_to_its_result_or_names_its_document(corpus, store, web):
    import_files(corpus / "wire/cohere-v2.jsonl")
    client, of_tools, of_documents = web(), 0, 0

    for run in store.load_all():
        steps = [step for step in run.steps if step.reply and step.reply.citations]
        page = client.get(f"/runs/{run.run_id}").text if steps else ""
        for step in steps:
            for raw, cited in zip(step.reply.citations, citations(step), strict=True):
                for source in raw["sources"]:
                    if source["type"] == "tool":
                        [output] = source["tool_output"].values()
                        assert any(output in call.result.text for call in cited.calls)
                        of_tools += 1
                    else:
                        assert f"{source['id']}: {source['document']['text'][:20]}" in html.unescape(page)
                        of_documents += 1
        for listed in re.findall(r'class="said citations">(.*?)</ul>', page, re.DOTALL):
            assert all(f'id="{anchor}"' in page for anchor in re.findall(r'href="#([^"]+)"', listed))

    assert of_tools >= 15
    assert of_documents >= 10


@pytest.mark.parametrize(
    ("sample", "tool"),
    [
        ("claude-code-inline-subagents.jsonl", "Task"),
        ("claude-code-subagent-files", "Agent"),
        ("codex-subagents", "spawn_agent"),
    ],
)
def test_a_coding_agents_sub_agents_sit_at_their_own_calls(sample, tool, corpus, store, web):
    import_files(corpus / "exports" / sample)
    [parent] = [run for run in store.load_all() if not run.parent_id]

    blocks = web().get(f"/runs/{parent.run_id}").text.split('<div class="block"')

    starting = [block for block in blocks if 'class="sub-run"' in block]
    assert [re.search(r"<b>(\w+)</b>", block)[1] for block in starting] == [tool, tool]


@pytest.mark.parametrize("api", ["anthropic", "cohere", "openai", "openai-responses", "gemini", "bedrock"])
@pytest.mark.parametrize("length", [1, 200])
def test_a_search_skips_tool_definitions_and_erasure_does_not(api, length, store):
    def find_order(order_id: str) -> str:
        return "late"

    find_order.__doc__ = "Finds an order, such as ZFA04Y. " * length
    tools = [tracer.tool(find_order), shop.refund]
    unrelated, _ = shop.recorded(say("Hi."), api=api, tools=tools)
    asked, _ = shop.recorded(say("Hi."), api=api, tools=tools, question="Where is ZFA04Y?")

    assert store.select(Selection(containing="zfa04y", as_search=True)) == [asked]
    assert store.select(containing="zfa04y") == [unrelated, asked]


def test_two_values_for_one_tag_are_refused(web):
    page = web().get("/?tag=user%3Da&tag=user%3Db")

    assert page.status_code == 400
    assert "a tag has one value" in page.text


def test_a_long_conversation_is_paged_and_each_turn_links_to_its_place(web):
    client, run_ids = tracer.record(Provider(lambda _: say("Hm.")).client("anthropic")), []
    for number in range(1, 23):
        with tracer.run(conversation="long") as run:
            ask(client, f"Question {number}.")
        run_ids.append(run.id)

    address = html.unescape(re.search(r'href="([^"]*)">Read the whole', web().get(f"/runs/{run_ids[20]}").text)[1])

    assert address == "/conversation?id=long&page=2#turn-21"
    assert re.findall(r'"text">Question (\d+)', web().get(address).text) == ["21", "22"]
    assert web().get("/conversation?id=other").status_code == 404


def test_the_review_pages_never_label_runs_by_themselves(web, store):
    run_id, _ = shop.recorded()
    store.add_labels([Label(run=run_id, name="polite", given_by="model", author="openai:judge", score=0.25)])
    client, before = web(), store.sql("FROM labels")

    assert "No judge has given" in client.post("/review", data={"label": "expectations", "size": "5"}).text
    assert "at least one run" in client.post("/review", data={"label": "polite", "size": "0"}).text
    assert client.post(f"/review/{run_id}", data={"label": "polite", "status": "ok"}).status_code == 404
    assert "polite: 0.25" in client.get(f"/runs/{run_id}").text
    assert store.sql("FROM labels") == before


def test_behind_a_tls_proxy_the_cookie_is_secure_and_other_sites_are_still_refused(web):
    through = {"host": "127.0.0.1:4318", "x-forwarded-host": "runs.test"}

    def sign_in(origin):
        return web(TOKEN).post("/", data={"token": TOKEN}, headers=through | {"origin": origin}, follow_redirects=False)

    assert "Secure" in sign_in("https://runs.test").headers["set-cookie"]
    assert sign_in("https://other.test").status_code == 403


def test_a_parameters_new_description_is_shown_as_text_and_any_other_change_as_a_schema():
    def run_with(**region):
        tools = [{"name": "look", "input_schema": {"type": "object", "properties": {"region": region}}}]
        with tracer.run() as run:
            ask(tracer.record(Provider(say("Hm.")).client("anthropic")), tools=tools)
        return run.id

    bare = run_with(type="string")

    described = analysis.diff(bare, run_with(type="string", description="A code"))
    limited = analysis.diff(bare, run_with(type="string", description="A code", enum=["UTR"]))

    assert described.settings == [("parameter look.region", None, "A code")]
    assert [setting.name for setting in limited.settings] == ["schema of look"]
