"""Gemini's and Converse's streams assemble to the unstreamed reply, however they are cut."""

import json
import random
from itertools import pairwise

import pytest

from runback.wire.dialects import DIALECTS, whole_body
from runback.wire.dialects.streams import aws_frames

GEMINI, BEDROCK = DIALECTS["gemini"], DIALECTS["bedrock"]
SEEDS = range(200)
WORDS = ["Leeds", "York", " ", "{", "}", '"', "\n", "é", "🚚", "data: ", "\u2028"]


def text(chance):
    return "".join(chance.choices(WORDS, k=chance.randint(1, 8)))


def arguments(chance):
    nested = {"depot": {"near": text(chance), "open": False}, "stops": [text(chance), {"km": 1.5}], "via": None}
    return chance.choice([{}, {"depot": text(chance)}, nested])


def cut(chance, whole):
    """At any UTF-16 unit, so an emoji can be halved."""
    units = whole.encode("utf-16-le")
    places = range(2, len(units), 2)
    ends = [0, *sorted(chance.sample(places, chance.randint(0, len(places)))), len(units)]
    return [units[start:end].decode("utf-16-le", "surrogatepass") for start, end in pairwise(ends)]


def sse(events, line_end="\r\n"):
    return "".join(f"data: {json.dumps(event)}{line_end * 2}" for event in events)


# Gemini


def gemini_parts(chance):
    parts = [{"text": text(chance), "thought": True}] * chance.randint(0, 1)
    parts += [{"text": text(chance)}, {"executableCode": {"code": "1"}}] * chance.randint(0, 1)
    parts.append({"text": text(chance), **chance.choice([{}, {"thoughtSignature": "c2ln"}])})
    calls = [{"functionCall": {"name": "find", "args": arguments(chance)}} for _ in range(chance.randint(0, 3))]
    return parts + [call | {"thoughtSignature": "Y2FsbA"} for call in calls[:1]] + calls[1:]


def partial_args(chance, value, path="$"):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from partial_args(chance, item, chance.choice([f"{path}.{key}", f"{path}['{key}']"]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from partial_args(chance, item, f"{path}[{index}]")
    elif isinstance(value, str):
        yield from ({"jsonPath": path, "stringValue": fragment} for fragment in cut(chance, value))
    elif value is None:
        yield {"jsonPath": path, "nullValue": "NULL_VALUE"}
    else:
        yield {"jsonPath": path, "boolValue" if isinstance(value, bool) else "numberValue": value}


def gemini_fragments(chance, part):
    if "text" in part:
        kind = {"thought": True} if part.get("thought") else {}
        fragments = [{"text": fragment, **kind} for fragment in (*cut(chance, part["text"]), "")]
        if "thoughtSignature" in part:  # Gemini 2.5 signs the first fragment, and 3 an empty last one
            fragments[chance.choice([0, -1])]["thoughtSignature"] = part["thoughtSignature"]
        return fragments
    call = part.get("functionCall")
    if not (call and call["args"]) or chance.random() < 0.5:
        return [part]
    values = ({"partialArgs": [value], "willContinue": True} for value in partial_args(chance, call["args"]))
    opening = part | {"functionCall": {"name": call["name"], "willContinue": True}}
    return [opening, *({"functionCall": fragment} for fragment in (*values, {}))]


def gemini_events(chance, parts):
    fragments = [fragment for part in parts for fragment in gemini_fragments(chance, part)]
    events = []
    while fragments:
        size = chance.randint(1, 3)
        candidate = {"content": {"role": "model", "parts": fragments[:size]}}
        if "executableCode" in fragments[:size][-1]:
            candidate["finishReason"] = "STOP"  # of one round with a built-in tool
        events.append({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 5}})
        del fragments[:size]
    counts = {"promptTokenCount": 9, "candidatesTokenCount": 4, "thoughtsTokenCount": 3}
    return [*events, {"candidates": [{"finishReason": "STOP"}], "usageMetadata": counts}]


def test_a_gemini_stream_gives_the_parts_that_an_unstreamed_reply_has():
    for seed in SEEDS:
        chance = random.Random(seed)
        parts = gemini_parts(chance)
        events = gemini_events(chance, parts)

        for response in (sse(events, chance.choice(["\n", "\r\n"])), events):
            reply = GEMINI.read_reply(whole_body(GEMINI, response))

            assert reply.echo == [{"role": "model", "parts": parts}], seed
            assert reply.stop == ("calls" if "functionCall" in parts[-1] else "answer"), seed
            assert (reply.usage.input, reply.usage.output) == (9, 7), seed


def test_a_gemini_stream_without_its_last_event_was_left_even_after_a_round_that_stopped():
    for seed in SEEDS:
        chance = random.Random(seed)
        events = gemini_events(chance, gemini_parts(chance))

        reply = GEMINI.read_reply(whole_body(GEMINI, sse(events[:-1])))

        assert reply.stop == "left", seed
        assert reply.usage.output is None, seed


def test_an_error_in_the_middle_of_a_gemini_stream_is_the_providers():
    events = [{"candidates": [{"content": {"parts": [{"text": "It"}]}}]}, {"error": {"message": "Overloaded."}}]

    reply = GEMINI.read_reply(whole_body(GEMINI, sse(events)))

    assert (reply.stop, reply.detail, reply.message.text) == ("provider_error", "Overloaded.", "It")


# Converse


def converse_blocks(chance):
    thought = {"reasoningText": {"text": text(chance), "signature": "c2ln"}}
    cited = {"content": [{"text": text(chance)}], "citations": [{"title": "Rates"}]}
    choices = [
        {"reasoningContent": thought},
        {"reasoningContent": {"redactedContent": "aGlk"}},
        {"citationsContent": cited},
        *({"text": text(chance)} for _ in range(2)),
        *({"toolUse": {"toolUseId": f"t{n}", "name": "find", "input": arguments(chance)}} for n in range(3)),
    ]
    return chance.sample(choices, chance.randint(1, 6))


def converse_deltas(chance, block):
    match block:
        case {"text": whole}:
            return [{"text": fragment} for fragment in cut(chance, whole)]
        case {"citationsContent": {"content": [said], "citations": [citation]}}:
            return [*converse_deltas(chance, said), {"citation": citation}]
        case {"reasoningContent": {"reasoningText": thought}}:
            deltas = [*converse_deltas(chance, {"text": thought["text"]}), {"signature": thought["signature"]}]
            return [{"reasoningContent": delta} for delta in deltas]
        case {"toolUse": {"input": given}}:
            written = json.dumps(given, ensure_ascii=False) if given else chance.choice(["", "{}"])
            return [{"toolUse": {"input": fragment}} for fragment in cut(chance, written)]
    return [block]


def converse_events(chance, blocks):
    yield {"messageStart": {"role": "assistant", "p": "abc"}}
    for index, block in enumerate(blocks, chance.randint(0, 1)):
        place = {"contentBlockIndex": index, "p": "abcd"}
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            yield {"contentBlockStart": place | {"start": start}}
        yield from ({"contentBlockDelta": place | {"delta": delta}} for delta in converse_deltas(chance, block))
        yield {"contentBlockStop": place}
    yield {"messageStop": {"stopReason": "end_turn", "p": "ab"}}
    yield {"metadata": {"usage": {"inputTokens": 9, "outputTokens": 7}, "p": "a"}}


def from_frames(frames):
    return whole_body(BEDROCK, BEDROCK.readable_response(frames, aws_frames.CONTENT_TYPE))


def test_converse_frames_give_the_unstreamed_reply():
    for seed in SEEDS:
        chance = random.Random(seed)
        blocks = converse_blocks(chance)

        body = from_frames(aws_frames.framed(sse(converse_events(chance, blocks))))

        assert body == {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": "end_turn",
            "usage": {"inputTokens": 9, "outputTokens": 7},
        }, seed


def test_frames_that_are_cut_off_or_damaged_are_a_stream_that_was_left():
    for seed in SEEDS:
        chance = random.Random(seed)
        events = list(converse_events(chance, converse_blocks(chance)))
        frames = aws_frames.framed(sse(events))
        place = chance.randrange(len(aws_frames.framed(sse(events[:1]))), len(aws_frames.framed(sse(events[:-1]))))
        damaged = frames[:place] + bytes([frames[place] ^ 1]) + frames[place + 1 :]

        for broken in (frames[:place], damaged):
            assert BEDROCK.read_reply(from_frames(broken)).stop == "left", seed


def test_botocore_reads_the_frames_that_are_written():
    buffer = pytest.importorskip("botocore.eventstream").EventStreamBuffer()
    events = [{"messageStart": {"role": "assistant"}}, {"throttlingException": {"message": "Slow down."}}]
    frames = aws_frames.framed(sse(events))

    buffer.add_data(frames)
    start, failure = buffer
    reply = BEDROCK.read_reply(from_frames(frames))

    assert start.headers[":event-type"] == "messageStart"
    assert failure.headers[":exception-type"] == "throttlingException"
    assert json.loads(failure.payload) == {"message": "Slow down."}
    assert (reply.stop, reply.detail) == ("provider_error", "Slow down.")
