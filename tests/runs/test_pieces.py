import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runback.runs.pieces import Pieces, PieceWriter
from runback.runs.records import Received, Record
from runback.runs.splitting import split
from runback.tracer.journal import codec

TEXT = st.text(st.characters() | st.sampled_from('"\\]}\t\n\x1e\ud83d'), max_size=12)
MESSAGE = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant"]), "content": TEXT | st.just("same")},
    optional={"cache_control": st.just({"type": "ephemeral"}), "n": st.integers(-(10**30), 10**30)},
)
EDITS = st.lists(
    st.tuples(st.sampled_from(["add", "add", "trim", "change", "retell", "undo", "setting"]), MESSAGE), max_size=12
)


@given(EDITS, st.sampled_from([None, 2]), st.booleans())
def test_any_series_of_requests_comes_back_from_the_journal_equal(edits, indent, messages_first):
    writer, stored, sent, previous = PieceWriter(), {}, [], None
    messages, settings = [], {"model": "m"}
    for kind, message in edits:
        messages = {
            "add": [*messages, message, message],
            "trim": messages[1:],
            "change": [message, *messages[1:]],
            "retell": [*messages[:-3], message, *messages[-2:]],
            "undo": messages[:-1],
            "setting": messages,
        }[kind]
        settings = settings | {"metadata": [message]} if kind == "setting" else settings
        body = {"messages": messages} | settings if messages_first else settings | {"messages": messages}
        text = json.dumps(body, indent=indent)
        previous = split(text.encode(), "messages", previous)
        afresh = split(text.encode(), "messages")
        assert previous.digests == afresh.digests
        assert previous.repeats == afresh.repeats
        layout, _ = writer.layout(previous)
        line = codec.pack(Record(Received(run="r", step=1, api="openai"), writer.take_new()))
        stored |= codec.unpack(line[1:-1]).pieces
        sent.append((layout, json.loads(text)))

    pieces = Pieces(stored)
    assert [list(pieces.body(layout).items()) for layout, _ in sent] == [list(body.items()) for _, body in sent]


@given(st.lists(st.tuples(st.integers(0, 5), st.lists(st.sampled_from(["a", "b", "c", "secret"]), max_size=4))))
def test_a_request_counts_as_masked_for_as_long_as_it_holds_a_masked_message(edits):
    def mask(text, field):
        return b'"hidden"' if text == b'"secret"' else text

    writer, stored, previous, messages = PieceWriter(mask), {}, None, []
    for removed, added in edits:
        messages = messages[: max(len(messages) - removed, 0)] + added
        previous = split(json.dumps({"messages": messages, "model": "m"}).encode(), "messages", previous)
        layout, is_masked = writer.layout(previous)
        stored |= writer.take_new()

        assert is_masked == ("secret" in messages)
        assert Pieces(stored).body(layout)["messages"] == [text.replace("secret", "hidden") for text in messages]


@pytest.mark.parametrize("habit", ["append", "repeat itself", "move the cache mark"])
def test_a_long_run_is_written_once(habit):
    writer, previous, written, messages = PieceWriter(), None, 0, []
    for step in range(200):
        block = {"type": "text", "text": "x" * 1000 + ("" if habit == "repeat itself" else str(step))}
        marked = block | {"cache_control": {"type": "ephemeral"}} if habit == "move the cache mark" else block
        body = json.dumps(
            {"messages": [*messages, {"role": "user", "content": [marked]}], "system": "s" * 2000}
        ).encode()
        previous = split(body, "messages", previous)
        written += len(json.dumps(writer.layout(previous))) + sum(map(len, writer.take_new().values()))
        messages.append({"role": "user", "content": [block]})

    assert written < 1.15 * len(body)
