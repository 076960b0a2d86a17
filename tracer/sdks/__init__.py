"""One adapter per SDK. Every use of an SDK's or an HTTP library's private attributes is in this package."""

from ...wire.dialects import Dialect
from ...wire.errors import RunbackError
from .anthropic import AnthropicSdk
from .aws import AwsSdk
from .base import Sdk
from .cohere import CohereSdk
from .google import GoogleSdk
from .openai import OpenAISdk

__all__ = ["SDKS", "Sdk", "sdk_for"]

SDKS: dict[str, Sdk] = {sdk.provider: sdk for sdk in (AnthropicSdk(), CohereSdk(), OpenAISdk(), GoogleSdk(), AwsSdk())}


def sdk_for(dialect: Dialect) -> Sdk:
    if dialect.provider not in SDKS:
        raise RunbackError(f"Runback has no SDK that sends {dialect.api} requests.")
    return SDKS[dialect.provider]
