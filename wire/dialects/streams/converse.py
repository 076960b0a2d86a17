"""Bedrock's ConverseStream. Only calls and built-in tools' results are announced; other blocks begin with a delta."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...jsontext import Json, as_list, as_object, parse_object, readable, without
from .fragments import Growing, Parts

_PADDING = "p"  # hides the length of each fragment
_IMPLIED = {"text": "text", "citation": "text", "reasoningContent": "reasoningContent"}


def bedrock(events: Iterable[Json]) -> Json:
    body: Json = {}
    blocks, growing = Parts(), Growing()
    for name, event in (item for named in events for item in named.items()):
        match name:
            case "messageStart":
                body["output"] = {}
            case "contentBlockStart" if event.get("start"):
                blocks.start(event.get("contentBlockIndex"), event["start"])
            case "contentBlockDelta":
                for kind, delta in event["delta"].items():
                    _add_delta(blocks, event.get("contentBlockIndex"), kind, delta, growing)
            case "messageStop" | "metadata":
                body |= without(event, _PADDING)
            case _ if name.endswith("Exception"):
                body["error"] = {"type": name, **without(event, _PADDING)}
    growing.finish()
    content = list(map(_finished, blocks.in_order()))
    if content or "output" in body or "stopReason" in body:
        body["output"] = {"message": {"role": "assistant", "content": content}}
    return body


def _add_delta(blocks: Parts, index: int | None, kind: str, delta: Any, growing: Growing) -> None:
    block, implied = blocks.at(index), _IMPLIED.get(kind)
    if implied and not (block and implied in block and (index is None or blocks.has(index))):
        block = blocks.start(index, {implied: "" if implied == "text" else {}})
    if block is None:
        return
    match kind:
        case "text":
            growing.add(block, "text", delta)
        case "citation":
            block.setdefault("citations", []).append(delta)
        case "reasoningContent":
            for key, text in delta.items():
                holder = (
                    block[kind] if key == "redactedContent" else block[kind].setdefault("reasoningText", {"text": ""})
                )
                growing.add(holder, key, text)
        case "toolUse":
            growing.add(block[kind], "input", delta.get("input"))
        case "toolResult":
            block[kind].setdefault("content", []).extend(delta)
        case _:
            block[kind] = as_object(block.get(kind)) | as_object(delta)


def _finished(block: Json) -> Json:
    if "citations" in block:
        return {"citationsContent": {"content": [{"text": block["text"]}], "citations": block["citations"]}}
    if call := block.get("toolUse"):
        written = call.get("input") or "{}"
        parsed = parse_object(written) if isinstance(written, str) else None
        call["input"] = written if parsed is None else parsed
    return block


def bedrock_events(body: Json) -> Iterator[Json]:
    if message := as_object(body.get("output")).get("message"):
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(as_list(message.get("content"))):
            start, deltas = _cut(block)
            if start:
                yield {"contentBlockStart": {"contentBlockIndex": index, "start": start}}
            for delta in deltas:
                yield {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}
            yield {"contentBlockStop": {"contentBlockIndex": index}}
    ending = {key: body[key] for key in ("stopReason", "additionalModelResponseFields") if key in body}
    if ending:
        yield {"messageStop": ending}
    if about := without(body, "output", "error", *ending):
        yield {"metadata": about}
    if error := body.get("error"):
        yield {error.get("type", "modelStreamErrorException"): without(error, "type")}


def _cut(block: Json) -> tuple[Json | None, list[Json]]:
    """What announces a block, and the deltas that fill it."""
    match block:
        case {"text": text}:
            return None, [{"text": text}]
        case {"citationsContent": cited}:
            texts = [{"text": part.get("text", "")} for part in as_list(cited.get("content"))]
            return None, texts + [{"citation": citation} for citation in as_list(cited.get("citations"))]
        case {"reasoningContent": reasoning}:
            fields = reasoning.get("reasoningText", reasoning)
            return None, [{"reasoningContent": {key: value}} for key, value in fields.items()]
        case {"toolUse": call}:
            return {"toolUse": without(call, "input")}, [{"toolUse": {"input": readable(call.get("input", {}))}}]
        case {"toolResult": result}:
            return {"toolResult": without(result, "content")}, [{"toolResult": as_list(result.get("content"))}]
        case {"image": image}:
            return {"image": without(image, "source")}, [{"image": without(image, "format")}]
    return block, []
