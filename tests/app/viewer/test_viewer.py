import html
import json
import re
import shlex

import logistics
import pytest
from providers import Provider, Raw, ask, call, say, spell

from runback import analysis, tracer
from runback.store import import_files

TOKEN, SEND_TOKEN = "a-long-enough-token", "another-long-token"


def failed_run(api="anthropic", model="claude-sonnet-4-6", *script):
    provider = Provider(*script or (call("warehouse_status", plan="I will look.", region="Utrecht"), say("No idea.")))
    with pytest.raises(tracer.RunFailed) as failed:
        logistics.agent(provider.client(api), model, api).run(logistics.QUESTION)
    return failed.value.result.run_id


def listed(page):
    return re.findall(r'id="run-(\w+)"', page.text)


def test_the_list_puts_failures_first_and_filters_and_pages(web):
    client, recorded = web(), tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))
    assert "No runs yet" in client.get("/").text
    failed, passed = failed_run(), []
    for number in range(51):
        with tracer.run("greeting", tags={"n": str(number)}) as run:
            ask(recorded, f"Hello {number}!")
        passed.insert(0, run.id)

    assert listed(client.get("/")) + listed(client.get("/?page=2")) == [failed, *passed]
    assert "51–52 of 52 runs, 1 failed" in client.get("/?page=2").text
    assert listed(client.get("/?order=newest&page=2")) == [passed[-1], failed]
    for query, wanted in {"status=failed": [failed], "q=hello+50!": passed[:1], "tag=n%3D49": passed[1:2]}.items():
        assert listed(client.get(f"/?{query}")) == wanted
    assert "No run matches" in client.get("/?name=other&page=9").text


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/?since=soon", 400, "is not a time"),
        ("/?page=-1", 400, "whole number"),
        ("/costs?limit=x", 400, "whole number"),
        ("/runs/nothing", 404, "There is no run"),
        ("/runs/last/replay?from_step=9", 400, "has no step 9"),
        ("/static/../routes.py", 404, "no such page"),
    ],
)
def test_bad_input_gets_a_page_that_names_the_cause(path, status, said, web):
    failed_run()

    page = web().get(path)

    assert (page.status_code, said in page.text) == (status, True)


def test_citations_link_to_their_calls(web):
    def cited(request):
        answer = spell("cohere", say("It is late."), "command-a-03-2025")
        sources = [{"type": "tool", "id": request["messages"][-1]["tool_call_id"] + ":0"}]
        answer["message"]["citations"] = [{"start": 6, "end": 10, "text": "late", "sources": sources}]
        return Raw(answer)

    run_id = failed_run("cohere", "command-a-03-2025", call("warehouse_status", region="RTM"), cited)

    page = web().get(f"/runs/{run_id}").text
    assert (re.search(r'<q>late</q>\s*<a href="#call-1.1"', page) is not None, 'id="call-1.1"' in page) == (True, True)


def test_a_mark_from_the_page_is_stored(web, store):
    run_id = failed_run()

    page = web().post(f"/runs/{run_id}/mark", data={"step": "1", "note": "code", "expect_call": logistics.RIGHT_CALL})

    run = store.load(run_id)
    assert (run.marked_step, run.note, run.checks.expect_calls[0].arguments) == (1, "code", {"region": "UTR"})
    assert "step card marked" in page.text


def test_a_bad_mark_keeps_what_was_typed(web):
    page = web().post(f"/runs/{failed_run()}/mark", data={"note": "Hard work", "expect_call": "tool={"})

    assert (page.status_code, "is not a call" in page.text, "Hard work<" in page.text) == (400, True, True)


def test_the_form_starts_at_the_turn_that_went_wrong(web):
    client, messages = tracer.record(Provider(say("Hello."), say("No idea.")).client("anthropic")), []
    with tracer.run() as run:
        for said in ("Hi.", "Where is it?"):
            messages.append({"role": "user", "content": said})
            messages.append({"role": "assistant", "content": ask(client, messages=messages).content})

    assert "--from-step 2" in web().get(f"/runs/{run.id}/replay").text


def test_a_plan_without_a_call_stops_no_finding(corpus, store):
    run_ids = import_files(corpus / "wire/cohere-v2.jsonl").added

    assert set(analysis.findings().run_id) == set(run_ids)


def test_the_command_on_the_page_sends_what_the_page_sent(web, cli):
    run_id, provider = failed_run(), Provider(lambda _: say("Hm."))
    form = {
        "describe:warehouse_status": '@home\r\nIt\'s "new" $(x)',
        "describe:warehouse_status.region": "A code",
        "fixture:warehouse_status": "os:system",
        "system": "",
        "model": "anthropic:claude-haiku-4-5",
        "action": "replay",
    }
    with provider.listening() as url:
        page = web(base_url=url).post(f"/runs/{run_id}/replay", data=form)
        command = html.unescape(re.search(r"<pre>(.*?)</pre>", page.text, re.DOTALL)[1])
        cli(*shlex.split(command.replace("\\\n", ""))[1:])

    from_page, from_command = provider.requests
    assert from_page == from_command
    assert (from_page["tools"][0]["description"], from_page.get("system")) == ('@home\nIt\'s "new" $(x)', None)


def test_no_form_can_name_a_tool_to_run_code_or_an_address(web, store):
    run_id, provider, other = failed_run(), Provider(call("warehouse_status", region="UTR")), Provider()
    with provider.listening() as url, other.listening() as elsewhere:
        wishes = {"live": "warehouse_status", "impl": f"{logistics.__name__}:TOOLS", "base_url": elsewhere}
        web(base_url=url).post(f"/runs/{run_id}/replay", data=wishes | {"action": "replay"})

    assert (store.sql("SELECT outcome FROM runs WHERE origin = 'replay'"), other.requests) == (
        [{"outcome": "diverged"}],
        [],
    )


def test_a_verdict_from_the_page(web):
    def model(request):
        return call("warehouse_status", region="UTR" if "code" in json.dumps(request["tools"]) else "Utrecht")

    run_id = failed_run()
    form = {"describe:warehouse_status": "A code", "expect_call": logistics.RIGHT_CALL, "until": "step", "trials": "5"}
    with Provider(model).listening() as url:
        page = web(base_url=url).post(f"/runs/{run_id}/replay", data=form | {"action": "compare"})

    assert ("is-better" in page.text, "1 run fixed" in page.text) == (True, True)
    assert page.url.path in web().get("/comparisons").text


def test_a_bad_edit_keeps_what_was_typed(web):
    form = {"describe:warehouse_status": "Hard work", "expect_call": "warehouse_stats", "action": "replay"}

    page = web().post(f"/runs/{failed_run()}/replay", data=form)

    assert (page.status_code, "Did you mean warehouse_status?" in page.text, "Hard work<" in page.text) == (
        400,
        True,
        True,
    )


def test_every_kind_of_run_has_its_pages(web, store, corpus, tmp_path):
    with tracer.run("no call"):
        pass
    store.prune(failed_run())
    for path in corpus.glob("wire/*.jsonl"):
        (tmp_path / path.name).write_text("".join(path.read_text().splitlines(keepends=True)[::25]))
    import_files([*tmp_path.glob("*.jsonl"), *corpus.glob("otlp/o*y.json")])
    client = web()

    for run in store.load_all():
        assert client.get(f"/runs/{run.run_id}").status_code == 200
        assert client.get(f"/runs/{run.run_id}/replay").status_code == (200 if run.steps else 400)
    assert [client.get(path).status_code for path in ("/costs", "/failures", "/comparisons")] == [200] * 3


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {"host": "127.0.0.1:4318"}, 200),
        ("GET", {"host": "[::1]:4318"}, 200),
        ("GET", {"host": "rebound.test:4318"}, 403),
        ("GET", {"host": "localhost.rebound.test"}, 403),
        ("GET", {"origin": "http://other.test"}, 403),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"}, 403),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ("POST", {"origin": "http://localhost:4318", "sec-fetch-site": "same-origin"}, 200),
        ("POST", {"origin": "http://localhost:3000"}, 403),
        ("POST", {"origin": "null"}, 403),
        ("POST", {"sec-fetch-site": "same-site", "sec-fetch-dest": "document"}, 403),
    ],
)
def test_other_sites_are_refused(method, headers, status, web):
    page = web().request(method, f"/runs/{failed_run()}/replay", headers=headers)

    assert (page.status_code, "default-src 'none'" in page.headers["content-security-policy"]) == (status, True)


def test_a_token_guards_everything_and_a_send_token_reads_nothing(web):
    client, path = web(TOKEN, SEND_TOKEN), f"/runs/{failed_run()}?whole="

    def statuses(token):
        headers = {"authorization": f"Bearer {token}", "host": "team.test"}
        return client.get(path, headers=headers).status_code, client.post(
            "/v1/traces", json={}, headers=headers
        ).status_code

    assert [statuses(token) for token in ("", "wrong", SEND_TOKEN, TOKEN)] == [(401, 401)] * 2 + [
        (401, 200),
        (200, 200),
    ]
    assert client.post(path, data={"token": SEND_TOKEN}).status_code == 401
    signed_in = client.post(path, data={"token": TOKEN})
    assert ("I will look." in signed_in.text, TOKEN in str(client.cookies)) == (True, False)


def test_serve_refuses_an_open_address_without_a_token_and_a_taken_port(cli, served):
    assert "needs a token" in cli("serve", "--host", "0.0.0.0", status=2).stderr
    assert "16 characters" in cli("serve", "--token", "short", status=2).stderr
    assert "Choose another --port" in cli("serve", "--port", served().url.rpartition(":")[2], status=2).stderr
