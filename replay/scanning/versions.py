"""Telling whether a check is the one that gave a label.

Stored trials may stand for new ones only where code is proven the same, which rules out most real checks: one that
names a class or a module is opaque. A scan settles for what can be seen. It follows the user's own functions, classes
and modules, and knows libraries by name. It cannot see the files or servers that a check reads.
"""

import hashlib
import inspect
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..checks.user_code import is_own, reached_by
from ..spec import Checks

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes)
_DEEPEST = 30


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def version_of(checks: Checks) -> str:
    """Of all but the judge."""
    flags = replace(checks, check=(), judge=None).to_json()
    # A check that is installed in a package is the user's own all the same.
    codes = [getattr(function, "__code__", None) for function in checks.functions]
    return digest(flags, _Describer().describe((checks.functions, codes)))


class _Describer:
    def __init__(self) -> None:
        self._path: list[int] = []  # the values that are being described, outermost first
        self._code_seen: set[object] = set()

    def describe(self, value: Any) -> object:
        if type(value) in _PLAIN:
            return value
        if id(value) in self._path or len(self._path) > _DEEPEST:
            return "..."
        self._path.append(id(value))
        try:
            return self._parts(value)
        finally:
            self._path.pop()

    def _parts(self, value: Any) -> object:
        if value is os.environ:  # cron's differs from a shell's, in ways that the check does not read
            return "environ"
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, Mapping):
            return sorted(repr(self.describe(item)) for item in list(value.items()))
        if isinstance(value, CodeType):  # without its line numbers, so that a comment changes nothing
            return value.co_code, value.co_exceptiontable, value.co_names, self.describe(value.co_consts)
        if isinstance(value, partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, cached_property):
            return self.describe(value.func)
        if isinstance(value, re.Pattern):  # its repr is cut at 200 characters
            return value.pattern, value.flags
        if isinstance(value, FunctionType | ModuleType | type):
            return self._code(value)
        if inspect.getattr_static(value, "__wrapped__", None) is not None:  # a cached function, or a static method
            return self.describe(value.__wrapped__)
        if is_own(type(value)):
            slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
            return self.describe((type(value), getattr(value, "__dict__", None), slots))
        written = repr(value)
        return type(value).__name__ if "0x" in written else written

    def _code(self, value: FunctionType | ModuleType | type) -> object:
        if not is_own(value):
            return value.__name__, self.describe(getattr(value, "__wrapped__", None))
        if value in self._code_seen:
            return value.__name__
        self._code_seen.add(value)
        if isinstance(value, ModuleType):
            return value.__name__  # what is read from it is described where it is read
        if isinstance(value, type):
            members = {name: item for name, item in vars(value).items() if callable(item) or not _is_pythons(name)}
            return self.describe((value.__bases__, members))
        return self.describe((value.__code__, value.__defaults__, value.__kwdefaults__, reached_by(value)))


def _is_pythons(member: str) -> bool:
    """Such as `__module__` or an enum's `_member_map_`, but not the user's `_LIMIT`."""
    return member.startswith("_") and member.endswith("_")
