"""The `google-genai` package, which sends to the Gemini API and to Vertex AI."""

import importlib
import os
import re
from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from ...wire.dialects import Dialect, gemini
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ..capture import bodies, off_loop
from ..capture.answering import Respond
from ..capture.transport import own_call
from ..endpoints import find_endpoint
from ..never_raise import report_once
from . import http_libraries
from .base import TIMEOUT_SECONDS, Connection, Post, Response, Sdk, literal, require_signature
from .origins import Service, host_of
from .patching import Moved, Undo, hook_object, patch_classes

_KEYS = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
_VERTEX = Service(_KEYS, "GOOGLE_VERTEX_BASE_URL")
_VERTEX_VERSION = "v1beta1"
_VERTEX_HOST = re.compile(r"([a-z0-9-]+-)?aiplatform(\.[a-z]+\.rep|\.mtls)?\.googleapis\.com")
_BASE_URL = re.compile(
    r"(?P<root>.*?)(/(?P<version>v\d\w*))?(/projects/(?P<project>[^/]+)/locations/(?P<location>[^/]+))?/*"
)
_SCRIPT = '''"""{title} The SDK's environment gives the key and endpoint."""

from google import genai

MODEL = {model}
REQUEST = {request}
HEADERS = {headers}

# The method refuses fields that it does not know, so the request replaces what it builds.
options = {{"extra_body": REQUEST, "headers": HEADERS}}
with genai.Client() as client:
    reply = client.models.generate_content(model=MODEL, contents="-", config={{"http_options": options}})
print(reply.model_dump_json(indent=2, exclude_none=True, exclude={{"sdk_http_response"}}))
'''


class _Place(NamedTuple):
    """A base URL, which on Vertex AI goes as far as the location."""

    root: str
    version: str | None
    project: str | None
    location: str | None

    @classmethod
    def at(cls, url: str) -> "_Place":
        found = _BASE_URL.fullmatch(url)
        assert found
        return cls(**found.groupdict())

    @property
    def is_vertex(self) -> bool:
        return bool(self.project or self.version == _VERTEX_VERSION or _VERTEX_HOST.fullmatch(host_of(self.root)))


class GoogleSdk(Sdk):
    provider = "google"
    package = "google.genai"
    distribution = "google-genai"
    service = Service(_KEYS, "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com")
    client_attribute = "models"
    header_prefix = "x-goog-api-client"
    patched_modules = ("google.genai._api_client",)

    # A user's client

    def _class_names(self, client: Any) -> list[str]:
        return [kind.__name__ for kind in client.__class__.__mro__ if kind.__module__ == "google.genai.client"]

    def usual_api(self, client: Any) -> str:
        return "gemini"

    def http_client(self, client: Any) -> Any:
        return getattr(getattr(client, "_api_client", None), "_httpx_client", None)

    def hook(self, client: Any, *, always: bool) -> None:
        """A client and its `aio` share all that this touches."""
        super().hook(client, always=always)
        api = client._api_client
        asynchronous = getattr(api, "_async_httpx_client", None)
        if asynchronous is not None:
            http_libraries.hook(asynchronous, always=always)
        if hasattr(asynchronous, "_client_for_running_loop"):
            hook_object(asynchronous, "_client_for_running_loop", partial(_hooked_client, always), always=always)
        hook_object(api, "_get_aiohttp_session", partial(_recording_session, always), always=always)
        if hasattr(api, "_use_google_auth_sync") and api._use_google_auth_sync():
            report_once("mtls", "sync calls to Vertex AI with a client certificate are not recorded.")

    def address(self, client: Any) -> str:
        try:
            api = client._api_client
            url = api._build_request("post", _own_path(api, "models/m:generateContent"), {}).url
        except AttributeError:
            raise Moved from None
        endpoint = find_endpoint(url)
        if endpoint is None:  # a gateway that takes every call at one address
            return url
        return f"{endpoint.base_url}?api-version={endpoint.api_version}" if endpoint.api_version else endpoint.base_url

    def poster(self, client: Any) -> Post:
        api: Any = getattr(client, "_api_client", None)
        require_signature(getattr(api, "request", None), "path", "request_dict", "http_options")

        def arguments(path: str, body: Json, headers: Mapping[str, str]) -> tuple[Any, ...]:
            own_path = _own_path(api, path.removeprefix(f"/{gemini.VERSION}/"))
            return "post", own_path, dict(body), {"headers": dict(headers)} if headers else None

        def post(path: str, body: Json, headers: Mapping[str, str]) -> Response:
            if path.endswith("?alt=sse"):
                return _streamed(list(api.request_streamed(*arguments(path, body, headers))))
            return _whole(api.request(*arguments(path, body, headers)))

        async def apost(path: str, body: Json, headers: Mapping[str, str]) -> Response:
            if path.endswith("?alt=sse"):
                return _streamed(
                    [event async for event in await api.async_request_streamed(*arguments(path, body, headers))]
                )
            return _whole(await api.async_request(*arguments(path, body, headers)))

        return apost if self.is_async(client) else post

    def refusal_in(self, error: Any) -> tuple[int, Any, Mapping[str, str]] | None:
        if not isinstance(error, importlib.import_module("google.genai.errors").APIError):
            return None
        return error.code, error.details, getattr(error.response, "headers", {})

    # Every client. Those that send with httpx are reached through that library.

    def record_all(self, module: ModuleType) -> Undo:
        return patch_classes(module, {"BaseApiClient._get_aiohttp_session": partial(_recording_session, True)})

    def intercept(self, module: ModuleType, respond: Respond) -> Undo:
        """Makes it send with httpx, where its calls are answered."""
        newer = [
            name for name in ("_use_google_auth_sync", "_use_google_auth_async") if hasattr(module.BaseApiClient, name)
        ]
        return patch_classes(module, {f"BaseApiClient.{name}": lambda *_: False for name in ("_use_aiohttp", *newer)})

    def placeholder_variables(self) -> list[str]:
        """Other libraries read GOOGLE_API_KEY too, such as a tool's for search."""
        return [] if self.service.key_variable else ["GEMINI_API_KEY"]

    def go_without_credentials(self, module: ModuleType) -> Undo:
        async def no_token(*_: object) -> str:
            return "none"

        stand_ins = {"BaseApiClient._access_token": lambda *_: "none", "BaseApiClient._async_access_token": no_token}
        return patch_classes(module, stand_ins)

    # A client of Runback's own

    def usual_url(self) -> str:
        uses_vertex = os.environ.get("GOOGLE_GENAI_USE_ENTERPRISE") or os.environ.get("GOOGLE_GENAI_USE_VERTEXAI", "")
        if uses_vertex.lower() not in ("true", "1"):
            return self.service.base_url
        project, location = os.environ.get("GOOGLE_CLOUD_PROJECT"), os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
        root = _VERTEX.base_url or _vertex_root(location if project else "global")
        return f"{root}/{_VERTEX_VERSION}" + (f"/projects/{project}/locations/{location}" if project else "")

    def service_at(self, url: str) -> Service | None:
        place = _Place.at(url)
        if not place.is_vertex:
            return super().service_at(url)
        is_googles = url.startswith("https://") and _VERTEX_HOST.fullmatch(host_of(url))
        if not (_VERTEX.is_at(url) if _VERTEX.base_url else is_googles):
            return None
        return _VERTEX._replace(key_variables=()) if place.project else _VERTEX  # as the SDK chooses

    def service_name(self, url: str) -> str:
        return "Vertex AI" if _Place.at(url).is_vertex else "Gemini API"

    def finds_credentials(self, url: str) -> bool:
        return _Place.at(url).project is not None

    def connect(self, connection: Connection) -> Any:
        place, make = _Place.at(connection.url), self.load().Client
        options = {
            "base_url": place.root,
            "api_version": place.version or (_VERTEX_VERSION if place.is_vertex else connection.api_version),
            "timeout": TIMEOUT_SECONDS * 1000,
            "retry_options": {"attempts": connection.retries + 1},
            "httpx_client": connection.options.get("http_client"),
            "client_args": {"follow_redirects": True},  # with any of these, it sends through httpx
        }
        if place.project and connection.uses_found_credentials:
            where = {"project": place.project, "location": place.location}
            return make(vertexai=True, credentials=_default_credentials(), **where, http_options=options)
        if place.project:  # the SDK puts none in the path when it has a key
            options["api_version"] += f"/projects/{place.project}/locations/{place.location}"
        return make(vertexai=place.is_vertex, api_key=connection.key, http_options=options)

    def script(self, dialect: Dialect, request: Json, headers: Mapping[str, str], title: str) -> str:
        body = dialect.address(request)[1]
        values = {"model": request.get("model"), "request": body, "headers": dict(headers)}
        return _SCRIPT.format(title=title, **{name: literal(value) for name, value in values.items()})


def _own_path(api: Any, path: str) -> str:
    """A path as the client takes it, which adds its own version and project."""
    return f"publishers/google/{path}" if api.vertexai and path.startswith("models/") else path


def _whole(response: Any) -> Response:
    return Response(response.body.encode(), {"content-type": "application/json"})


def _streamed(events: list[Any]) -> Response:
    text = "".join(f"data: {event.body}\n\n" for event in events)
    return Response(text.encode(), {"content-type": "text/event-stream"})


def _vertex_root(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def _default_credentials() -> Any:
    auth = importlib.import_module("google.auth")
    try:
        return auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]
    except auth.exceptions.DefaultCredentialsError:
        raise RunbackError(
            "There are no Google Cloud credentials for Vertex AI. Run `gcloud auth application-default login`, "
            "or name the variable that holds an API key with --key-env NAME."
        ) from None


def _hooked_client(always: bool, choose: Any, outer: Any) -> Any:
    """The SDK's async client sends through one of its own for each event loop."""
    inner = choose(outer)
    http_libraries.hook(inner, always=always)
    return inner


async def _recording_session(always: bool, get_session: Any, api: Any) -> Any:
    """Where aiohttp is installed, the SDK sends its async calls with it."""
    session = await get_session(api)
    if not isinstance(session, _RecordingSession):
        session = _RecordingSession(session)
    session.always |= always  # older releases keep the session that this returns
    return session


class _RecordingSession:
    def __init__(self, inner: Any) -> None:
        self._inner, self.always = inner, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def request(self, method: str, url: Any, **options: Any) -> Any:
        if self.always or own_call.get():
            return self._recorded(method, url, options)
        return self._inner.request(method, url, **options)

    async def _recorded(self, method: str, url: Any, options: Json) -> Any:
        headers, body = dict(options.get("headers") or {}), options.get("data")
        exchange = await off_loop.begin(partial(bodies.begin, method, str(url), headers, body), body)
        if exchange is None:
            return await self._inner.request(method, url, **options)
        try:
            response = await self._inner.request(method, url, **options | {"headers": headers})
        except BaseException as error:
            exchange.finish(error)
            raise
        bodies.follow_aiohttp(exchange, getattr(response, "_response", response))  # google-auth wraps it
        return response
