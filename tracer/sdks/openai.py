"""The `openai` package, which also sends to Azure."""

import os
from typing import Any, ClassVar

from .base import Connection, ScriptCall
from .origins import Service, same_place
from .stainless import StainlessSdk

AZURE = Service(("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"), "AZURE_OPENAI_ENDPOINT")


class OpenAISdk(StainlessSdk):
    provider = "openai"
    package = "openai"
    service = Service(("OPENAI_API_KEY",), "OPENAI_BASE_URL", "https://api.openai.com/v1")
    script_calls: ClassVar = {
        "openai": ScriptCall("openai.OpenAI().chat.completions.create", ("model", "messages")),
        "openai-responses": ScriptCall("openai.OpenAI().responses.create", ("model", "input")),
    }

    def places(self) -> list[str | None]:
        return [self.service.base_url, AZURE.base_url, os.environ.get("OPENAI_API_VERSION")]

    def service_at(self, url: str) -> Service | None:
        """One gateway can front both OpenAI and Azure. Then one with a key wins, and next the one with this path."""
        services = (self.service, AZURE) if same_place(url, self.service.base_url) else (AZURE, self.service)
        here = [service for service in services if service.is_at(url)]
        return max(here, key=lambda service: service.key_variable is not None, default=None)

    def connect(self, connection: Connection) -> Any:
        url, version = connection.url, connection.api_version
        if version and not url.rstrip("/").endswith("/v1"):
            client = self._azure_client(connection)
        else:
            query = {"api-version": version} if version else None
            client = self.load().OpenAI(base_url=url, api_key=connection.key, default_query=query, **connection.options)
        if connection.is_foreign:
            self.forget_environment(client)
        return client

    def _azure_client(self, connection: Connection) -> Any:
        is_token = connection.key_variable == "AZURE_OPENAI_AD_TOKEN"
        options = connection.options | {"azure_ad_token" if is_token else "api_key": connection.key}
        client = self.load().AzureOpenAI(base_url=connection.url, api_version=connection.api_version, **options)
        if not is_token:
            client._azure_ad_token = None  # older releases take it from the environment, and prefer it to the key
        return client
