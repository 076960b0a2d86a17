"""An exception of a tool, as data, so that a rerun can raise it again for the program to handle."""

import sys
from functools import reduce
from typing import Any

from ...wire.jsontext import Json, as_list, as_object, as_text

_PLAIN = (str, int, float, bool, type(None))
_LONGEST_TEXT = 2**16


def as_data(error: Exception) -> Json:
    kind, text = type(error), str(error)[:_LONGEST_TEXT]
    return {
        "module": kind.__module__,
        "class": kind.__qualname__,
        "text": text,
        "args": list(error.args) if all(map(_is_plain, error.args)) else [text],
        "attributes": {name: value for name, value in vars(error).items() if _is_plain(value)},
    }


def as_exception(data: Json) -> Exception:
    """The data is a stored run's, so nothing is imported and no `__init__` runs. An unknown class keeps its name."""
    path, text = as_text(data.get("class")).split("."), as_text(data.get("text"))
    module = as_text(data.get("module"))
    found: Any = reduce(lambda holder, name: getattr(holder, "__dict__", {}).get(name), path, sys.modules.get(module))
    members = {"__str__": lambda self: text, "__module__": module}
    try:
        kind: Any = type(path[-1], (found if issubclass(found, Exception) else Exception,), members)
        error = kind.__new__(kind)
    except TypeError:  # it is no class, or one that cannot be made like this
        error = type(path[-1], (Exception,), members)()
    error.args = tuple(as_list(data.get("args")))
    vars(error).update(as_object(data.get("attributes")))
    return error


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN and len(str(value)) <= _LONGEST_TEXT
