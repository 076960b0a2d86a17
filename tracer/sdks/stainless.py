"""What the SDKs that Stainless generates, Anthropic's and OpenAI's, have in common."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any
from urllib.parse import urlencode

from ...wire.jsontext import Json
from .base import Post, Sdk, require_signature
from .http_libraries import library_of
from .patching import Moved


class StainlessSdk(Sdk):
    client_attribute = "with_options"
    header_prefix = "x-stainless-"
    script_extras = ("extra_body=REQUEST", "extra_headers=HEADERS", "timeout=600")

    def http_library(self) -> ModuleType:
        """`httpx2`, or `httpx` in older releases. The SDK refuses a client of the other."""
        return library_of(self.load().DefaultHttpxClient)

    def http_client(self, client: Any) -> Any:
        return getattr(client, "_client", None)

    def address(self, client: Any) -> str:
        url, query = str(client.base_url), getattr(client, "default_query", None)
        return f"{url}?{urlencode(query)}" if query else url

    def poster(self, client: Any) -> Post:
        require_signature(getattr(client, "post", None), "body", "cast_to", "options")
        response_type = library_of(type(client.base_url)).Response

        def post(path: str, body: Json, headers: Mapping[str, str]) -> Any:
            return client.post(path, body=body, cast_to=response_type, options={"headers": dict(headers)})

        return post

    def forget_environment(self, client: Any) -> None:
        """The SDKs read these from the environment whatever they are given."""
        if not hasattr(client, "_custom_headers"):
            raise Moved
        client._custom_headers = {}
        for name in ("organization", "project", "admin_api_key"):
            if hasattr(client, name):
                setattr(client, name, None)
