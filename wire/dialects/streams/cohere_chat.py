"""The streams of Cohere's two Chat APIs."""

from collections.abc import Iterable, Iterator

from ...jsontext import Json, as_list, as_object, without
from .events import INCOMPLETE
from .fragments import Growing, Parts, given


def cohere(events: Iterable[Json]) -> Json:
    body: Json = {}
    message: Json = {"role": "assistant"}
    content, calls, growing = Parts(), Parts(), Growing()
    citations: list[Json] = []
    for event in events:
        delta = as_object(as_object(event.get("delta")).get("message"))
        index = event.get("index")
        match event.get("type"):
            case "message-start":
                body["id"] = event.get("id")
            case "content-start":
                content.start(index, delta["content"])
            case "content-delta":
                for kind in ("thinking", "text"):
                    text = delta["content"].get(kind)
                    if not text:
                        continue
                    block = content.at(index)
                    if block is None or block.get("type", kind) != kind:
                        block = content.start(index, {"type": kind})
                    growing.add(block, kind, text)
            case "tool-plan-delta":
                growing.add(message, "tool_plan", delta.get("tool_plan"))
            case "tool-call-start":
                calls.start(index, delta["tool_calls"])
            case "tool-call-delta":
                function = as_object(calls.at(index))["function"]
                growing.add(function, "arguments", delta["tool_calls"]["function"].get("arguments"))
            case "citation-start":
                citations.append(delta["citations"])
            case "message-end":
                body |= given(event.get("delta"))
    growing.finish()
    if "finish_reason" not in body:
        body[INCOMPLETE] = True
    lists = {"content": content.in_order(), "tool_calls": calls.in_order(), "citations": citations}
    return body | {"message": message | {key: items for key, items in lists.items() if items}}


def cohere_v1(events: Iterable[Json]) -> Json:
    body: Json = {"text": ""}
    ending: Json = {INCOMPLETE: True}
    growing = Growing()
    for event in events:
        match event.get("event_type"):
            case "text-generation":
                growing.add(body, "text", event.get("text"))
            case "tool-calls-generation":
                body.setdefault("tool_calls", []).extend(as_list(event.get("tool_calls")))
            case "citation-generation":
                body.setdefault("citations", []).extend(as_list(event.get("citations")))
            case "stream-end":
                ending = given(event.get("response")) | {"finish_reason": event.get("finish_reason")}
                break
    growing.finish()
    return body | ending


def cohere_events(body: Json) -> Iterator[Json]:
    def event(kind: str, index: int, **fields: object) -> Json:
        return {"type": kind, "index": index, "delta": {"message": fields}}

    message = as_object(body.get("message"))
    yield {"type": "message-start", "id": body.get("id"), "delta": {"message": {"role": "assistant"}}}
    for index, block in enumerate(as_list(message.get("content"))):
        field = "thinking" if block.get("type") == "thinking" else "text"
        yield event("content-start", index, content=block | {field: ""})
        yield event("content-delta", index, content={field: block.get(field)})
        yield {"type": "content-end", "index": index}
    if message.get("tool_plan"):
        yield {"type": "tool-plan-delta", "delta": {"message": {"tool_plan": message["tool_plan"]}}}
    for index, call in enumerate(as_list(message.get("tool_calls"))):
        function = as_object(call.get("function"))
        yield event("tool-call-start", index, tool_calls=call | {"function": function | {"arguments": ""}})
        yield event("tool-call-delta", index, tool_calls={"function": {"arguments": function.get("arguments")}})
        yield {"type": "tool-call-end", "index": index}
    for index, citation in enumerate(as_list(message.get("citations"))):
        yield event("citation-start", index, citations=citation)
        yield {"type": "citation-end", "index": index}
    if INCOMPLETE not in body:
        yield {"type": "message-end", "delta": without(body, "id", "message")}


def cohere_v1_events(body: Json) -> Iterator[Json]:
    going_on = {"is_finished": False}
    yield going_on | {"event_type": "stream-start", "generation_id": body.get("generation_id")}
    if body.get("text"):
        yield going_on | {"event_type": "text-generation", "text": body["text"]}
    if body.get("tool_calls"):
        yield going_on | {"event_type": "tool-calls-generation", "tool_calls": body["tool_calls"]}
    if body.get("citations"):
        yield going_on | {"event_type": "citation-generation", "citations": body["citations"]}
    if INCOMPLETE not in body:
        reason = body.get("finish_reason")
        yield {"is_finished": True, "event_type": "stream-end", "finish_reason": reason, "response": body}
