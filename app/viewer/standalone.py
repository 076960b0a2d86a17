"""A page as one file with no script, which loads nothing."""

import base64
import hashlib
from typing import Any

from .rendering import STATIC, render


def standalone(template: str, *stylesheets: str, **values: Any) -> bytes:
    style = "".join((STATIC / name).read_text("utf-8") for name in ("viewer.css", *stylesheets))
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return render(template, standalone=True, style=style, style_hash=digest, **values)
