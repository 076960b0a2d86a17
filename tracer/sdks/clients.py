"""Recording a client, sending through one and making one, whichever SDK it is of."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from ...wire.dialects import dialect_named, whole_body
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ...wire.reply import Reply
from .. import settings
from ..capture.exchange import read_response
from ..capture.transport import own_call
from . import SDKS, Sdk, http_libraries, origins, sdk_for
from .base import Connection
from .http_libraries import not_known, report_unrecorded
from .patching import Moved

_Client = TypeVar("_Client")

_NO_KEY = "none"  # the SDKs want one, and a local server takes any
_advice_if_refused: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # by client


def record(client: _Client) -> _Client:
    """Records every model call that a client of Anthropic, Cohere, OpenAI, Gemini or Bedrock makes, and returns it.

    Its `with_options` copies are recorded too. A plain `httpx` or `httpx2` client is also accepted.
    """
    sdk = None if http_libraries.is_client(client) else _sdk_of(client)
    try:
        if sdk:
            sdk.hook(client, always=True)
        else:
            http_libraries.hook(client, always=True)
    except Moved:
        report_unrecorded(sdk.package if sdk else http_libraries.library_of(type(client)).__name__)
    settings.current()  # fixes where the store is, before the program changes directory
    return client


@contextmanager
def _needed_for_sending(sdk: Sdk) -> Iterator[None]:
    try:
        yield
    except Moved:
        raise RunbackError(f"Nothing can be sent: {not_known(sdk.package)}") from None


def _sdk_of(client: Any, *, or_lookalike: bool = True) -> Sdk:
    """A lookalike is a wrapper around a client, or a client that was generated in the same way, such as Groq's."""
    for sdk in SDKS.values():
        if sdk.made(client):
            return sdk
    if or_lookalike:
        for sdk in SDKS.values():
            if http_libraries.is_client(sdk.http_client(client)):
                return sdk
    raise TypeError(
        f"Expected an Anthropic, Cohere or OpenAI client, google-genai's, or boto3's for bedrock-runtime, "
        f"not {type(client).__name__}."
    )


class Sender:
    """Posts raw bodies through a user's SDK client, which keeps its keys and retries.

    The typed methods would refuse fields that they do not know, and so change a recorded request. A replay is judged
    by its records, so it cannot go on without them; an `Agent` can, and passes `needs_records=False`.
    """

    def __init__(self, client: Any, api: str | None = None, *, needs_records: bool = True) -> None:
        self._client = client
        self._sdk = sdk = _sdk_of(client, or_lookalike=False)
        self.dialect = dialect_named(api or sdk.usual_api(client))
        if self.dialect.provider != sdk.provider:
            raise RunbackError(f"A client of {sdk.provider} cannot send {self.dialect.api} requests.")
        self.is_async = sdk.is_async(client)
        with _needed_for_sending(sdk):
            self._post = sdk.poster(client)
            try:
                sdk.hook(client, always=False)
            except Moved:
                if needs_records:
                    raise
                report_unrecorded(sdk.package)

    @property
    def base_url(self) -> str:
        return address_of(self._client).partition("?")[0]

    def send(self, body: Json, headers: Mapping[str, str]) -> Reply | None:
        with self._own_call():
            return self._read(self._post(*self.dialect.address(body), headers))

    def fetch(self, body: Json, headers: Mapping[str, str]) -> Any:
        """The response itself: its JSON, or the text of its stream."""
        with self._own_call():
            return self._body_of(self._post(*self.dialect.address(body), headers))

    async def asend(self, body: Json, headers: Mapping[str, str]) -> Reply | None:
        with self._own_call():
            return self._read(await self._post(*self.dialect.address(body), headers))

    @contextmanager
    def _own_call(self) -> Iterator[None]:
        token = own_call.set(True)
        try:
            yield
        except Exception as error:
            if refusal := self._sdk.refusal_in(error):  # so that retries and messages treat every SDK's alike
                vars(error).update(zip(("status_code", "body", "headers"), refusal, strict=True))
            if getattr(error, "status_code", None) in (401, 403) and self._client in _advice_if_refused:
                error.add_note(_advice_if_refused[self._client])
            raise
        finally:
            own_call.reset(token)

    def _read(self, response: Any) -> Reply | None:
        return self.dialect.read_reply(whole_body(self.dialect, self._body_of(response)))

    def _body_of(self, response: Any) -> Any:
        content_type = response.headers.get("content-type", "")
        body = read_response(self.dialect.readable_response(response.content, content_type))
        if not response.is_success:
            raise self._sdk.error_for(response.status_code, response.headers, body)
        return body


def address_of(client: Any) -> str:
    """Where an SDK client sends its requests, with any query that it adds to them."""
    sdk = _sdk_of(client, or_lookalike=False)
    with _needed_for_sending(sdk):
        return sdk.address(client)


def connect(
    api: str,
    base_url: str | None = None,
    *,
    key_env: str | None = None,
    api_version: str | None = None,
    max_retries: int | None = None,
    http_client: object = None,
) -> Any:
    """A client for `base_url`, or for the server that the SDK's environment names.

    The environment's key and headers go only to the origin that they were set for. Any other gets the key in the
    variable `key_env`, or none. `api_version` is Azure's.
    """
    sdk = sdk_for(dialect_named(api))
    if base_url is not None:
        origins.check_address(base_url)
    url = base_url or sdk.usual_url()
    service = sdk.service_at(url)
    variable = key_env or (service.key_variable if service else None)
    has_credentials = bool(variable or (service and sdk.finds_credentials(url)))
    if not has_credentials and base_url is None:
        wanted = (service or sdk.service).key_variables[0]
        raise RunbackError(f"There is no key for {api}. Set {wanted}, or pass --base-url for a local server.")
    key = origins.read_key(variable) if variable else _NO_KEY

    options = {"max_retries": max_retries, "http_client": http_client}
    given = {name: value for name, value in options.items() if value is not None}
    with _needed_for_sending(sdk):
        client = sdk.connect(Connection(url, key, variable, service is None, api_version, given))
    if not has_credentials:
        advice = (
            f"Set {service.key_variables[0]}, or"
            if service
            else "The key in your environment is for another server, so"
        )
        _advice_if_refused[client] = (
            f"No key was sent to this server. {advice} name the variable that holds its key with --key-env NAME."
        )
    return client
