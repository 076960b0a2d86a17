import asyncio
import gc

import anthropic
import pytest
from opentelemetry import trace
from providers import MODELS, anthropic_events, ask, http_library, say, sdk_client, spell, sse

from runback import tracer

HTTP = http_library("anthropic")

EVENTS = list(anthropic_events(spell("anthropic", say("First words and more."), MODELS["anthropic"])))


class Trickle(HTTP.SyncByteStream, HTTP.AsyncByteStream):
    """Makes each event only when it is asked for."""

    def __init__(self, breaks_after=None):
        self.made, self.breaks_after = 0, breaks_after

    def __iter__(self):
        for event in EVENTS:
            if self.made == self.breaks_after:
                raise HTTP.ReadError("cut off")
            self.made += 1
            yield sse(event).encode()

    async def __aiter__(self):
        for chunk in self:
            yield chunk


def client_for(stream, kind=HTTP.Client):
    def handle(request):
        return HTTP.Response(200, headers={"content-type": "text/event-stream"}, stream=stream)

    return tracer.record(sdk_client("anthropic", kind(transport=HTTP.MockTransport(handle))))


def test_each_event_reaches_the_caller_before_the_next_is_made(store):
    source = Trickle()

    made_when_seen = [source.made for _ in ask(client_for(source), stream=True)]

    assert made_when_seen == list(range(1, len(EVENTS) + 1))
    assert store.load("last").text == "First words and more."


def leave_by_break():
    with ask(client_for(Trickle()), stream=True) as stream:
        for event in stream:
            if event.type == "content_block_delta":
                break


def leave_by_close():
    stream = ask(client_for(Trickle()), stream=True)
    next(stream), next(stream), next(stream)
    stream.close()


def leave_by_dropping():
    stream = ask(client_for(Trickle()), stream=True)
    next(stream), next(stream), next(stream)
    del stream
    gc.collect()


async def leave_by_async_break():
    async with await ask(client_for(Trickle(), HTTP.AsyncClient), stream=True) as stream:
        async for event in stream:
            if event.type == "content_block_delta":
                break


async def leave_by_async_close():
    stream = await ask(client_for(Trickle(), HTTP.AsyncClient), stream=True)
    await anext(stream), await anext(stream), await anext(stream)
    await stream.close()


@pytest.mark.parametrize(
    "leave", [leave_by_break, leave_by_close, leave_by_dropping, leave_by_async_break, leave_by_async_close]
)
def test_a_stream_left_early_ends_one_span_and_keeps_what_was_read(leave, spans, store):
    with tracer.run():
        asyncio.run(leave()) if asyncio.iscoroutinefunction(leave) else leave()

    assert [span.attributes["runback.incomplete"] for span in spans("chat")] == [True]
    assert store.sql("SELECT text, input_tokens, output_tokens, error FROM steps") == [
        {"text": "First", "input_tokens": 100, "output_tokens": None, "error": "the stream was left early"}
    ]


def test_a_stream_that_breaks_raises_as_it_would_and_keeps_its_start(store):
    with pytest.raises((HTTP.ReadError, anthropic.APIConnectionError)), tracer.run():
        list(ask(client_for(Trickle(breaks_after=4)), stream=True))

    run = store.load("last")
    assert (run.failure, run.text) == ("provider_error", "First word")


def test_a_stream_can_be_closed_from_another_task(spans, caplog):
    async def main():
        async with tracer.run("r"):
            stream = await ask(client_for(Trickle(), HTTP.AsyncClient), stream=True)
            await anext(stream)
            await asyncio.create_task(stream.close())
            trace.get_tracer("app").start_span("after").end()

    asyncio.run(main())

    assert spans("after")[0].parent.span_id == spans("invoke_agent")[0].context.span_id
    assert caplog.records == []


def test_a_stream_can_outlive_its_run_even_when_only_failures_are_kept(store):
    tracer.configure(keep="failed")
    with tracer.run():
        stream = ask(client_for(Trickle()), stream=True)
    assert store.load("last").status == "ok"

    list(stream)

    assert store.sql("SELECT output_tokens, has_transcript FROM runs") == [
        {"output_tokens": 10, "has_transcript": False}
    ]
