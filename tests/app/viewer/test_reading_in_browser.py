"""Finding runs, reading them and signing in, in a real browser."""

import http.client
from http.server import BaseHTTPRequestHandler

import pytest
import shop
from playwright.sync_api import expect
from providers import Provider, Raw, Turn, ask, call, on_loopback, say, spell

from runback import tracer
from runback.runs.records import CallPattern, Expectations
from runback.store import Label

TOKEN = "a-long-enough-token"


def greeted(text="Hello", reply=None, **about):
    with tracer.run(**about) as run:
        ask(tracer.record(Provider(reply or say("Hi.")).client("anthropic")), text)
    return run.id


def chat():
    """Two turns on Cohere, of which the second cites a result of the first."""

    def citing(request):
        answer = spell("cohere", say("Yes, 3 days."), "command-a-03-2025")
        [call_id] = [message["tool_call_id"] for message in request["messages"] if message["role"] == "tool"]
        sources = [{"type": "tool", "id": f"{call_id}:0"}]
        answer["message"]["citations"] = [{"start": 5, "end": 11, "text": "3 days", "sources": sources}]
        return Raw(answer)

    agent = shop.agent(Provider(call("warehouse_status", region="UTR"), say("It is late."), citing), "cohere")
    first = agent.run("Is Utrecht late?", conversation="chat/1")
    return first.run_id, agent.run("By how much?", messages=first.messages, conversation="chat/1").run_id


def sign_in(tab, address):
    tab.goto(address)
    tab.get_by_label("The token").fill(TOKEN)
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("button", name="Sign out")).to_be_visible()


def test_filters_in_force_show_and_names_and_several_tags_can_be_given(tab, viewer):
    greeted("Both", name="support", tags={"user": "u1", "plan": "pro"})
    greeted("One", name="sales", tags={"user": "u1"})
    rows, chips = tab.locator(".whole-row"), tab.get_by_label("Filters in force")

    tab.goto(f"{viewer().url}/?before=2999-01-01")
    tab.get_by_label("Name").focus()
    expect(tab.locator("#offered-names option[value=support], #offered-tags option[value='plan=pro']")).to_have_count(2)
    for tag in ("user=u1", "plan=pro"):
        tab.get_by_label("Add a tag").fill(tag)
        tab.keyboard.press("Enter")
        expect(chips).to_contain_text(tag)
    expect(rows).to_contain_text(["Both"])
    expect(rows).to_have_count(1)
    assert "tag=user%3Du1&tag=plan%3Dpro" in tab.get_by_text("Compare an edit").get_attribute("href")

    tab.get_by_label("Remove the filter: Tag: plan=pro").click()
    expect(rows).to_have_count(2)
    tab.get_by_role("link", name="Costs").click()
    expect(tab.locator("h1")).to_have_text("Costs")
    expect(chips.locator("li")).to_contain_text(["Before 2999-01-01", "Tag: user=u1"])


def test_a_new_run_shows_behind_a_page_of_failures(tab, viewer):
    for _ in range(50):
        with tracer.run("broken") as run:
            run.fail("no")
    tab.goto(viewer().url)

    greeted("Just arrived")

    expect(tab.get_by_text("Just arrived")).to_be_in_viewport()


def test_search_says_where_it_matched_and_leaves_out_tool_definitions(tab, viewer):
    @tracer.tool
    def find_order(order_id: str) -> str:
        """Finds an order, such as ZFA04Y."""
        return "line\n" * 200 + "Order zfa04y is late."

    unrelated, _ = shop.recorded(say("Hi."), tools=[find_order])
    shop.recorded(call("find_order", order_id="1"), say("Late."), tools=[find_order])
    url, hits = viewer().url, tab.locator(".hit")

    tab.goto(f"{url}/?q={unrelated}")
    expect(hits).to_have_text([f"Found in its id: {unrelated}"])
    tab.goto(f"{url}/?q=ZFA04Y")
    expect(hits).to_have_count(1)
    expect(hits).to_contain_text("step 1, the result of find_order")
    tab.get_by_role("link", name="Search tool definitions too").click()
    expect(hits).to_contain_text(["the result of find_order", "the definition of find_order"])

    tab.locator(".whole-row").last.click()
    expect(tab.get_by_text("Finds an order, such as ZFA04Y.")).to_be_in_viewport()
    tab.go_back()
    tab.locator(".whole-row").first.click()
    expect(tab.locator(":target .fold")).to_have_attribute("open", "")
    found = tab.evaluate("[...CSS.highlights.get('found')].map(it => [`${it}`, it.getBoundingClientRect().top])")
    assert found[0][0] == "zfa04y"
    assert 0 < found[0][1] < 768


def test_a_conversation_reads_as_one_thread_with_citations_across_turns(tab, viewer):
    chat()

    tab.goto(viewer().url)
    expect(tab.locator(".whole-row")).to_contain_text(["By how much?", "Is Utrecht late?"])
    tab.get_by_text("By how much?").click()
    expect(tab.get_by_text("Is Utrecht late?")).to_be_hidden()
    tab.get_by_role("link", name="warehouse_status in an earlier turn").click()
    expect(tab.locator(":target .result")).to_be_in_viewport()

    tab.get_by_role("link", name="Read the whole conversation").click()
    expect(tab.locator("#thread .user .said")).to_have_text(["Is Utrecht late?", "By how much?"])
    expect(tab.locator("#thread .system")).to_have_count(1)
    tab.get_by_role("link", name="warehouse_status in an earlier turn").click()
    expect(tab.locator("#turn-1 :target .result")).to_contain_text("delay_days")


def test_a_sub_run_sits_at_the_call_that_started_it(tab, viewer):
    @tracer.tool
    def research(topic: str) -> str:
        """Asks another agent."""
        return greeted(f"Look into {topic}", name="helper")

    both = Turn("", [("warehouse_status", {"region": "UTR"}), ("research", {"topic": "the strike"})])
    turns = (both, call("research", topic="the weather"), say("Done."))
    run_id, _ = shop.recorded(*turns, tools=[shop.warehouse_status, research])

    tab.goto(f"{viewer().url}/runs/{run_id}")

    expect(tab.locator(".sub-run")).to_have_count(2)
    expect(tab.locator("[id='call-1.2'] .sub-run")).to_contain_text("Look into the strike")
    tab.locator("[id='call-2.1'] .sub-run a").click()
    tab.get_by_role("link", name=run_id).click()
    expect(tab.locator(":target")).to_contain_text("Look into the weather")


def test_a_click_on_a_finding_lands_on_it_and_its_result_and_the_rest_keeps_its_place(tab, viewer):
    @tracer.tool
    def read_log(day: int) -> str:
        """Reads a log."""
        return "\n".join(f"entry {number} of the log" for number in range(4000 if day == 9 else 3))

    usage = {"input_tokens": 30000, "output_tokens": 5}
    run_id, _ = shop.recorded(
        *(call("read_log", day=day) for day in range(1, 10)),
        Raw(spell("anthropic", say("Done."), "claude-sonnet-4-6") | {"usage": usage}),
        tools=[read_log],
        max_steps=10,
    )
    result = tab.locator("[id='call-9.1'] .result")

    tab.goto(f"{viewer().url}/runs/{run_id}")
    tab.get_by_role("link", name="Step 10: token jump").click()
    expect(tab.locator(".finding:target")).to_be_in_viewport(ratio=1)
    expect(result).to_be_in_viewport(ratio=1)

    result.locator("summary").click()
    expect(result).not_to_contain_text("entry 3999 ")
    tab.get_by_text("Show the rest").scroll_into_view_if_needed()
    place = tab.evaluate("scrollY")
    tab.get_by_text("Show the rest").click()
    expect(result).to_contain_text("entry 3999 ")
    assert tab.evaluate("scrollY") == place
    assert result.locator(".text").text_content() == read_log(9)


def test_pages_fit_a_phone(tab, viewer, store):
    _, later = chat()
    long = "x" * 300
    run_id, _ = shop.recorded(call("get_customer", order_id=long * 2), say(long), name=long, tags={long: long})
    store.mark(run_id, "failed", checks=Expectations([CallPattern("refund", {"order_id": long})]))
    store.add_labels([Label(run=later, name=long, given_by="model", author="openai:judge", passed=False)])
    url = viewer(TOKEN).url
    tab.refusals.append("401")
    tab.set_viewport_size({"width": 340, "height": 700})
    sign_in(tab, url)
    tab.goto(f"{url}/review")
    tab.get_by_role("button", name="Draw the sample").click()
    expect(tab.locator("h1")).to_have_text("Run 1 of 1")

    paths = ["/", f"/?q={long}&name={long}", f"/runs/{run_id}", f"/runs/{later}", "/conversation?id=chat/1", "/costs"]
    for path in [tab.url.removeprefix(url), *paths, "/review"]:
        tab.goto(url + path)
        tab.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        assert tab.evaluate("document.documentElement.scrollWidth") <= 340, path


def test_two_viewers_on_one_host_are_signed_in_and_out_apart(tab, viewer):
    one, other = viewer(TOKEN), viewer(TOKEN)
    tab.refusals.append("401")

    sign_in(tab, one.url)
    sign_in(tab, other.url)
    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_text("This store needs its token")).to_be_visible()

    assert tab.goto(one.url).status == 200
    assert tab.goto(other.url).status == 401


def test_an_open_page_says_when_its_server_is_gone(tab, viewer):
    server, notice = viewer(), tab.get_by_text("The server does not answer")
    tab.refusals.append("net::ERR_CONNECTION")
    tab.goto(f"{server.url}/runs/{greeted()}")

    server.stop()
    expect(notice).to_be_in_viewport()
    server.start()
    expect(notice).to_be_hidden()


@pytest.mark.parametrize("passes_host", [True, False])
def test_signing_in_and_marking_behind_a_reverse_proxy(passes_host, tab, viewer, store):
    run_id, server = greeted(), viewer(TOKEN)

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            headers = {name: value for name, value in self.headers.items() if passes_host or name.lower() != "host"}
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            upstream = http.client.HTTPConnection("127.0.0.1", server.port)
            upstream.request(self.command, self.path, body, headers)
            answer = upstream.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())
            upstream.close()

        do_GET = do_POST = forward

    tab.refusals.append("401")
    with on_loopback(Proxy) as url:
        sign_in(tab, f"{url}/runs/{run_id}")
        tab.get_by_label("Mark step 1").click()
        tab.get_by_role("button", name="Save the mark").click()
        expect(tab.locator("#step-1")).to_contain_text("marked")
        assert tab.url == f"{url}/runs/{run_id}#step-1"
        tab.get_by_role("button", name="Sign out").click()
        expect(tab.get_by_text("This store needs its token")).to_be_visible()
        tab.goto("about:blank")
    assert store.load(run_id).status == "failed"
