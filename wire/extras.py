"""The libraries that `runback` always has, and that `runback-tracer` installs only with an extra."""

from functools import cache
from importlib.util import find_spec

from .errors import RunbackError

_MODULES = {"agent": ("docstring_parser", "genai_prices", "jsonschema", "pydantic", "referencing")}


@cache
def require(extra: str) -> None:
    """Raises an error that says what to install, unless the extra's libraries are there. It imports none of them."""
    missing = [module for module in _MODULES[extra] if find_spec(module) is None]
    if missing:
        raise RunbackError(
            f"This needs libraries that are not installed: {', '.join(missing)}. "
            f"Install runback-tracer with its extra, as runback-tracer[{extra}]."
        )
