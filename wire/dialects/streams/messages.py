"""Anthropic's Messages stream."""

from collections.abc import Iterable, Iterator

from ...jsontext import Json, as_list, as_object, parse_object, readable, without
from .fragments import Growing, Parts, given

# The deltas that add text, and the type of block that each implies where a server starts none.
_BLOCK_OF_DELTA = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": None}
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def anthropic(events: Iterable[Json]) -> Json:
    message: Json = {}
    opening: list[Json] = []  # blocks that came whole with the message's start
    blocks, growing = Parts(), Growing()
    for event in events:
        index = event.get("index")
        match event.get("type"):
            case "message_start":
                message, blocks = event["message"], Parts()
                opening = as_list(message.get("content"))
            case "content_block_start":
                if isinstance(index, int):
                    del opening[index:]  # they are being streamed after all
                blocks.start(index, event["content_block"])
            case "content_block_delta":
                _add_delta(blocks, index, event["delta"], growing)
            case "content_block_stop" if event.get("incomplete"):
                as_object(blocks.at(index))["type"] = None  # withdrawn by the server
            case "message_delta":
                message |= given(event.get("delta")) | given(without(event, "type", "delta", "usage"))
                message["usage"] = as_object(message.get("usage")) | _counts(given(event.get("usage")))
            case "error":
                message["error"] = event.get("error")
    growing.finish()
    content = [block for block in opening + blocks.in_order() if block.get("type")]
    for block in content:
        if written := block.pop("partial_json", None):
            parsed = parse_object(written)
            block["input"] = written if parsed is None else parsed
    if not message.get("stop_reason") and "usage" in message:
        message["usage"] = without(message["usage"], "output_tokens")  # only the count at the start is known
    return message | {"content": content}


def _add_delta(blocks: Parts, index: int | None, delta: Json, growing: Growing) -> None:
    block, kind = blocks.at(index), delta["type"]
    implied = _BLOCK_OF_DELTA.get(kind)
    if implied and (block is None or block.get("type") != implied):
        block = blocks.start(index, {"type": implied})
    if block is None:
        return
    if kind == "citations_delta":
        block["citations"] = as_list(block.get("citations"))
        block["citations"].append(delta["citation"])
    elif kind in _BLOCK_OF_DELTA:
        for key, text in without(delta, "type").items():
            growing.add(block, key, text)
    else:
        block.update(without(delta, "type"))


def _counts(usage: Json) -> Json:
    """These are running totals, not additions. A gateway can send zeros for the input that it counted at the start."""
    return usage if any(usage.get(name) for name in _INPUT_COUNTS) else without(usage, *_INPUT_COUNTS)


def anthropic_events(message: Json) -> Iterator[Json]:
    ending = {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details") if key in message}
    usage = {"output_tokens": 0} | as_object(message.get("usage"))
    opening = without(message, "error") | dict.fromkeys(ending) | {"content": [], "usage": usage}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(as_list(message.get("content"))):
        empty, deltas = _cut(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    if message.get("error"):
        yield {"type": "error", "error": message["error"]}
    elif message.get("stop_reason"):
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}


def _cut(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a block starts empty with, and the deltas that fill them."""
    match block:
        case {"type": "text", "text": text}:
            return {"text": ""}, [{"type": "text_delta", "text": text}]
        case {"type": "thinking", "thinking": thinking, "signature": signature}:
            thought = {"type": "thinking_delta", "thinking": thinking}
            return {"thinking": "", "signature": ""}, [thought, {"type": "signature_delta", "signature": signature}]
        case {"input": arguments}:
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": readable(arguments)}]
    return {}, []
