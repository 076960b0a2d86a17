"""An exception as it is stored."""

import re

from ...wire.dialects import error_message

# Cohere's errors begin with the response's headers, and frameworks quote them in their own.
_HEADERS = re.compile(r"headers: (?:\{.*?\}|None), (?=status_code: )", re.DOTALL)


def error_text(error: BaseException) -> str:
    """Its type and its reason, and never a response's headers."""
    status, body = getattr(error, "status_code", None), getattr(error, "body", None)
    if isinstance(status, int) and isinstance(body, dict | str) and body:
        reason = f"HTTP {status}: {error_message(body)}"
    else:
        reason = _HEADERS.sub("", str(error))
    return f"{type(error).__name__}: {reason}" if reason else type(error).__name__
