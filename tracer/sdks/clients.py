"""Every use of an SDK's private attributes is in this file."""

import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

from ...wire.dialects import DIALECTS, dialect_named, whole_body
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ...wire.reply import Reply
from .. import settings
from ..capture.exchange import read_response
from ..capture.transport import own_call, readable_body, recording
from . import origins
from .origins import AZURE, SERVICES

_Client = TypeVar("_Client")

_NO_KEY = "none"  # the SDKs want one, and a local server takes any
_advice_if_refused: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # by HTTP client


def record(client: _Client) -> _Client:
    """Records every model call that an Anthropic, Cohere or OpenAI client makes, and returns that same client.

    Its `with_options` copies are recorded too. A plain `httpx` or `httpx2` client is also accepted.
    """
    _hook(_http_client(client)).always = True
    if silence := getattr(client, "_set_open_telemetry", None):  # or each call's tokens would be on two spans
        silence(False)
    settings.current()  # fixes where the store is, before the program changes directory
    return client


class _Hook:
    """Replaces an HTTP client's choice of transport, which covers its proxies and mounts too."""

    def __init__(self, http: Any) -> None:
        self._http = weakref.ref(http)  # or the client's connections would wait for the cycle collector
        self.always = False

    def __call__(self, url: Any) -> Any:
        http: Any = self._http()
        transport = type(http)._transport_for_url(http, url)
        return recording(transport) if self.always or own_call.get() else transport


def _hook(http: Any) -> _Hook:
    if not isinstance(http._transport_for_url, _Hook):
        http._transport_for_url = _Hook(http)
    return http._transport_for_url


def wrap_transports(library: Any, wrap: Callable[[Any], Any]) -> Callable[[], None]:
    """Wraps the transport of every client of `httpx` or `httpx2`, present and future. Returns the way back."""
    originals = {kind: kind._transport_for_url for kind in (library.Client, library.AsyncClient)}
    for kind, choose in originals.items():
        kind._transport_for_url = lambda self, url, choose=choose: wrap(choose(self, url))

    def restore() -> None:
        for kind, choose in originals.items():
            kind._transport_for_url = choose

    return restore


@contextmanager
def placeholder_keys() -> Iterator[None]:
    """Lets clients be built where no request will leave the process."""
    missing = [service.key_variables[0] for service in SERVICES.values() if not service.key_variable]
    os.environ.update(dict.fromkeys(missing, _NO_KEY))
    try:
        yield
    finally:
        for name in missing:
            os.environ.pop(name, None)


def _http_client(client: Any) -> Any:
    wrapper = getattr(client, "_client_wrapper", None)
    for candidate in (client, getattr(client, "_client", None), wrapper and wrapper.httpx_client.httpx_client):
        if hasattr(candidate, "_transport_for_url"):
            return candidate
    raise TypeError(f"Expected an Anthropic, Cohere or OpenAI client, not {type(client).__name__}.")


class Sender:
    """Posts raw bodies through a user's SDK client, which keeps its keys and retries.

    The typed methods would refuse fields that they do not know, and so change a recorded request.
    """

    def __init__(self, client: Any, api: str | None = None) -> None:
        self._client, self._http = client, _http_client(client)
        self._library = sys.modules[next(name for name in reversed(_packages(self._http)) if name.startswith("httpx"))]
        provider = next((name for name in _packages(client) if name in SERVICES), None)
        if provider is None:
            raise TypeError(f"Expected an Anthropic, Cohere or OpenAI client, not {type(client).__name__}.")
        is_v1 = provider == "cohere" and not any(kind.__name__.endswith("V2Client") for kind in type(client).__mro__)
        self.dialect = dialect_named(api or ("cohere-v1" if is_v1 else provider))
        if self.dialect.provider != provider:
            raise RunbackError(f"A client of {provider} cannot send {self.dialect.api} requests.")
        self.is_async = isinstance(self._http, self._library.AsyncClient)
        _hook(self._http)

    @property
    def base_url(self) -> str:
        return address_of(self._client).partition("?")[0]

    def send(self, body: Json, headers: Mapping[str, str]) -> Reply | None:
        token = own_call.set(True)
        try:
            return self._read(self._post(body, headers))
        except Exception as error:
            if getattr(error, "status_code", None) in (401, 403) and self._http in _advice_if_refused:
                error.add_note(_advice_if_refused[self._http])
            raise
        finally:
            own_call.reset(token)

    async def asend(self, body: Json, headers: Mapping[str, str]) -> Reply | None:
        token = own_call.set(True)
        try:
            return self._read(await self._post(body, headers))
        finally:
            own_call.reset(token)

    def _post(self, body: Json, headers: Mapping[str, str]) -> Any:
        if self.dialect.provider == "cohere":
            http = self._client._client_wrapper.httpx_client
            sent = {"content-type": "application/json", **headers}
            return http.request(self.dialect.path[1:], method="POST", json=body, headers=sent)
        response_type = sys.modules["httpx2"].Response
        return self._client.post(
            self.dialect.path, body=body, cast_to=response_type, options={"headers": dict(headers)}
        )

    def _read(self, response: Any) -> Reply | None:
        body = read_response(readable_body(response.content, response.headers))
        if not response.is_success:  # only Cohere's raw request returns one
            raise _cohere_error(response, body)
        return self.dialect.read_reply(whole_body(self.dialect, body))


def _packages(instance: object) -> list[str]:
    return [kind.__module__.partition(".")[0] for kind in type(instance).__mro__]


def _cohere_error(response: Any, body: Any) -> Exception:
    """The exception that the SDK's own methods raise for this response."""
    import cohere.errors
    from cohere.core.api_error import ApiError

    for name in cohere.errors.__all__:
        with suppress(TypeError):
            error = getattr(cohere.errors, name)(body=body, headers=dict(response.headers))
            if error.status_code == response.status_code:
                return error
    return ApiError(status_code=response.status_code, headers=dict(response.headers), body=body)


def address_of(client: Any) -> str:
    """Where an SDK client sends its requests, with any query that it adds to them."""
    if wrapper := getattr(client, "_client_wrapper", None):
        return wrapper.get_base_url()
    url, query = str(getattr(client, "base_url", "")), getattr(client, "default_query", None)
    return f"{url}?{urlencode(query)}" if query else url


def connect(
    api: str, base_url: str | None = None, *, key_env: str | None = None, api_version: str | None = None, **options: Any
) -> Any:
    """A client for `base_url`, or for the server that the SDK's environment names.

    The environment's key and headers go only to the origin that they were set for. Any other gets the key in the
    variable `key_env`, or none. `api_version` is Azure's.
    """
    provider = DIALECTS[api].provider
    if base_url is not None:
        origins.check_address(base_url)
    url = base_url or SERVICES[provider].base_url
    service = _service_at(url, provider)
    variable = key_env or (service and service.key_variable)
    if not variable and base_url is None:
        wanted = (service or SERVICES[provider]).key_variables[0]
        raise RunbackError(f"There is no key for {api}. Set {wanted}, or pass --base-url for a local server.")
    key = origins.read_key(variable) if variable else _NO_KEY

    if provider == "anthropic":
        import anthropic

        options["auth_token" if variable == "ANTHROPIC_AUTH_TOKEN" else "api_key"] = key
        client = anthropic.Anthropic(base_url=url, **options)
    elif provider == "cohere":
        import cohere

        client = cohere.ClientV2(key, base_url=url, **options)
    else:
        client = _openai_client(url, variable, key, api_version, options)
    if service is None and provider != "cohere":
        _forget_environment(client)
    if not variable:
        advice = f"Set {service.key_variables[0]}, or" if service else "The environment's key is for another, so"
        _advice_if_refused[_http_client(client)] = (
            f"No key was sent to this server. {advice} name the variable that holds its key with --key-env NAME."
        )
    return client


def _service_at(url: str, provider: str) -> origins.Service | None:
    """Whose variables were set for this origin. One gateway can front both OpenAI and Azure."""
    services = [SERVICES[provider]]
    if provider == "openai":
        services.insert(1 if origins.same_place(url, services[0].base_url) else 0, AZURE)
    here = [service for service in services if service.is_at(url)]
    return max(here, key=lambda service: service.key_variable is not None, default=None)


def _openai_client(url: str, variable: str | None, key: str, api_version: str | None, options: dict[str, Any]) -> Any:
    try:
        import openai
    except ImportError:
        raise RunbackError("OpenAI's APIs need its SDK. Install it with: pip install openai") from None
    if api_version and not url.rstrip("/").endswith("/v1"):
        options["azure_ad_token" if variable == "AZURE_OPENAI_AD_TOKEN" else "api_key"] = key
        return openai.AzureOpenAI(base_url=url, api_version=api_version, **options)
    query = {"api-version": api_version} if api_version else None
    return openai.OpenAI(base_url=url, api_key=key, default_query=query, **options)


def _forget_environment(client: Any) -> None:
    """The SDKs read these from the environment whatever they are given."""
    client._custom_headers = {}
    for name in ("organization", "project", "admin_api_key"):
        if hasattr(client, name):
            setattr(client, name, None)
