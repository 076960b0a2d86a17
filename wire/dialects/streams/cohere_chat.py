"""The streams of Cohere's two Chat APIs."""

from ...jsontext import Json, as_list, as_object
from .events import INCOMPLETE
from .fragments import Growing, Parts, given


def cohere(events: list[Json]) -> Json:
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


def cohere_v1(events: list[Json]) -> Json:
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
