"""What an SDK's exception says about trying again."""

import math
from collections.abc import Mapping
from contextlib import suppress

from ...runs.display.wording import shortened
from ...tracer import settings
from ...tracer.capture.error_text import error_text
from ...tracer.journal.delivery import seconds_until
from ...tracer.masking.redactor import Redactor

_LONGEST_MESSAGE = 500
_UNREACHABLE = ("APIConnectionError", "TransportError", "ConnectionError", "HTTPClientError")


def is_rate_limit(error: Exception) -> bool:
    """Whether it will lift by itself. OpenAI also answers 429 to an account with no credit left."""
    is_final = _headers(error).get("x-should-retry") == "false" or getattr(error, "code", None) == "insufficient_quota"
    return _status(error) in (429, 529) and not is_final


def may_pass(error: Exception) -> bool:
    """Whether it is one of the other faults that the SDKs retry."""
    if advice := _headers(error).get("x-should-retry"):
        return advice == "true"
    status = _status(error)
    return _is_unreachable(error) if status is None else status in (408, 409) or status >= 500


def holds_for_any_request(error: Exception) -> bool:
    """Whether the key, the account or the server is at fault, and not what was asked."""
    return _status(error) in (401, 402, 403, 429) or _is_unreachable(error)


def seconds_to_wait(error: Exception) -> float:
    """What the provider asked for, or zero."""
    headers = _headers(error)
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after-ms"]) / 1000
        if math.isfinite(seconds):
            return max(seconds, 0)
    return seconds_until(headers.get("retry-after", ""))


def explain(error: Exception) -> str:
    """The provider's message, masked, with any advice that was attached to it."""
    masked = Redactor(settings.current().redact_store).text(error_text(error))
    return "\n".join([shortened(masked, _LONGEST_MESSAGE), *getattr(error, "__notes__", ())])


def _status(error: Exception) -> int | None:
    return getattr(error, "status_code", None)


def _headers(error: Exception) -> Mapping[str, str]:
    return getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None) or {}


def _is_unreachable(error: Exception) -> bool:
    """By name, since each SDK and HTTP library has a class of its own."""
    return any(kind.__name__ in _UNREACHABLE for kind in type(error).__mro__)
