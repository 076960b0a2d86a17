"""The program's side of a rerun: it passes its model calls and its tools' calls to the Runback that started it."""

import inspect
import os
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, get_type_hints
from urllib.parse import urlsplit

import msgspec

from ..wire.errors import RunbackError
from ..wire.jsontext import Json, dumps, loads
from .capture import current, proxied
from .capture.answering import Served
from .capture.code_calls import plain_arguments
from .capture.raised import as_exception
from .endpoints import find_endpoint, reply_fetched_at
from .sdks.every_client import intercept_library

MODEL_PATH, TOOL_PATH = "/model", "/tool"
ADDRESS = os.environ.get(current.RERUN_VARIABLE)  # none outside a rerun


class ModelCall(msgspec.Struct):
    """Answered with a `Served`, or `None` if the request is to go out as it is."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes


class ToolUse(msgspec.Struct):
    """Answered with a `ToolAnswer`, or `None` if the function is to run."""

    name: str
    arguments: Json
    read_only: bool | None


class ToolAnswer(msgspec.Struct):
    text: str = ""  # as the model was given it
    value: Any = None  # what that text reads as
    is_text: bool = False  # the function is known to have returned a string
    raised: Json | None = None
    is_tuple: bool = False

    def as_returned_by(self, function: Callable[..., Any]) -> Any:
        """The program will write it out again, so it must have the type that the function's own result had."""
        if self.raised:
            raise as_exception(self.raised)
        try:
            annotation = get_type_hints(inspect.unwrap(function)).get("return")
        except Exception:  # a name in an annotation need not exist at run time
            annotation = None
        if self.is_text or annotation is str:
            return self.value if isinstance(self.value, str) else self.text
        value = tuple(self.value) if self.is_tuple else self.value
        try:
            import pydantic

            return pydantic.TypeAdapter(annotation).validate_python(value) if annotation else value
        except Exception:  # pydantic is absent, does not know the type, or was given an error's text
            return value


def hook(library: ModuleType) -> None:
    """Relays the model calls of every client that sends through this module."""
    intercept_library(library, respond, is_slow=True)


def respond(method: str, url: str, headers: Mapping[str, str], body: bytes) -> Served | None:
    url = proxied.original(url)
    if not may_be_model_call(url):
        return None
    return msgspec.convert(_ask(MODEL_PATH, ModelCall(method, url, dict(headers), body)), Served | None)


def may_be_model_call(url: str) -> bool:
    return bool(find_endpoint(url) or reply_fetched_at(url))


def ask_for_tool(name: str, arguments: Mapping[str, Any], read_only: bool | None) -> ToolAnswer | None:
    answer = _ask(TOOL_PATH, ToolUse(name, plain_arguments(arguments), read_only))
    return None if answer is None else ToolAnswer(**answer)


def _ask(path: str, question: msgspec.Struct) -> Any:
    """Never returns if the rerun ends with this question, since the program is then stopped."""
    from http.client import HTTPConnection

    address = urlsplit(ADDRESS or "")
    connection = HTTPConnection(address.netloc)
    try:
        connection.request("POST", address.path + path, dumps(question))
        response = connection.getresponse()
        if response.status != 200:
            raise RunbackError("The rerun that started this program is over.")
        return loads(response.read())
    finally:
        connection.close()
