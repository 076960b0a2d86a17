"""The viewer in a real browser."""

import json

import logistics
import pytest
from playwright.sync_api import expect
from providers import Provider, Raw, Turn, call, say, spell

from runback import replay, tracer


@pytest.fixture
def page(watched, served):
    """Also fails the test on a request to another address than the page's own.

    It asks for `served` so that it is left first: a request cut off by the server's end is a console error.
    """
    hosts = set()

    def note_host(request):
        hosts.add(request.url.split("/")[2])

    with watched(1024) as opened:
        opened.on("request", note_host)
        yield opened
        opened.remove_listener("request", note_host)
    assert len(hosts - {""}) <= 1


def model(request):
    last = json.dumps(request["messages"][-1])
    if "tool_result" in last:
        return say("It is 3 days." if "3 days" in last else "No idea.")
    return call(
        "warehouse_status", plan="I will look.", region="UTR" if "code" in json.dumps(request["tools"]) else "Utrecht"
    )


def record():
    with pytest.raises(tracer.RunFailed):
        logistics.agent(Provider(model).client("anthropic"), "claude-sonnet-4-6").run(logistics.QUESTION)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_from_the_list_to_a_fix(page, served, store):
    with (provider := Provider(model)).listening() as url:
        page.goto(served("--base-url", url).url)
        expect(page.get_by_text("No runs yet")).to_be_visible()
        record()
        expect(page.get_by_text(logistics.QUESTION)).to_be_visible()  # with no reload
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        expect(page.locator("#step-1 .finding").first).to_contain_text("unknown region")

        page.get_by_label("Correct call 1.1").click()
        page.get_by_label("It should have called").fill(logistics.RIGHT_CALL)
        page.get_by_role("button", name="Save the mark").click()
        expect(page.locator("#step-1")).to_contain_text("marked")

        page.get_by_label("Replay from step 1").click()
        page.get_by_label("Description").fill("region is a code such as UTR")
        page.get_by_label("Result of a call").fill('{"delay": "3 days"}')
        page.get_by_label("Its answer must contain").fill("3 days")
        page.keyboard.press("Enter")
        expect(page.locator("#preview")).to_contain_text("--describe 'warehouse_status=region is a code such as UTR'")
        expect(page.locator("#preview")).to_contain_text("$0.00")
        assert (provider.requests, fits(page)) == ([], True)
        page.get_by_role("button", name="Run the replay").click()

        expect(page.locator("h1")).to_contain_text("passed")
    before, after = page.locator("tr.line").first.locator("td").all_inner_texts()
    assert ('region="Utrecht"' in before, 'region="UTR"' in after, fits(page)) == (True, True, True)
    expect(page.locator(".guessed .said")).to_have_css("border-top-style", "dashed")


def test_markup_in_every_field_shows_as_text(page, served, store, cli, tmp_path):
    def hostile(field):
        return f"""\n"'></textarea></title><img src={field}.png onerror=alert(1)><x-{field}>{{{{7*7}}}}\r\n"""

    def answer(request):
        body = spell("anthropic", say(hostile("answer"), finish="end_turn"), hostile("model"))
        body["content"][0]["citations"] = [{"cited_text": hostile("citation"), "url": "javascript:alert(1)"}]
        return Raw(body)

    schema = {"type": "object", "properties": {hostile("parameter"): {"description": hostile("about")}}}
    tools = [{"name": hostile("tool"), "description": hostile("description"), "input_schema": schema}]
    provider = Provider(Turn(hostile("plan"), [(hostile("tool"), {hostile("key"): hostile("value")})]), answer)
    client, messages = tracer.record(provider.client("anthropic")), [{"role": "user", "content": hostile("user")}]
    request = {"model": hostile("model"), "max_tokens": 9, "system": hostile("system"), "tools": tools}
    with tracer.run(hostile("name"), conversation=hostile("talk"), tags={hostile("k"): hostile("v")}) as run:
        reply = client.messages.create(messages=messages, **request)
        result = {
            "type": "tool_result",
            "tool_use_id": reply.content[1].id,
            "content": hostile("result"),
            "is_error": True,
        }
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
        client.messages.create(messages=messages, **request)
        run.fail(hostile("detail"))
    store.mark(run.id, note=hostile("note"))
    other = Provider(lambda _: say(hostile("other"))).client("anthropic")
    compared = replay.compare(run.id, client=other, system=hostile("edit"), expect_text=hostile("check"), trials=1)
    cli("show", run.id, "--html", tmp_path / "run.html")
    url = served().url
    in_a_run = "system user plan tool key value result answer citation name talk model detail note"
    pages = {
        f"{url}/runs/{run.id}": in_a_run,
        (tmp_path / "run.html").as_uri(): in_a_run,
        f"{url}/runs/{run.id}/diff/{compared.runs[0].example}": "edit other plan",
        f"{url}/comparisons/{compared.id}": "edit",
        f"{url}/comparisons": "edit",
        f"{url}/?tag=%22%3E%3Cx-query%3E": "",
        f"{url}/": "user",
        f"{url}/costs": "model",
        f"{url}/failures": "tool",
        f"{url}/runs/{run.id}/replay": "tool description parameter about system",
    }

    for address, fields in pages.items():
        page.goto(address)
        text, tags = page.locator("body").text_content(), page.evaluate("[...document.all].map(it => it.localName)")
        assert [field for field in fields.split() if f"<x-{field}>" not in text] == [], address
        assert [tag for tag in tags if tag == "img" or "-" in tag] == [], address
        assert (page.locator("a[href^=javascript]").count(), fits(page)) == (0, True), address
        expect(page.locator(".top")).to_have_css("position", "sticky")  # the policy lets the stylesheet in

    page.get_by_label("Until").select_option("step")
    expect(page.locator("#preview")).to_contain_text("--until step")
    assert not {"--describe", "--system", "--model"} & set(page.locator("#preview").text_content().split())


def test_the_prompt_box_follows_the_step_and_untouched_is_no_edit(page, served):
    client, messages = tracer.record(Provider(say("Billing."), say("Paid.")).client("openai")), []
    with tracer.run() as run:
        for prompt in ("\nYou triage.\r\nBe brief.", "You bill."):
            messages.append({"role": "user", "content": "Is it paid?"})
            sent = [{"role": "system", "content": prompt}, *messages]
            reply = client.chat.completions.create(model="gpt-4o", messages=sent)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})

    page.goto(f"{served().url}/runs/{run.id}/replay")
    expect(page.get_by_label("What the model is told")).to_have_value("You bill.")
    page.get_by_label("Live from").select_option("1")
    expect(page.get_by_label("What the model is told")).to_have_value("\nYou triage.\nBe brief.")
    page.get_by_label("Its answer must contain").fill("Paid")

    expect(page.locator("#preview")).to_contain_text("--expect-text Paid")
    expect(page.locator("#preview")).not_to_contain_text("--system")
