"""The `cohere` package."""

import importlib
import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

from ...wire.jsontext import Json
from .base import Connection, Post, ScriptCall, Sdk, require_signature
from .origins import Service
from .patching import Moved


class CohereSdk(Sdk):
    provider = "cohere"
    package = "cohere"
    service = Service(("CO_API_KEY", "COHERE_API_KEY"), "CO_API_URL", "https://api.cohere.com")
    client_attribute = "tokenize"
    header_prefix = "x-fern-"
    script_calls: ClassVar = {
        "cohere": ScriptCall("cohere.ClientV2().chat", ("model", "messages")),
        "cohere-v1": ScriptCall("cohere.Client().chat", ("message",)),
    }
    script_extras = ('request_options={"additional_body_parameters": REQUEST, "additional_headers": HEADERS}',)

    def usual_api(self, client: Any) -> str:
        is_v2 = any(name.endswith("V2Client") for name in self._class_names(client))
        return "cohere" if is_v2 else "cohere-v1"

    def http_client(self, client: Any) -> Any:
        return getattr(_retrying_client(client), "httpx_client", None)

    def address(self, client: Any) -> str:
        try:
            return client._client_wrapper.get_base_url()
        except AttributeError:
            raise Moved from None

    def poster(self, client: Any) -> Post:
        http = _retrying_client(client)
        require_signature(getattr(http, "request", None), "method", "json", "headers")

        def post(path: str, body: Json, headers: Mapping[str, str]) -> Any:
            sent = {"content-type": "application/json", **headers}
            return http.request(path.removeprefix("/"), method="POST", json=body, headers=sent)

        return post

    def error_for(self, status: int, headers: Mapping[str, str], body: Any) -> Exception:
        errors = importlib.import_module("cohere.errors")
        for name in errors.__all__:
            with suppress(TypeError):
                error = getattr(errors, name)(body=body, headers=dict(headers))
                if error.status_code == status:
                    return error
        general = importlib.import_module("cohere.core.api_error").ApiError
        return general(status_code=status, headers=dict(headers), body=body)

    def connect(self, connection: Connection) -> Any:
        make = self.load().ClientV2
        options = dict(connection.options)
        if "http_client" in options:
            options["httpx_client"] = options.pop("http_client")
        if "max_retries" not in inspect.signature(make).parameters:  # as in version 5, which takes it with each request
            options.pop("max_retries", None)
        return make(connection.key, base_url=connection.url, **options)


def _retrying_client(client: Any) -> Any:
    """The SDK's own layer over `httpx`, which adds the base URL, the key and retries."""
    return getattr(getattr(client, "_client_wrapper", None), "httpx_client", None)
