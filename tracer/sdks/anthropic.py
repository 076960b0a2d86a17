"""The `anthropic` package."""

import sys
from typing import Any, ClassVar

from .base import Connection, ScriptCall
from .origins import Service
from .stainless import StainlessSdk


class AnthropicSdk(StainlessSdk):
    provider = "anthropic"
    package = "anthropic"
    service = Service(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "ANTHROPIC_BASE_URL", "https://api.anthropic.com")
    script_calls: ClassVar = {
        "anthropic": ScriptCall("anthropic.Anthropic().messages.create", ("model", "max_tokens", "messages"))
    }
    # Here and in `hook`: with the SDK's own spans, each call's tokens would be on two.
    recording_environment: ClassVar = {"ANTHROPIC_OPEN_TELEMETRY": "false"}

    def hook(self, client: Any, *, always: bool) -> None:
        super().hook(client, always=always)
        if always and hasattr(client, "_set_open_telemetry"):
            client._set_open_telemetry(False)

    def unretried_error(self) -> type[Exception] | None:
        """The SDK retries any exception but its own, and then calls it a connection error."""
        return getattr(sys.modules.get(self.package), "AnthropicError", None)

    def connect(self, connection: Connection) -> Any:
        is_token = connection.key_variable == "ANTHROPIC_AUTH_TOKEN"
        given, other = ("auth_token", "api_key") if is_token else ("api_key", "auth_token")
        client = self.load().Anthropic(base_url=connection.url, **{given: connection.key}, **connection.options)
        setattr(client, other, None)  # older releases fill it from the environment, and send both
        if connection.is_foreign:
            self.forget_environment(client)
        return client
