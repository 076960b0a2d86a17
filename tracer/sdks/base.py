"""What every SDK adapter does. An adapter imports its SDK only to make a client, since none need be installed."""

import importlib
import inspect
import pprint
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from ...wire.dialects import Dialect
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ..capture.answering import Respond
from . import http_libraries
from .origins import Service
from .patching import Moved, Undo

TIMEOUT_SECONDS = 600  # as Anthropic's and OpenAI's SDKs wait
RETRIES = 2  # as they make

_SCRIPT = '''"""{title} The SDK's environment gives the key and endpoint."""

import {package}

REQUEST = {request}
HEADERS = {headers}

reply = {method}(
    {arguments},
)
print(reply.model_dump_json(indent=2, exclude_none=True))
'''

# Given a path, a body and headers, returns the response, or on an async client something to await for it.
Post = Callable[[str, Json, Mapping[str, str]], Any]


class Connection(NamedTuple):
    """What a client is made from."""

    url: str
    key: str
    key_variable: str | None  # that the key came from
    is_foreign: bool  # the SDK's environment was set for another server, and none of it may go to this one
    api_version: str | None
    options: Json  # `max_retries` and `http_client`, where they were given

    @property
    def retries(self) -> int:
        return self.options.get("max_retries", RETRIES)

    @property
    def uses_found_credentials(self) -> bool:
        """Whether a cloud's SDK may look for the user's credentials as it always does."""
        return self.key_variable is None and not self.is_foreign


class Response(NamedTuple):
    """A successful one, for an SDK that gives no response of `httpx`."""

    content: bytes
    headers: Mapping[str, str]
    is_success: bool = True


class ScriptCall(NamedTuple):
    method: str
    required: tuple[str, ...]  # the request's fields that the method takes no call without


class Sdk(ABC):
    provider: ClassVar[str]  # as its dialects name it
    package: ClassVar[str]
    distribution: ClassVar[str | None] = None  # to install, where that is not the package's name
    service: ClassVar[Service]
    client_attribute: ClassVar[str]  # a public one, which tells its clients from its other objects
    header_prefix: ClassVar[str]  # of headers that it adds to every request
    script_calls: ClassVar[dict[str, ScriptCall]]  # by API
    # The SDK's methods refuse fields that they do not know, so a script passes the whole request through these.
    script_extras: ClassVar[tuple[str, ...]]
    recording_environment: ClassVar[dict[str, str]] = {}  # for a program that `exec` runs
    # Of an SDK that can send without `httpx`. Once one is imported, the methods under "Every client" are given it.
    # `startup/sitecustomize.py` names them too.
    patched_modules: ClassVar[tuple[str, ...]] = ()

    # A user's client

    def made(self, client: Any) -> bool:
        return bool(self._class_names(client)) and hasattr(client, self.client_attribute)

    def is_async(self, client: Any) -> bool:
        return any(name.startswith("Async") for name in self._class_names(client))

    def _class_names(self, client: Any) -> list[str]:
        return http_libraries.class_names(client, (self.package,))

    def usual_api(self, client: Any) -> str:
        return self.provider

    @abstractmethod
    def http_client(self, client: Any) -> Any:
        """The `httpx` or `httpx2` client that it sends with, or `None` if that is not where it was."""

    def hook(self, client: Any, *, always: bool) -> None:
        """Records all its calls, or else only those of Runback's own loop. Raises `Moved` if it cannot."""
        http_libraries.hook(self.http_client(client), always=always)

    @abstractmethod
    def address(self, client: Any) -> str:
        """Where it sends its requests, with any query that it adds to them."""

    @abstractmethod
    def poster(self, client: Any) -> Post:
        """Sends raw bodies with the client's keys and retries. Raises `Moved` if it cannot."""

    def error_for(self, status: int, headers: Mapping[str, str], body: Any) -> Exception:
        """What the SDK's own methods raise for a response that a `Post` returned as it was."""
        return RunbackError(f"The server answered HTTP {status}.")

    def refusal_in(self, error: Exception) -> tuple[int, Any, Mapping[str, str]] | None:
        """The response's status, body and headers, for an SDK whose errors have no `status_code`."""
        return None

    def unretried_error(self) -> type[Exception] | None:
        """A class that an exception from the transport must have, to reach the caller as itself."""
        return None

    # Every client

    def record_all(self, module: ModuleType) -> Undo:
        raise NotImplementedError

    def intercept(self, module: ModuleType, respond: Respond) -> Undo:
        raise NotImplementedError

    def go_without_credentials(self, module: ModuleType) -> Undo:
        """Lets model calls be made with none of a cloud's credentials, since they will not leave the process."""
        raise NotImplementedError

    def placeholder_variables(self) -> list[str]:
        """Those that must be set for a client to be built, and are not."""
        return [] if self.service.key_variable else [self.service.key_variables[0]]

    # A client of Runback's own

    def load(self) -> ModuleType:
        try:
            return importlib.import_module(self.package)
        except ModuleNotFoundError:
            raise RunbackError(
                f"Sending to {self.provider} needs its SDK. Install it with: pip install {self.distribution or self.package}"
            ) from None

    def usual_url(self) -> str:
        """Where the environment has it send."""
        return self.service.base_url

    def service_name(self, url: str) -> str:
        """Where a provider has several services that cannot read each other's replies, which one this is."""
        return self.provider

    def finds_credentials(self, url: str) -> bool:
        """Whether it has a cloud's ways to find them for this server, and so needs no key in a variable."""
        return False

    def places(self) -> list[str | None]:
        """Everything in the environment that decides where a request goes."""
        return [self.usual_url()]

    def service_at(self, url: str) -> Service | None:
        """Whose variables were set for this origin."""
        return self.service if self.service.is_at(url) else None

    @abstractmethod
    def connect(self, connection: Connection) -> Any: ...

    # Export

    def script(self, dialect: Dialect, request: Json, headers: Mapping[str, str], title: str) -> str:
        """Python that sends the request with this SDK alone. The request is in it only as a literal."""
        if dialect.api not in self.script_calls:
            raise RunbackError(f"The {self.package} package has no method that sends {dialect.api} requests.")
        call = self.script_calls[dialect.api]
        arguments = [f'{name}=REQUEST["{name}"]' for name in call.required]
        return _SCRIPT.format(
            title=title,
            package=self.package,
            request=literal(request),
            headers=repr(dict(headers)),
            method=call.method,
            arguments=",\n    ".join([*arguments, *self.script_extras]),
        )


def literal(value: object) -> str:
    return pprint.pformat(value, width=110, sort_dicts=False)


def require_signature(method: Any, *keywords: str) -> None:
    """Raises `Moved` unless the method takes a path and these keywords."""
    try:
        inspect.signature(method).bind("path", **dict.fromkeys(keywords))
    except TypeError:
        raise Moved from None
