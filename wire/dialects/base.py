"""What every dialect does, and the parts of it that most APIs share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from ..changes import Changes
from ..jsontext import Json, as_list, as_object, as_text, parse_object, readable, without
from ..messages import Media, Message, Opaque, Text, ToolCall, ToolChoice, ToolResult, ToolSpec
from ..reply import Reply
from . import fitting

Answer = tuple[ToolCall, ToolResult]
# Given a result in a history, returns it as it should be: the same, or with another id or content.
Rewrite = Callable[[ToolResult], ToolResult]

_MALFORMED = (AttributeError, KeyError, TypeError, IndexError, ValueError)


class Altered(NamedTuple):
    prefix: bool  # the system prompt, the tools or an earlier message
    model: bool


class ToolSlot(NamedTuple):
    """Where a tool is defined in a request."""

    siblings: list[Any]
    entry: Json
    definition: Json  # the object that holds the name, description and schema


class Dialect(ABC):
    """One API's wire format. Methods never change their arguments."""

    api: ClassVar[str]
    provider: ClassVar[str]
    path: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    # A request to this path with none of these fields is some other service's.
    telling_fields: ClassVar[tuple[str, ...]] = ("model", "messages")
    schema_key: ClassVar[str] = "parameters"
    # Reply fields that repeat the request, and so are worth storing once per run.
    echoed_fields: ClassVar[tuple[str, ...]] = ()
    # Neutral parameter name -> this API's names, the one to write first.
    parameters: ClassVar[dict[str, tuple[str, ...]]]
    # Further settings that only translation carries: neutral name -> this API's dotted path.
    options: ClassVar[dict[str, str]] = {}
    # Request fields that the methods below read; translation reports any other as lost.
    understood_fields: ClassVar[frozenset[str]] = frozenset({"model", "messages", "tools", "tool_choice"})
    required_defaults: ClassVar[Json] = {}
    keeps_requests: ClassVar[bool] = False  # unless a request says `store: false`
    tool_name_pattern: ClassVar[str] = r"[a-zA-Z0-9_-]{1,64}"
    call_id_pattern: ClassVar[str] = r".+"
    has_call_ids: ClassVar[bool] = True
    has_error_flag: ClassVar[bool] = False
    takes_later_system: ClassVar[bool] = True  # on every model
    opens_with_user: ClassVar[bool] = False
    spreads_turns: ClassVar[bool] = False  # one reply is several messages

    # History

    def history(self, body: Json) -> list[Any]:
        return as_list(body.get(self.history_key))

    def with_history(self, body: Json, history: list[Any]) -> Json:
        return {**body, self.history_key: history}

    def read_message(self, message: Any) -> Message:
        """Never fails: a provider can refuse a request for its shape, and that request is worth keeping."""
        try:
            return self._read_message(message)
        except _MALFORMED:
            return Message("user", (Opaque("unreadable message", message),))

    @abstractmethod
    def _read_message(self, message: Json) -> Message: ...

    @abstractmethod
    def write_message(self, message: Message) -> list[Json]:
        """A system, user or assistant message that holds only what this API accepts."""

    def append(self, body: Json, reply: Reply, added: list[Json]) -> Json:
        """The next request: this one with the model's turn and what answers it."""
        carried = {field: value for field, value in reply.carried.items() if not body.get(field)}
        return self.with_history(body, [*self.history(body), *reply.echo, *added]) | carried

    def write_text(self, text: str) -> list[Json]:
        return self.write_message(Message("user", (Text(text),)))

    @abstractmethod
    def write_answers(self, answers: Sequence[Answer]) -> list[Json]:
        """The messages that answer all the calls of one turn."""

    @abstractmethod
    def rewrite_results(self, message: Json, rewrite: Rewrite) -> Json: ...

    def accepts(self, media: Media, *, in_result: bool = False) -> bool:
        return False

    # System prompt

    def system(self, body: Json) -> str | None:
        """The system prompt that stands outside the history."""
        return None

    def system_prompt(self, body: Json) -> str:
        """The text that `with_system` replaces: the API's own field, else the system message that opens the history."""
        if (outside := self.system(body)) is not None:
            return outside
        history = self.history(body)
        if history and (first := self.read_message(history[0])).role == "system":
            return first.text
        return ""

    def with_system(self, body: Json, text: str) -> Json:
        history = self.history(body)
        start = 1 if history and self.read_message(history[0]).role == "system" else 0
        prompt = self.write_message(Message("system", (Text(text),))) if text else []
        return self.with_history(body, prompt + history[start:])

    # Tools

    def tool_slots(self, body: Json) -> Iterator[ToolSlot]:
        entries = as_list(body.get("tools"))
        for entry in entries:
            if isinstance(entry, dict):
                yield ToolSlot(entries, entry, as_object(entry.get(as_text(entry.get("type")))) or entry)

    def read_tool(self, slot: ToolSlot) -> ToolSpec | None:
        """The function that the application runs; `None` for a tool that is built into the provider."""
        if slot.entry.get("type", "function") != "function" or not as_text(slot.definition.get("name")):
            return None
        schema = as_object(slot.definition.get(self.schema_key)) or {"type": "object", "properties": {}}
        return ToolSpec(slot.definition["name"], as_text(slot.definition.get("description")), schema)

    def tools(self, body: Json) -> list[ToolSpec]:
        return [spec for slot in self.tool_slots(body) if (spec := self.read_tool(slot))]

    def write_tool(self, tool: ToolSpec, changes: Changes) -> Json:
        return {"type": "function", "function": self._definition(tool)}

    def _definition(self, tool: ToolSpec) -> Json:
        return {"name": tool.name, "description": tool.description, self.schema_key: tool.schema}

    def with_own_tools(self, body: Json) -> Json:
        """A copy of the request whose tool slots may be changed in place."""
        return {key: copy.deepcopy(value) if key in ("tools", "functions") else value for key, value in body.items()}

    def parameter_slots(self, definition: Json) -> Json:
        return as_object(as_object(definition.get(self.schema_key)).get("properties"))

    @abstractmethod
    def tool_choice(self, body: Json) -> ToolChoice: ...

    @abstractmethod
    def with_tool_choice(self, body: Json, choice: ToolChoice, changes: Changes) -> Json: ...

    def unforced(self, body: Json) -> Json:
        """A forced choice would force every later turn too, and the model could never answer."""
        if self.tool_choice(body).mode != "required":
            return body
        return self.with_tool_choice(body, ToolChoice("auto"), Changes())

    # Structured output and grounding, for translation

    @abstractmethod
    def output_schema(self, body: Json) -> Json | None: ...

    @abstractmethod
    def with_output_schema(self, body: Json, schema: Json, changes: Changes) -> Json: ...

    def documents(self, body: Json) -> list[Any]:
        return []

    # Replies

    def read_reply(self, body: Any) -> Reply | None:
        """`None` for a body that is not a reply of this API."""
        try:
            return self._read_reply(body)
        except _MALFORMED:
            return None

    @abstractmethod
    def _read_reply(self, body: Json) -> Reply: ...

    @abstractmethod
    def assemble(self, events: list[Json]) -> Json:
        """The body that an unstreamed call would have returned, as far as the events go."""

    @abstractmethod
    def write_reply(self, echo: list[Json], reply: Reply) -> Json:
        """A body for a reply known only by its messages and figures, as imported ones are."""

    # State that the provider holds

    def continues(self, body: Json) -> str | None:
        """The id of the reply whose history this request goes on from without resending it."""
        return None

    def conversation(self, body: Json) -> str | None:
        """The id of a conversation whose history the provider holds."""
        return None

    def inherit(self, body: Json, earlier: Json) -> Json:
        """The request with the fields that the provider carries over from the one it continues."""
        return body

    def detach(self, body: Json, live: Collection[str], changes: Changes) -> Json:
        """The request without what would touch the original's state or run a tool on the user's systems."""
        return body

    def drop_fields(self, body: Json, fields: Sequence[str], reason: str, changes: Changes) -> Json:
        for field in fields:
            if body.get(field):
                changes.add("dropped_parameter", f"`{field}` was left out: {reason}")
        return without(body, *(field for field in fields if body.get(field)))

    # What the API rejects

    def fit(
        self,
        body: Json,
        changes: Changes,
        headers: Mapping[str, str] | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> Json:
        """The request without what its model is known to refuse. `given` are fields that the user set, by path."""
        return fitting.fit(self, body, changes, headers or {}, given or {})

    def knows_model(self, body: Json) -> bool:
        """Whether the request names a model whose rules are known. Any other may be on a more lenient server."""
        return bool(fitting.refusals_of(self.api, as_text(body.get("model"))))

    def implied_headers(self, body: Json) -> dict[str, str]:
        """Headers without which the API would refuse this request."""
        return {}

    def move_to_headers(self, body: Json, headers: dict[str, str], changes: Changes) -> Json:
        """The request without the fields that a cloud's client wrote in place of headers. May add headers."""
        return body

    def unbind_thinking(self, body: Json, headers: dict[str, str], changes: Changes, altered: Altered) -> Json:
        """The request made acceptable although its recorded reasoning is bound to the original. May add headers."""
        return body

    def own_problems(self, body: Json) -> Iterator[tuple[int, str]]:
        """Faults in a history that only this API rejects, each with its message's index."""
        return iter(())


def as_document(text: str) -> Json:
    """Cohere takes results as objects. Text that would not come back the same from one is wrapped."""
    value = parse_object(text)
    if not value or readable(value) != text or from_document(value) != text:
        return {"result": text}
    # Cohere takes `id` for the document's own, which must be a string.
    return value if isinstance(value.get("id", ""), str) else {"result": text}


def from_document(data: Any) -> str:
    if isinstance(data, dict) and len(data) == 1 and isinstance(data.get("result"), str):
        return data["result"]
    return readable(data)
