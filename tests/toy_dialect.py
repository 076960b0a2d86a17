"""An API that does not exist, and that puts everything somewhere else than the real ones do.

The model and the stream flag are in the path, the tools and parameters are nested, and the fields are in camel case.
"""

import re
from typing import ClassVar

from runback.wire.dialects import Dialect, streams
from runback.wire.dialects.base import Route, ToolSlot
from runback.wire.jsontext import without
from runback.wire.messages import Message, Plan, Text, ToolCall, ToolChoice, ToolResult
from runback.wire.paths import value_at, with_value, without_path
from runback.wire.reply import Reply, Usage

ROLES = {"system": "brief", "user": "human", "assistant": "bot", "tool": "world"}


class Toy(Dialect):
    api = "toy"
    provider = "openai"  # whose SDK can post to any path
    history_key = "turns"
    telling_fields = ("turns",)
    kept_headers = ("toy-version",)
    text_fields = ("saidParts", "words")
    tools_path = "toolBox.offered"
    schema_key = "argsSchema"
    tool_marker = "gadget"
    sealed_fields = ("waxSeal",)
    is_camel_case = True
    parameters: ClassVar = {"max_tokens": ("sampling.maxTokens",), "temperature": ("sampling.heat",)}
    message_fields = "role saidParts"
    understood_fields = frozenset({"model", "turns", "toolBox", "answerSchema"})

    def match(self, path):
        found = re.search(r"/toys/([^/]+):talk(Aloud)?$", path)
        return found and Route(path[: found.start()], model=found[1], streams=bool(found[2]))

    def address(self, body):
        verb = "talkAloud" if body.get("stream") else "talk"
        return f"/toys/{body['model']}:{verb}", without(body, "model", "stream")

    def recognises(self, spelling):
        return any("saidParts" in message for message in spelling.messages)

    def _read_message(self, message):
        role = {theirs: ours for ours, theirs in ROLES.items()}[message["role"]]
        return Message(role, tuple(map(read_part, message["saidParts"])))

    def write_message(self, message):
        return [{"role": ROLES[message.role], "saidParts": [write_part(part) for part in message.parts]}]

    def write_answers(self, answers):
        results = tuple(ToolResult.of(call.id, result.text) for call, result in answers)
        return self.write_message(Message("tool", results))

    def rewrite_results(self, message, rewrite):
        results = tuple(map(rewrite, self.read_message(message).results))
        return self.write_message(Message("tool", results))[0]

    def tool_slots(self, body):
        entries = self.tool_entries(body)
        return (ToolSlot(entries, entry, entry["gadget"]) for entry in entries)

    def write_tool(self, tool, changes):
        return {"gadget": self._definition(tool)}

    def tool_choice(self, body):
        return ToolChoice(value_at(body, "toolBox.mode") or "auto")

    def with_tool_choice(self, body, choice, changes):
        if choice.mode == "auto":
            return without_path(body, "toolBox.mode")
        return with_value(body, "toolBox.mode", choice.mode)

    def output_schema(self, body):
        return body.get("answerSchema")

    def with_output_schema(self, body, schema, changes):
        return body | {"answerSchema": schema}

    def _read_reply(self, body):
        message = self._read_message(body["turn"])
        stop = "calls" if message.calls else "answer"
        return Reply(message, [body["turn"]], stop, None, Usage(*body["counts"]))

    def write_reply(self, echo, reply):
        return {"turn": echo[0], "counts": [reply.usage.input, reply.usage.output]}

    def write_stream(self, body):
        return streams.write_events([*({"part": part} for part in body["turn"]["saidParts"]), without(body, "turn")])

    def assemble(self, events):
        *said, last = events
        return {"turn": {"role": "bot", "saidParts": [event["part"] for event in said]}, **last}


def read_part(part):
    if "useTool" in part:
        return ToolCall(part["useId"], part["useTool"], part["args"])
    if "useId" in part:
        return ToolResult.of(part["useId"], part["words"])
    return Text(part["words"])


def write_part(part):
    if isinstance(part, Text | Plan):
        return {"words": part.text}
    if isinstance(part, ToolCall):
        return {"useId": part.id, "useTool": part.name, "args": part.arguments}
    return {"useId": part.call_id, "words": part.text}
