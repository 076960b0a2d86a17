"""OpenAI's Chat Completions stream, which announces nothing: where one call or thought ends has to be inferred."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ...jsontext import Json, as_list, as_object, as_text, parse_object, without
from .events import DONE, INCOMPLETE
from .fragments import Growing, given, in_order, joined

# Fields that come whole, though some servers repeat them in every fragment.
_WHOLE_FIELDS = frozenset({"role", "id", "type", "name", "channel", "format", "signature", "thought_signature"})
# Lists whose entries are themselves cut into fragments: OpenRouter's, and LiteLLM's.
_THOUGHT_LISTS = ("reasoning_details", "thinking_blocks")
_CUT_THOUGHTS = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}


def openai(events: Iterable[Json]) -> Json:
    body: Json = {}
    choices, is_done = _Choices(), False
    for event in events:
        if is_done := event is DONE:
            continue
        for key, value in event.items():
            if value and key not in ("choices", "obfuscation"):
                body[key] = value
        for chunk in as_list(event.get("choices")):
            choices.add(chunk)
            if chunk.get("usage") and not event.get("usage"):  # where Moonshot puts it
                body["usage"] = chunk["usage"]
    if not is_done and not choices.finished:
        body[INCOMPLETE] = True
        if "usage" in body:  # a running count, which the server went on from
            body["usage"] = without(as_object(body["usage"]), "completion_tokens", "total_tokens")
    # Real alternatives each finish. Some gateways number the blocks or chunks of a single reply as if they were some.
    assembled = choices.assembled(is_single=is_done and len(choices.finished) == 1)
    return body | {"object": "chat.completion", "choices": assembled}


def openai_events(body: Json) -> Iterator[Json]:
    frame = without(body, "choices", "usage", "error", INCOMPLETE) | {"object": "chat.completion.chunk"}
    for position, choice in enumerate(as_list(body.get("choices"))):
        index, message = choice.get("index", position), as_object(choice.get("message"))
        deltas = [{"role": "assistant"}, without(message, "role", "tool_calls")]
        for number, call in enumerate(as_list(message.get("tool_calls"))):
            deltas.append({"tool_calls": [call | {"index": number}]})
        for delta in filter(None, deltas):
            yield frame | {"choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        if choice.get("finish_reason"):
            yield frame | {"choices": [{"index": index, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if body.get("usage"):
        yield frame | {"choices": [], "usage": body["usage"]}
    if body.get("error"):
        yield {"error": body["error"]}
    if INCOMPLETE not in body:
        yield DONE


class _Choices:
    """Only the stream's end shows what a second index means, so chunks wait from there on."""

    def __init__(self) -> None:
        self.finished: set[int] = set()
        self._first = _Choice()
        self._first_index: int | None = None
        self._waiting: list[tuple[int, Json]] = []

    def add(self, chunk: Json) -> None:
        index = chunk.get("index") or 0
        if chunk.get("finish_reason"):
            self.finished.add(index)
        if self._waiting or self._first_index not in (None, index):
            self._waiting.append((index, chunk))
        else:
            self._first_index = index
            self._first.add(chunk)

    def assembled(self, *, is_single: bool) -> list[Json]:
        if self._first_index is None:
            return []
        choices = defaultdict(_Choice, {0 if is_single else self._first_index: self._first})
        for index, chunk in self._waiting:
            choices[0 if is_single else index].add(chunk)
        return [{"index": index} | choices[index].assembled() for index in sorted(choices)]


class _Choice:
    def __init__(self) -> None:
        self._message: Json = {"role": "assistant"}
        self._finish_reason: str | None = None
        self._content: list[Any] = []
        self._growing = Growing()
        self._calls = _Calls(self._growing)
        self._latest_thought: dict[tuple[str, Any], Json] = {}  # by list and index

    def add(self, chunk: Json) -> None:
        self._finish_reason = chunk.get("finish_reason") or self._finish_reason
        for key, value in given(chunk.get("delta")).items():
            if key == "content":
                self._content.append(value)
            elif key == "tool_calls":
                for fragment in as_list(value):
                    self._calls.add(fragment)
            elif key in _THOUGHT_LISTS:
                for fragment in as_list(value):
                    self._add_thought(key, fragment)
            else:
                _merge(self._message, {key: value}, self._growing)

    def assembled(self) -> Json:
        if any(isinstance(piece, list) for piece in self._content):
            self._message["content"] = _content_blocks(self._content, self._growing)
        elif self._content:
            self._message["content"] = joined(self._content)
        self._growing.finish()
        if calls := self._calls.assembled():
            self._message["tool_calls"] = calls
        return {"message": self._message, "finish_reason": self._finish_reason}

    def _add_thought(self, listed: str, fragment: Json) -> None:
        """A signature covers a whole thought, so its fragments must go back to the provider as one."""
        place = (listed, fragment.get("index"))
        thought = self._latest_thought.get(place)
        if thought is None or not _continues_thought(thought, fragment):
            thought = self._latest_thought[place] = {}
            self._message.setdefault(listed, []).append(thought)
        _merge(thought, fragment, self._growing)


def _continues_thought(thought: Json, fragment: Json) -> bool:
    field = _CUT_THOUGHTS.get(as_text(thought.get("type")))
    if field is None or fragment.get("type") not in (None, thought["type"]):
        return False
    if thought.get("id") and fragment.get("id") and thought["id"] != fragment["id"]:
        return False
    if not thought.get("signature"):
        return True
    # A signature ends a thought, unless it is repeated throughout.
    signature = fragment.get("signature")
    return signature == thought["signature"] if signature else not fragment.get(field)


def _content_blocks(pieces: list[Any], growing: Growing) -> list[Json]:
    """Mistral's reasoning models send lists of typed blocks, and plain text between and after them."""
    blocks: list[Json] = []
    for piece in filter(None, pieces):
        for block in piece if isinstance(piece, list) else [{"type": "text", "text": piece}]:
            kind = block.get("type")
            if kind not in ("text", "thinking") or not blocks or blocks[-1].get("type") != kind:
                blocks.append({})
            _merge(blocks[-1], block, growing)
    for block in blocks:
        if isinstance(block.get("thinking"), list):
            block["thinking"] = _content_blocks([block["thinking"]], growing)
    return blocks


def _merge(holder: Json, delta: Json, growing: Growing) -> None:
    for key, value in given(delta).items():
        if isinstance(value, dict):
            _merge(holder.setdefault(key, {}), value, growing)
        elif isinstance(value, list):
            holder.setdefault(key, []).extend(value)
        elif key in _WHOLE_FIELDS or not isinstance(value, str):
            holder[key] = holder.get(key) or value
        else:
            growing.add(holder, key, value)


class _Call:
    def __init__(self, index: Any) -> None:
        self.index = index
        self.fields: Json = {}
        self.name = ""
        self.arguments: list[str] = []
        self.was_named_again = False  # after its arguments: an echo, unless more arguments follow

    def is_restated_by(self, text: str) -> bool:
        """Servers open a call with `{}` as a placeholder, or send its arguments again whole at the end."""
        return self.has_whole_arguments() and "".join(self.arguments) in ("{}", text)

    def has_whole_arguments(self) -> bool:
        if isinstance(as_object(self.fields.get("function")).get("arguments"), dict):
            return True
        last = next((text.rstrip() for text in reversed(self.arguments) if text.strip()), "")
        return last.endswith("}") and parse_object("".join(self.arguments)) is not None


class _Calls:
    """Servers leave out the index, or keep it at zero, or raise it with every fragment. They do the same with ids."""

    def __init__(self, growing: Growing) -> None:
        self._calls: list[_Call] = []
        self._latest: dict[tuple[Any, Any], _Call] = {}  # by id and index, either of which may be `None`
        self._growing = growing

    def add(self, fragment: Json) -> None:
        call_id, index = fragment.get("id") or None, fragment.get("index")
        function = as_object(fragment.get("function"))
        name, text = as_text(function.get("name")), as_text(function.get("arguments"))
        if not (call_id or self._calls or any(function.values()) or fragment.get("custom")):
            return
        hints = [(call_id, index), (call_id, None), (None, index), (None, None)]
        call = next((self._latest[hint] for hint in hints if hint in self._latest), None)
        if call and call.was_named_again and text and not name:
            name = call.name
            fragment = fragment | {"type": call.fields.get("type"), "function": function | {"name": name}}
            function = fragment["function"]
        if call is None or self._starts_another(call, call_id, index, name, text):
            call = _Call(index)
            self._calls.append(call)
            self._latest |= dict.fromkeys(hints, call)
        elif call_id:
            self._latest |= {(call_id, None): call, (None, call.index): call, (None, None): call}
        if name != call.name:
            call.name += name
        if text.lstrip().startswith("{") and call.is_restated_by(text):
            call.arguments.clear()
        call.was_named_again = bool(name) and not text and call.has_whole_arguments()
        if isinstance(function.get("arguments"), str):
            call.arguments.append(text)
            fragment = fragment | {"function": without(function, "arguments")}
        _merge(call.fields, without(fragment, "index"), self._growing)

    def _starts_another(self, call: _Call, call_id: Any, index: Any, name: str, text: str) -> bool:
        opens_object = text.lstrip().startswith("{")
        has_new_id = call_id is not None and (call_id, None) not in self._latest and bool(call.fields.get("id"))
        has_new_index = index is not None and (None, index) not in self._latest
        if has_new_id and has_new_index and (name or not text):
            return True
        if not name:
            if has_new_id and not text:
                return call.has_whole_arguments()
            return (has_new_id or has_new_index) and opens_object and call.has_whole_arguments()
        has_arguments = any(call.arguments)
        if has_new_id or has_new_index:
            return name != call.name or not has_arguments or opens_object or not text
        if not call.name:
            return False
        if name != call.name:  # the rest of a name, if nothing else has come yet
            return has_arguments or opens_object or not call.fields.get("id")
        if not (opens_object and call.has_whole_arguments()):
            return False
        return not call.fields.get("id") or not call.is_restated_by(text)

    def assembled(self) -> list[Json]:
        for call in self._calls:
            if call.name:
                call.fields["function"]["name"] = call.name
            if call.arguments:
                call.fields["function"]["arguments"] = joined(call.arguments)
        return in_order([(call.index, call.fields) for call in self._calls])
