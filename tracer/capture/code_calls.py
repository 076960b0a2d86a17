"""Calls that a model makes by writing code, as smolagents' CodeAgent has it do.

No request holds what such a call returned, so it is recorded here. A rerun could not answer the call otherwise.
"""

import os
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec

from ...wire.jsontext import Json, as_object, dumps
from ...wire.reply import Reply
from ..never_raise import harmless
from . import raised

if TYPE_CHECKING:
    from .exchange import Exchange
    from .recorder import Recorder

_LARGEST_BYTES = 2**20
_LONGEST_SECONDS = 600  # that code is taken to run, since a run outside a scope has no end

tool_names: list[str] = []  # of the functions under `@tracer.tool`


class _Code(NamedTuple):
    """A run's latest reply, whose text calls some of the tools."""

    recorder: "Recorder"
    step: int
    names: list[str]
    asked_at: float
    written_at: float

    @property
    def may_be_running(self) -> bool:
        run = self.recorder
        is_current = self.step == run.steps and not run.has_ended and run.pid == os.getpid()
        return is_current and time.perf_counter() - self.written_at < _LONGEST_SECONDS


_written: deque[_Code] = deque(maxlen=64)


def note(exchange: "Exchange", reply: Reply) -> None:
    if not tool_names:
        return
    arguments = (value for call in reply.message.calls for value in as_object(call.arguments).values())
    text = "\n".join([reply.message.text, *(value for value in arguments if isinstance(value, str))])
    if not (names := [name for name in tool_names if f"{name}(" in text]):
        return
    request = exchange.request
    offered = b"".join(request.split.fields.get(field) or b"" for field in request.dialect.tool_fields)
    if names := [name for name in names if dumps(name) not in offered]:  # else the text only speaks of a tool call
        _written.append(_Code(exchange.recorder, exchange.step, names, exchange.started, time.perf_counter()))


def find(name: str, arguments: Mapping[str, Any], within: "Recorder | None") -> "CodeCall | None":
    """The call, if a model's code makes it. Outside a run's scope it must be clear whose code that is."""
    latest = [code for code in list(_written) if name in code.names and code.may_be_running]
    if within:
        latest = [code for code in latest if code.recorder is within]
    if not latest or any(other.written_at > latest[-1].asked_at for other in latest[:-1]):
        return None
    return CodeCall(latest[-1], name, plain_arguments(arguments))


class CodeCall:
    """A context manager, like `ToolTiming`. A result that is not JSON, or is very large, is not recorded."""

    def __init__(self, code: _Code, name: str, arguments: Json) -> None:
        self._code, self._name, self._arguments = code, name, arguments

    def __enter__(self) -> Self:
        return self

    @harmless
    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception):
            self._write({"raised": raised.as_data(error)})

    @harmless
    def returned(self, value: Any) -> None:
        with suppress(TypeError, RecursionError):
            self._write({"result": as_json(value)})

    def _write(self, ending: Json) -> None:
        write(self._code.recorder, self._code.step, {"name": self._name}, {"arguments": self._arguments} | ending)


def write(recorder: "Recorder", step: int, which: Json, values: Json) -> None:
    if len(dumps(values)) <= _LARGEST_BYTES:
        recorder.add_code_call(step, dumps(which | recorder.redactor.data(values)))


def plain_arguments(arguments: Mapping[str, Any]) -> Json:
    """As JSON, with only the type's name for a value that is not, such as a framework's context."""
    plain = {}
    for name, value in arguments.items():
        try:
            plain[name] = as_json(value)
        except (TypeError, RecursionError):
            plain[name] = f"<{type(value).__name__}>"
    plain.pop("self", None)
    return plain


def as_json(value: Any) -> Any:
    return msgspec.to_builtins(value, str_keys=True, enc_hook=_dump_model)


def _dump_model(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
