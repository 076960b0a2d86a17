"""Templates. Every value is escaped, and nothing in them is marked safe but the stylesheet."""

import base64
import hashlib
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
import msgspec
from starlette.responses import Response

from ...runs.display import wording
from ...runs.display.difference import from_difference
from ...wire.jsontext import as_list, as_object, readable
from .filters import in_force

STATIC = Path(__file__).with_name("static")
# Whether the request that is being answered came with a sign-in cookie.
signed_in = ContextVar("signed_in", default=False)


def _indented(text: str) -> str:
    """JSON on several lines, with every token as it was written."""
    if len(text) < 80 or not text.lstrip().startswith(("{", "[")):
        return text
    try:
        formatted = msgspec.json.format(text, indent=2)
    except (ValueError, RecursionError):
        return text
    return formatted if len(formatted) < 10 * len(text) else text


def _key_of(text: str) -> str:
    """Names a long text in an address."""
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:12]


def _when(moment: datetime | int | None) -> str:
    return wording.local_time(datetime.fromtimestamp(moment / 1e6, UTC) if isinstance(moment, int) else moment)


def link(path: str, query: Mapping[str, Any] | None = None, **changed: Any) -> str:
    kept = {key: value for key, value in {**(query or {}), **changed}.items() if value not in (None, "", False, [])}
    return f"{path}?{urlencode(kept, doseq=True, errors='replace')}" if kept else path


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    extensions=["jinja2.ext.do"],
)
_templates.filters |= {name: getattr(wording, name) for name in ("count", "dollars", "duration", "plural", "shortened")}
_templates.filters |= {"indented": _indented, "when": _when, "visible": wording.visible, "readable": readable}
_templates.filters |= {"key": _key_of}
_templates.globals |= {"as_list": as_list, "as_object": as_object, "is_signed_in": signed_in.get}
_templates.globals |= {"link": link, "from_difference": from_difference, "facts": wording.facts, "zip": zip}
_templates.globals |= {"tokens": wording.tokens, "in_force": in_force, "standalone": False, "whole": False}


def render(template: str, **values: Any) -> bytes:
    return _templates.get_template(template).render(values).encode("utf-8", "backslashreplace")


def standalone(template: str, *stylesheets: str, **values: Any) -> bytes:
    """One file with no script, which loads nothing."""
    style = "".join((STATIC / name).read_text("utf-8") for name in ("viewer.css", *stylesheets))
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return render(template, standalone=True, style=style, style_hash=digest, **values)


def page(template: str, status: int = 200, **values: Any) -> Response:
    return Response(render(template, **values), status, media_type="text/html")
