import json

import pytest
from spanning import chat, export, span, text

from runback.runs.assemble import from_records
from runback.runs.records import Spanned, event_text, read_event
from runback.store.contents import Contents
from runback.store.importers.traces.otlp import read_export
from runback.store.ingest.received_spans import SpanPacker, runs_of
from runback.store.validation import check
from runback.tracer.journal import codec
from runback.tracer.masking.redactor import Redactor


def test_a_span_whose_attribute_is_an_object_with_a_list_is_stored_whole():
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Where is my parcel?"}]}
    attributes = {"openinference.span.kind": "LLM", "input.value": json.dumps(request)}
    listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    exported = {"traceId": "1" * 32, "spanId": "2" * 16, "attributes": listed}
    [read] = read_export({"resourceSpans": [{"scopeSpans": [{"spans": [exported]}]}]})

    record = SpanPacker(Redactor()).pack(read)

    check(record)
    stored = read_event(event_text(record.event))
    assert isinstance(stored, Spanned)
    [message] = stored.large["input.value"]["messages"]
    assert json.loads(record.pieces[message]) == request["messages"][0]


def packed(steps):
    said = [text("assistant" if n % 2 else "user", f"Message {n}.") for n in range(2 * steps)]
    spans = [span(n + 1, 2 * n, 2 * n + 1, chat(said[: 2 * n + 1], said[2 * n + 1])) for n in range(steps)]
    return list(map(SpanPacker(Redactor()).pack, read_export(export(*spans))))


def test_what_is_kept_of_a_trace_grows_with_its_transcript_and_not_with_the_square():
    short, long = (sum(len(codec.pack(record)) for record in packed(steps)) for steps in (50, 200))

    assert long < 4.2 * short


def flattened(steps, left_out=None):
    def attributes(messages):
        listed = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o"}
        for n in set(range(messages)) - {left_out}:
            listed[f"llm.input_messages.{n}.message.role"] = "assistant" if n % 2 else "user"
            listed[f"llm.input_messages.{n}.message.content"] = f"Message {n}."
        return listed

    spans = [span(n + 1, 2 * n, 2 * n + 1, attributes(2 * n + 1)) for n in range(steps)]
    return list(map(SpanPacker(Redactor()).pack, read_export(export(*spans))))


def test_a_flattened_history_is_kept_in_room_that_follows_the_transcript_too():
    short, long = (sum(len(codec.pack(record)) for record in flattened(steps)) for steps in (30, 120))

    assert long < 4.4 * short


@pytest.mark.parametrize("left_out", [None, 0, 35])
def test_a_flattened_history_comes_back_in_order_even_with_a_gap(left_out):
    [records] = runs_of(Contents().add(flattened(25, left_out))).values()

    said = [message["content"] for message in from_records(records).steps[-1].request["messages"]]
    assert said == [f"Message {n}." for n in range(49) if n != left_out]


def test_a_search_for_digits_does_not_find_the_numbers_of_pieces(store):
    records = packed(20)
    store.add([records])
    [run_id] = store.select()

    for number in {number for record in records[::6] for number in record.pieces}:
        assert store.select(containing=str(number)[:9]) == []
    assert store.select(containing="Message 38") == [run_id]


def test_a_history_whose_start_was_lost_makes_no_step_with_half_of_it(caplog):
    trace = Contents().add(packed(20))
    [start] = [number for number, piece in trace.pieces.items() if b"runback.pieces" in piece]
    del trace.pieces[start]

    [records] = runs_of(trace).values()

    assert [len(step.request["messages"]) for step in from_records(records).steps] == list(range(1, 33, 2))
    assert "could not be read as a model call" in caplog.text


def test_a_secret_that_every_span_repeats_is_masked_in_each():
    key = "sk-ant-api03-" + "x1" * 20
    spans = [span(n, n, n + 1, chat() | {"note": note}) for n, note in enumerate(["none", key, key, "none"], 1)]

    records = map(SpanPacker(Redactor()).pack, read_export(export(*spans)))

    assert [record.event.span["attributes"]["note"] for record in records] == ["none", "[masked]", "[masked]", "none"]
