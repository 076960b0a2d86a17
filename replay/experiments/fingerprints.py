"""A text that is equal only for values and functions that behave alike, so that stored trials can stand for new ones.

A function is described by its code and by all that the code can reach: defaults, closure and globals. One that reaches
anything else, such as an object, a file or the clock, has no such text.
"""

import builtins
import re
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from ...tracer.agent import tools
from ..checks.user_code import instructions_of

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice)
# Their functions depend on their arguments alone.
_PURE_MODULES = {"builtins", "collections", "decimal", "fractions", "functools", "itertools", "json", "math"}
_PURE_MODULES |= {"operator", "_operator", "re", "statistics", "string", "textwrap", "unicodedata"}
_IMPURE_BUILTINS = {"__import__", "eval", "exec", "globals", "hash", "id", "input", "open"}


class Opaque(Exception):
    """The value cannot be shown equal to another."""


def fingerprint(value: Any) -> str:
    try:
        return repr(_describe(value, {}))
    except RecursionError:
        raise Opaque from None


def _describe(value: Any, seen: dict[int, int]) -> object:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind in (list, tuple):
        return kind.__name__, [_describe(item, seen) for item in value]
    if kind in (set, frozenset):
        return kind.__name__, sorted(repr(_describe(item, seen)) for item in value)
    if kind is dict:
        return "dict", _describe(list(value.items()), seen)
    if kind is re.Pattern:
        return "pattern", value.pattern, value.flags
    if kind is partial:
        return "partial", _describe((value.func, value.args, value.keywords), seen)
    if kind is CodeType:
        shape = (value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_names, value.co_varnames)
        return "code", value.co_code, value.co_exceptiontable, shape, _describe(value.co_consts, seen)
    if name := _library_name(value):
        return "library", name
    if kind is FunctionType:
        if value.__globals__ is vars(tools) and hasattr(value, "__wrapped__"):  # `tracer.tool` only times the call
            return _describe(value.__wrapped__, seen)
        if id(value) in seen:  # it may call itself
            return "function", seen[id(value)]
        seen[id(value)] = len(seen)
        return "function", _describe(_reach(value), seen)
    raise Opaque


def _library_name(value: Any) -> str | None:
    """The name under which a pure module of the standard library has this very value."""
    if isinstance(value, ModuleType):
        return value.__name__ if value.__name__ in _PURE_MODULES - {"builtins"} else None
    if not isinstance(value, BuiltinFunctionType | FunctionType | type):
        return None
    module, name = value.__module__, value.__name__
    if module in _PURE_MODULES and name not in _IMPURE_BUILTINS and getattr(__import__(module), name, None) is value:
        return f"{module}.{name}"
    return None


def _reach(function: FunctionType) -> list[Any]:
    try:
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that is not yet set
        raise Opaque from None
    reached = [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), closure]
    for instruction in instructions_of(function.__code__):
        name = instruction.argval
        if instruction.opname == "IMPORT_NAME" and name not in _PURE_MODULES - {"builtins"}:
            raise Opaque
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            reached.append(function.__globals__.get(name, getattr(builtins, name, None)))
    return reached
