"""JSON for people to read, which is safe to print in a terminal."""

import json
import math
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from .wording import UNSAFE


def json_text(value: Any) -> str:
    text = json.dumps(_finite(value), indent=2, ensure_ascii=False, default=_jsonable)
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key): _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _jsonable(value: Any) -> Any:
    if isinstance(value, datetime):
        return f"{value.isoformat()}Z"
    return float(value) if isinstance(value, Decimal) else msgspec.to_builtins(value, enc_hook=str)
