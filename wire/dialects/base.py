"""What every dialect does, and the parts of it that most APIs share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from ..changes import Changes
from ..jsontext import Json, as_list, as_object, as_text, parse_object, readable, without
from ..messages import Media, Message, Opaque, Text, ToolCall, ToolChoice, ToolResult, ToolSpec
from ..paths import value_at, with_value, without_path
from ..reply import Reply, Usage
from . import fitting
from .caches.base import PromptCache
from .spelling import Spelling

Answer = tuple[ToolCall, ToolResult]
# Given a result in a history, returns it as it should be: the same, or with another id or content.
Rewrite = Callable[[ToolResult], ToolResult]

_MALFORMED = (AttributeError, KeyError, TypeError, IndexError, ValueError)


class Altered(NamedTuple):
    prefix: bool  # the system prompt, the tools or an earlier message
    model: bool
    service: bool = False  # it goes to another of the provider's services, as from Vertex AI to the Gemini API


class Route(NamedTuple):
    """What the path of a model call says."""

    prefix: str  # the part that belongs to the base URL
    model: str | None = None
    streams: bool = False
    cloud: str | None = None  # that serves the API, by its name in OpenTelemetry's conventions
    is_compaction: bool = False
    api_version: str | None = None


class ToolSlot(NamedTuple):
    """Where a tool is defined in a request."""

    siblings: list[Any]
    entry: Json
    definition: Json  # the object that holds the name, description and schema


class Dialect(ABC):
    """One API's wire format. Methods never change their arguments.

    A `body` is the request as it is sent, except that `model` and `stream` are always fields at its top. Where an API
    has them in the path, `match` reads them from there and `address` puts them back.
    """

    api: ClassVar[str]
    provider: ClassVar[str]  # whose SDK sends it, and whose prices apply
    path: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    # A request to this path with none of these fields is some other service's.
    telling_fields: ClassVar[tuple[str, ...]] = ("model", "messages")
    # The only headers that are stored: they change what the API does, and hold no secret.
    kept_headers: ClassVar[tuple[str, ...]] = ()
    # The fields that lead from a message or a system prompt to its text.
    text_fields: ClassVar[tuple[str, ...]] = ("content", "text")
    tools_path: ClassVar[str] = "tools"  # dotted
    schema_key: ClassVar[str] = "parameters"
    # Fields that only the model needs, which recording does not parse. The tools' are left unparsed too.
    bulky_fields: ClassVar[tuple[str, ...]] = ()
    # Signed or encoded fields, at any depth. They look like keys, and masking one byte would spoil them.
    sealed_fields: ClassVar[tuple[str, ...]] = ()
    # Fields that a replay needs to put the request together again, which a user's masking function does not see.
    structure_fields: ClassVar[tuple[str, ...]] = ()
    # Fields below which everything is the application's own data, whatever it is called.
    data_fields: ClassVar[tuple[str, ...]] = ()
    # Reply fields that repeat the request, and so are worth storing once per run.
    echoed_fields: ClassVar[tuple[str, ...]] = ()
    # Neutral parameter name -> this API's dotted paths, the one to write first.
    parameters: ClassVar[dict[str, tuple[str, ...]]]
    # Further settings that only translation carries: neutral name -> this API's dotted path.
    options: ClassVar[dict[str, str]] = {}
    # Request fields that the methods below read; translation reports any other as lost.
    understood_fields: ClassVar[frozenset[str]] = frozenset({"model", "messages", "tools", "tool_choice"})
    required_defaults: ClassVar[Json] = {}
    other_fields: ClassVar[str] = ""  # the rest that a request may have, with spaces between
    message_fields: ClassVar[str] = "role content"  # all that a message may have, likewise
    cache_marker: ClassVar[str] = "cache_control"  # the field that marks where a cached prefix ends
    cache: ClassVar[PromptCache] = PromptCache()
    has_version_in_path: ClassVar[bool] = False  # and so a replay keeps the recorded one, wherever it goes
    streams_as_array: ClassVar[bool] = False  # a stream can also come as one JSON array of its events
    keeps_requests: ClassVar[bool] = False  # unless a request says `store: false`
    tool_name_pattern: ClassVar[str] = r"[a-zA-Z0-9_-]{1,64}"
    call_id_pattern: ClassVar[str] = r".+"
    has_call_ids: ClassVar[bool] = True
    has_error_flag: ClassVar[bool] = False
    inherits_tools: ClassVar[bool] = False  # from the request that began a history which the provider holds
    takes_later_system: ClassVar[bool] = True  # on every model
    opens_with_user: ClassVar[bool] = False
    spreads_turns: ClassVar[bool] = False  # one reply is several messages
    has_plan_field: ClassVar[bool] = False  # text beside calls has a place of its own

    # The URL

    def match(self, path: str) -> Route | None:
        """`None` for a path that is no model call of this API."""
        return Route(path.removesuffix(self.path)) if path.endswith(self.path) else None

    def address(self, body: Json) -> tuple[str, Json]:
        """The path below the base URL that a request is sent to, and the body that is sent there."""
        return self.path, body

    def unstreamed(self, body: Json) -> Json:
        return without(body, "stream", "stream_options")

    def is_deferred(self, body: Json) -> bool:
        """Whether the reply is made in the background, for a later request to fetch."""
        return False

    def fetched_reply(self, path: str) -> str | None:
        """The id of the deferred reply that a request to this path fetches."""
        return None

    # Recognising the API in a file

    # Where several dialects recognise a request, the highest wins: its marks are the least likely to be another's.
    distinctness: ClassVar[int] = 10
    name_hints: ClassVar[tuple[str, ...]] = ()  # in the names of its provider and models, each after a space
    tool_marker: ClassVar[str | None] = None  # a field that only its tool definitions have
    message_types: ClassVar[frozenset[str]] = frozenset()  # of messages that have no role
    is_camel_case: ClassVar[bool] = False

    @property
    def history_fields(self) -> tuple[str, ...]:
        """The fields that can hold a request's messages."""
        return (self.history_key,)

    @property
    def request_fields(self) -> set[str]:
        """The top-level fields that the API is known to take."""
        paths = [*(path for paths in self.parameters.values() for path in paths), *self.options.values()]
        return {
            *self.understood_fields,
            *self.other_fields.split(),
            "stream",
            *(path.partition(".")[0] for path in paths),
        }

    @abstractmethod
    def recognises(self, spelling: Spelling) -> bool:
        """Whether a request has marks of this API."""

    def could_take(self, spelling: Spelling) -> bool:
        """Whether messages that no dialect recognises are also valid here."""
        return self.history_key == "messages"

    def from_arguments(self, request: Json) -> Json:
        """For an API in camel case, the request that its SDK makes of a method's arguments. A request stays as it is."""
        return request

    def definitions_in(self, entry: Json) -> list[Any] | None:
        """The definitions in one entry of a list of tools; `None` if it has no mark of this API."""
        return [entry] if self.tool_marker in entry else None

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

    @property
    def tool_fields(self) -> tuple[str, ...]:
        """The fields at the top of a request that hold its tools."""
        return (self.tools_path.partition(".")[0],)

    def tool_entries(self, body: Json) -> list[Any]:
        """The tools as the API spells them, with those that are built into the provider."""
        return as_list(value_at(body, self.tools_path))

    def with_tools(self, body: Json, written: list[Json]) -> Json:
        """The request with these tools, from `write_tool`, before any that it has."""
        return with_value(body, self.tools_path, written + self.tool_entries(body))

    def without_empty_tools(self, body: Json) -> Json:
        """APIs refuse an empty list of tools, and settings for tools where there are none."""
        if not self.tool_entries(body):
            body = without_path(body, self.tools_path)
        if next(self.tool_slots(body), None):
            return body
        return without(body, "tool_choice", "parallel_tool_calls")

    def tool_slots(self, body: Json) -> Iterator[ToolSlot]:
        entries = self.tool_entries(body)
        for entry in entries:
            if isinstance(entry, dict):
                yield ToolSlot(entries, entry, as_object(entry.get(as_text(entry.get("type")))) or entry)

    def read_tool(self, slot: ToolSlot) -> ToolSpec | None:
        """The function that the application runs; `None` for a tool that is built into the provider."""
        if slot.entry.get("type", "function") != "function" or not as_text(slot.definition.get("name")):
            return None
        schema = self.schema_of(slot.definition) or {"type": "object", "properties": {}}
        return ToolSpec(slot.definition["name"], as_text(slot.definition.get("description")), schema)

    def tools(self, body: Json) -> list[ToolSpec]:
        return [spec for slot in self.tool_slots(body) if (spec := self.read_tool(slot))]

    def write_tool(self, tool: ToolSpec, changes: Changes) -> Json:
        return {"type": "function", "function": self._definition(tool)}

    def _definition(self, tool: ToolSpec) -> Json:
        return {"name": tool.name, "description": tool.description, self.schema_key: tool.schema}

    def with_own_tools(self, body: Json) -> Json:
        """A copy of the request whose tool slots may be changed in place."""
        return body | {field: copy.deepcopy(body[field]) for field in self.tool_fields if field in body}

    @property
    def schema_fields(self) -> tuple[str, ...]:
        """The fields of a definition that can hold its schema."""
        return (self.schema_key,)

    def schema_of(self, definition: Json) -> Json:
        """The schema in a slot's definition, not a copy."""
        return as_object(definition.get(self.schema_key))

    def set_schema(self, definition: Json, schema: Json) -> None:
        """Changes the definition in place, so it must be from `with_own_tools`."""
        for field in self.schema_fields:
            if field != self.schema_key:
                definition.pop(field, None)
        definition[self.schema_key] = schema

    def parameter_slots(self, definition: Json) -> Json:
        return as_object(self.schema_of(definition).get("properties"))

    @abstractmethod
    def tool_choice(self, body: Json) -> ToolChoice: ...

    @abstractmethod
    def with_tool_choice(self, body: Json, choice: ToolChoice, changes: Changes) -> Json: ...

    def forbids_parallel_calls(self, body: Json) -> bool:
        """Only where the API says so inside its tool choice, and not by a parameter."""
        return False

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

    def untranslated(self, rest: Json, body: Json) -> Json:
        """What translation loses, by dotted path. `rest` is the body without the fields and parameters that it read."""
        return rest

    def with_parameters(self, body: Json, given: Mapping[str, Any]) -> Json:
        """The request with fields that a user gave. A common name, such as `temperature`, goes where this API nests it."""
        for name, value in given.items():
            if paths := self.nested_paths(name):
                used = next((path for path in paths if body.get(path.partition(".")[0])), paths[0])
                for path in (name, *paths):
                    body = without_path(body, path)
                body = with_value(body, used, value)
        return body

    def nested_paths(self, name: str) -> tuple[str, ...]:
        return tuple(path for path in self.parameters.get(name, ()) if "." in path)

    # Replies

    def read_reply(self, body: Any) -> Reply | None:
        """`None` for a body that is not a reply of this API."""
        try:
            return self._read_reply(body)
        except _MALFORMED:
            error = as_object(body).get("error")
        if not error:
            return None
        # Gateways answer 200 at once to keep the connection open, and can then only report a failure in the body.
        detail = as_text(as_object(error).get("message")) or readable(error)
        return Reply(Message("assistant", ()), [], "provider_error", None, Usage(), detail=detail)

    @abstractmethod
    def _read_reply(self, body: Json) -> Reply: ...

    def readable_response(self, body: bytes, content_type: str) -> bytes | str:
        """A response as it is stored: a binary stream becomes the text of its events."""
        return body

    def stream_response(self, text: str) -> tuple[str, bytes]:
        """The content type and the bytes in which the text of a stream is sent."""
        return "text/event-stream", text.encode("utf-8", "replace")

    @abstractmethod
    def write_stream(self, body: Json) -> str:
        """The text of a stream that `assemble` makes this reply of. It stops short if the reply's own stream did."""

    @abstractmethod
    def assemble(self, events: Iterable[Json]) -> Json:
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

    def has_stored_prompt(self, body: Json) -> bool:
        """Whether the request names a prompt that the provider holds, and so needs no messages."""
        return False

    def hosted_names(self, body: Json) -> list[str]:
        """What the provider would run for this request, by the names that `detach` looks for in `live`."""
        return []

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

    # Masking

    def is_sealed_data(self, holder: Json) -> bool:
        """Whether this object's `data` is encoded or signed, and not the application's own."""
        return False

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

    def repair(self, body: Json, changes: Changes) -> Json:
        """A translated or edited request, with what this API requires beside the things that it now holds."""
        return body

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
