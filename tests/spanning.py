"""Spans and log events as other tools export them, in OTLP's JSON."""

import json
from pathlib import Path

TRACE = "ab" * 16
EPOCH = 1_780_000_000 * 10**9


def any_value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": list(map(any_value, value))}}
        case dict():
            return {"kvlistValue": {"values": key_values(value)}}
    return {"stringValue": value}


def key_values(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items() if value is not None]


def span(number, start, end, attributes=(), *, parent=None, scope="app", name="work", error=None, events=()):
    """Its times are in tens of milliseconds."""
    fields = {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(EPOCH + start * 10**7),
        "endTimeUnixNano": str(EPOCH + end * 10**7),
        "attributes": key_values(dict(attributes)),
        "status": {"code": 2, "message": error} if error else {},
        "events": [{"name": event, "attributes": key_values(fields)} for event, fields in events],
    }
    return {"scope": {"name": scope}, "spans": [fields]}


def export(*spans):
    resource = {"attributes": key_values({"service.name": "desk"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": list(spans)}]}


def log_export(*events):
    """Each event is its span's number, its time, its name and its body."""
    records = [
        {"traceId": TRACE, "spanId": f"{number:016x}", "timeUnixNano": EPOCH + at, "eventName": name}
        | {"body": any_value(body)}
        for number, at, name, body in events
    ]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def text(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def calling(call_id, name, **arguments):
    return {"role": "assistant", "parts": [{"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}]}


def answering(call_id, response):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": response}]}


def chat(sent=None, reply=None, tokens=(None, None), reply_id=None, model="gpt-4o"):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.input.messages": sent and json.dumps(sent),
        "gen_ai.output.messages": reply and json.dumps([reply]),
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
        "gen_ai.response.id": reply_id,
    }


def tool(name, call_id=None, arguments=None, result=None):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": arguments and json.dumps(arguments),
        "gen_ai.tool.call.result": result,
    }


def agent(name):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}


def saved(*documents, name="trace.jsonl"):
    Path(name).write_text("\n".join(map(json.dumps, documents)))
    return name
