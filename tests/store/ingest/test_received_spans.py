import json

from runback.runs.records import Spanned, event_text, read_event
from runback.store.importers.traces.otlp import read_export
from runback.store.ingest.received_spans import SpanPacker
from runback.store.validation import check
from runback.tracer.masking.redactor import Redactor


def test_a_span_whose_attribute_is_an_object_with_a_list_is_stored_whole():
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Where is my parcel?"}]}
    attributes = {"openinference.span.kind": "LLM", "input.value": json.dumps(request)}
    listed = [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()]
    exported = {"traceId": "1" * 32, "spanId": "2" * 16, "attributes": listed}
    [span] = read_export({"resourceSpans": [{"scopeSpans": [{"spans": [exported]}]}]})

    record = SpanPacker(Redactor()).pack(span)

    check(record)
    stored = read_event(event_text(record.event))
    assert isinstance(stored, Spanned)
    [message] = stored.large["input.value"]["messages"]
    assert json.loads(record.pieces[message]) == request["messages"][0]
