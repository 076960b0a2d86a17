"""A stream assembles to the same reply however its server numbers and cuts the fragments."""

import json
import random
from itertools import count, pairwise

import pytest
from providers import Provider, Raw, sse

from runback import tracer
from runback.wire.dialects import DIALECTS, whole_body

SEEDS = range(300)
WORDS = ["Leeds", "York", " ", "{", "}", "{}", '"', "\n", "é", "🚚", "data: ", "\u2028"]
NUMBERINGS = {
    "counted": lambda position: position,
    "from one": lambda position: position + 1,
    "all zero": lambda position: 0,
    "absent": lambda position: None,
}


def text(chance):
    return "".join(chance.choices(WORDS, k=chance.randint(1, 8)))


def some_calls(chance):
    """As (id, name, arguments). The same tool is often called twice, at times with the same arguments."""
    choices = [{"depot": "Leeds"}, {"depot": text(chance)}, {"depot": {"near": {}}, "n": [{}, {}]}]
    return [
        (f"call_{n}", chance.choice(["stock", "route"]), json.dumps(chance.choice(choices), ensure_ascii=False))
        for n in range(chance.randint(0, 3))
    ]


def cut(chance, whole):
    """At any UTF-16 unit, as a server written in JavaScript may, so an emoji can be halved."""
    units = whole.encode("utf-16-le")
    places = range(2, len(units), 2)
    ends = [0, *sorted(chance.sample(places, chance.randint(0, len(places)))), len(units)]
    return [units[start:end].decode("utf-16-le", "surrogatepass") for start, end in pairwise(ends)]


def present(**fields):
    return {key: value for key, value in fields.items() if value is not None}


def interleaved(chance, sequences):
    waiting = [list(sequence) for sequence in sequences]
    yield from (sequence.pop(0) for sequence in waiting)
    while waiting := [sequence for sequence in waiting if sequence]:
        yield chance.choice(waiting).pop(0)


def in_turn(sequences):
    return [event for sequence in sequences for event in sequence]


def assembled(chance, api, events, ending=""):
    line_end = chance.choice(["\n", "\r\n"])
    form = chance.choice(["data: {}\n\n", "data:{}\n\n", "data: {}\n", ": ping\n\nevent: x\ndata: {}\n\n"])
    stream = chance.choice(["", "\ufeff"]) + "".join(form.format(json.dumps(event)) for event in events) + ending
    return whole_body(DIALECTS[api], stream.replace("\n", line_end))


def chat_chunks(deltas, finish="tool_calls"):
    choices = [{"index": 0, "delta": delta} for delta in deltas] + [{"index": 0, "delta": {}, "finish_reason": finish}]
    return [{"id": "c", "model": "m", "choices": [choice]} for choice in choices]


def function_call(call_id, name, arguments):
    return present(id=call_id, type="function", function={"name": name, "arguments": arguments})


@pytest.mark.parametrize("ids", ["first", "repeated", "blank later", "fresh", "absent"])
@pytest.mark.parametrize("numbering", [*NUMBERINGS, "each fragment"])
def test_chat_completions_calls(numbering, ids):
    for seed in SEEDS[:60]:
        chance, running = random.Random(seed), count()
        calls, said = some_calls(chance), text(chance)
        repeats_name = chance.random() < 0.3 and numbering != "each fragment" and ids != "fresh"
        sequences = []
        for position, (call_id, name, arguments) in enumerate(calls):
            fragments = []
            for number, piece in enumerate(chance.choice([[], [""]]) + cut(chance, arguments)):
                later_id = {"repeated": call_id, "blank later": "", "fresh": f"x{position}_{number}"}.get(ids)
                first_id = None if ids == "absent" else call_id
                fragment = present(
                    index=next(running) if numbering == "each fragment" else NUMBERINGS[numbering](position),
                    id=later_id if number else first_id,
                    type=None if number and not repeats_name else "function",
                    function=present(name=name if repeats_name or not number else None, arguments=piece),
                )
                fragments.append({"tool_calls": [fragment]})
            sequences.append(fragments)
        can_interleave = numbering in ("counted", "from one") or ids == "repeated"
        deltas = [{"role": "assistant", "content": piece} for piece in cut(chance, said)]
        deltas += interleaved(chance, sequences) if can_interleave else in_turn(sequences)

        message = assembled(chance, "openai", chat_chunks(deltas), "data: [DONE]\n\n")["choices"][0]["message"]

        expected = [function_call(None if ids == "absent" else id, name, given) for id, name, given in calls]
        assert message == present(role="assistant", content=said, tool_calls=expected or None), seed


@pytest.mark.parametrize("numbering", NUMBERINGS)
def test_chat_completions_thoughts(numbering):
    for seed in SEEDS[:100]:
        chance, thoughts, fragments = random.Random(seed), [], []
        for position in range(chance.randint(1, 3)):
            about = present(format="claude-v1", index=NUMBERINGS[numbering](position))
            if chance.random() < 0.3:
                thoughts.append(about | {"type": "reasoning.encrypted", "data": text(chance)})
                fragments.append(thoughts[-1])
                continue
            about["type"] = "reasoning.text"
            thoughts.append(about | {"text": text(chance), "signature": f"signed{position}"})
            fragments += [about | {"text": piece, "signature": ""} for piece in cut(chance, thoughts[-1]["text"])]
            fragments.append(about | {"signature": f"signed{position}"})

        body = assembled(chance, "openai", chat_chunks({"reasoning_details": [each]} for each in fragments))

        assert body["choices"][0]["message"]["reasoning_details"] == thoughts, seed


@pytest.mark.parametrize("numbering", NUMBERINGS)
def test_anthropic_messages(numbering):
    for seed in SEEDS:
        chance = random.Random(seed)
        content = [{"type": "thinking", "thinking": text(chance), "signature": "signed"}]
        content += [{"type": "text", "text": text(chance)} for _ in range(chance.randint(0, 2))]
        content += [
            {"type": "tool_use", "id": id, "name": name, "input": json.loads(given)}
            for id, name, given in some_calls(chance)
        ]
        sequences = []
        for position, block in enumerate(content):
            at, kind = present(index=NUMBERINGS[numbering](position)), block["type"]
            if kind == "tool_use":
                start = block | {"input": {}}
                pieces = cut(chance, json.dumps(block["input"], ensure_ascii=False))
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            else:
                start = {"type": kind, kind: ""}
                deltas = [{"type": f"{kind}_delta", kind: piece} for piece in cut(chance, block[kind])]
            if kind == "thinking":
                deltas.append({"type": "signature_delta", "signature": "signed"})
            events = [{"type": "content_block_start", "content_block": start} | at]
            events += [{"type": "content_block_delta", "delta": delta} | at for delta in deltas]
            sequences.append([*events, {"type": "content_block_stop"} | at])
        closing = {"output_tokens": 9} | chance.choice([{}, {"input_tokens": 0}, {"input_tokens": 70}])
        events = [
            {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 70, "output_tokens": 1}}},
            *(interleaved(chance, sequences) if numbering in ("counted", "from one") else in_turn(sequences)),
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": closing},
        ]

        body = assembled(chance, "anthropic", events)

        assert body["content"] == content, seed
        assert body["usage"] == {"input_tokens": 70, "output_tokens": 9}, seed


@pytest.mark.parametrize("ids", ["own", "shared", "fresh"])
@pytest.mark.parametrize("numbering", NUMBERINGS)
def test_openai_responses(numbering, ids):
    for seed in SEEDS[:100]:
        chance, running = random.Random(seed), count()
        parts = [{"type": "output_text", "text": text(chance)} for _ in range(chance.randint(1, 2))]
        output = [{"type": "reasoning", "summary": [{"type": "summary_text", "text": text(chance)}]}]
        output.append({"type": "message", "role": "assistant", "content": parts})
        output += [
            {"type": "function_call", "call_id": id, "name": name, "arguments": given}
            for id, name, given in some_calls(chance)
        ]
        sends_done, sequences = chance.random() < 0.5, []
        for position, item in enumerate(output):
            if item["type"] == "function_call":
                empty = {"arguments": ""}
                deltas = [("function_call_arguments", {"delta": piece}) for piece in cut(chance, item["arguments"])]
            else:
                listed, name = ("content", "output_text") if "role" in item else ("summary", "reasoning_summary_text")
                empty = {listed: []}
                deltas = [
                    (name, {f"{listed}_index": number, "delta": piece})
                    for number, part in enumerate(item[listed])
                    for piece in cut(chance, part["text"])
                ]
            events = [{"type": "response.output_item.added", "item": item | empty}]
            events += [{"type": f"response.{name}.delta"} | fields for name, fields in deltas]
            if sends_done:
                events.append({"type": "response.output_item.done", "item": dict(item)})
            for event in events:
                item_id = {"own": f"item_{position}", "shared": "item", "fresh": f"item_{next(running)}"}[ids]
                event.get("item", event)["id" if "item" in event else "item_id"] = item_id
                event |= present(output_index=NUMBERINGS[numbering](position))
            sequences.append(events)
        can_interleave = numbering in ("counted", "from one") or ids == "own"
        events = [*(interleaved(chance, sequences) if can_interleave else in_turn(sequences))]
        events.append({"type": "response.completed", "response": {"status": "completed", "output": []}})

        body = assembled(chance, "openai-responses", events)

        assert [{key: item[key] for key in item if key != "id"} for item in body["output"]] == output, seed


@pytest.mark.parametrize("numbering", NUMBERINGS)
def test_cohere_v2(numbering):
    def event(kind, position, **message):
        return present(type=kind, index=NUMBERINGS[numbering](position), delta={"message": message})

    for seed in SEEDS:
        chance = random.Random(seed)
        plan, calls = text(chance), some_calls(chance)
        content = [{"type": kind, kind: text(chance)} for kind in ("thinking", "text")]
        events = [event("tool-plan-delta", 0, tool_plan=piece) for piece in cut(chance, plan)]
        for position, block in enumerate(content):
            kind = block["type"]
            events.append(event("content-start", position, content=block | {kind: ""}))
            events += [event("content-delta", position, content={kind: piece}) for piece in cut(chance, block[kind])]
        sequences = []
        for position, (call_id, name, arguments) in enumerate(calls):
            first, *rest = cut(chance, arguments)
            sequences.append([event("tool-call-start", position, tool_calls=function_call(call_id, name, first))])
            for piece in rest:
                sequences[-1].append(event("tool-call-delta", position, tool_calls={"function": {"arguments": piece}}))
        events += interleaved(chance, sequences) if numbering in ("counted", "from one") else in_turn(sequences)
        events.append({"type": "message-end", "delta": {"finish_reason": "COMPLETE"}})

        message = assembled(chance, "cohere", events)["message"]

        made = [function_call(*call) for call in calls]
        assert message == present(role="assistant", tool_plan=plan, content=content, tool_calls=made or None), seed


@pytest.mark.parametrize("ends_with_whole_reply", [True, False])
def test_cohere_v1(ends_with_whole_reply):
    for seed in SEEDS:
        chance = random.Random(seed)
        calls = [{"name": name, "parameters": json.loads(given)} for _, name, given in some_calls(chance)]
        reply = present(text=text(chance), tool_calls=calls or None)
        events = [{"event_type": "text-generation", "text": piece} for piece in cut(chance, reply["text"])]
        for batch in chance.choice([[calls], [[call] for call in calls]]) if calls else []:
            events.append({"event_type": "tool-calls-generation", "tool_calls": batch})
        response = reply if ends_with_whole_reply else {}
        events.append({"event_type": "stream-end", "finish_reason": "COMPLETE", "response": response})
        lines = "".join(json.dumps(event) + "\n" for event in events)

        assert whole_body(DIALECTS["cohere-v1"], lines) == reply | {"finish_reason": "COMPLETE"}, seed


@pytest.fixture
def recorded(store):
    def record(chunks):
        client = tracer.record(Provider(Raw(sse(*chunks) + "data: [DONE]\n\n")).client("openai"))
        list(client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Stock?"}], stream=True))
        return store.load("last")

    return record


@pytest.mark.parametrize("numbered", [{"index": 0}, {}])
def test_two_calls_stay_two_under_one_index_or_none(numbered, recorded):
    fragments = []
    for depot in ("Leeds", "York"):
        fragments.append(function_call(f"call_{depot}", "stock", ""))
        fragments += [{"function": {"arguments": piece}} for piece in ('{"depot": ', f'"{depot}"}}')]

    run = recorded(chat_chunks({"tool_calls": [fragment | numbered]} for fragment in fragments))

    assert [made.call.arguments for made in run.tool_calls] == [{"depot": "Leeds"}, {"depot": "York"}]


def test_a_signed_thought_goes_back_as_one_block(recorded):
    about = {"type": "reasoning.text", "index": 0}
    fragments = [about | {"text": "Check "}, about | {"text": "Leeds."}, about | {"signature": "signed"}]

    run = recorded(chat_chunks([*({"reasoning_details": [each]} for each in fragments), {"content": "Yes."}], "stop"))

    assert run.messages[-1]["reasoning_details"] == [about | {"text": "Check Leeds.", "signature": "signed"}]


def test_mistrals_thinking_blocks_and_plain_text_make_one_reply(recorded):
    def thinking(said):
        return {"type": "thinking", "thinking": [{"type": "text", "text": said}]}

    pieces = ["", [thinking("Check ")], [thinking("Leeds.")], "In ", "stock."]

    run = recorded(chat_chunks(({"content": piece} for piece in pieces), "stop"))

    assert run.messages[-1]["content"] == [thinking("Check Leeds."), {"type": "text", "text": "In stock."}]


@pytest.mark.parametrize(
    ("pieces", "arguments"),
    [
        (["{}", '{"n": 1}'], '{"n": 1}'),
        (['{"n"', ": 1}", '{"n": 1}'], '{"n": 1}'),
        (['{"n": 1}', '{"n": 2}'], '{"n": 1}{"n": 2}'),
    ],
)
def test_a_placeholder_or_a_repeat_is_dropped_but_a_models_own_mistake_is_kept(pieces, arguments, recorded):
    fragments = [function_call("call_1", "stock", ""), *({"function": {"arguments": piece}} for piece in pieces)]

    run = recorded(chat_chunks({"tool_calls": [fragment | {"index": 0}]} for fragment in fragments))

    assert run.messages[-1]["tool_calls"] == [function_call("call_1", "stock", arguments)]


@pytest.mark.parametrize(("finishes", "text"), [([None, "stop"], "OneTwo"), (["stop", "stop"], "One")])
def test_choices_are_alternatives_only_if_each_finishes(finishes, text, recorded):
    choices = [
        {"index": index, "delta": {"content": said}, "finish_reason": finishes[index]}
        for index, said in enumerate(["One", "Two"])
    ]

    assert recorded({"choices": [choice]} for choice in choices).text == text
