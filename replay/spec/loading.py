"""Code and tool definitions that a user names on the command line. Nothing here is ever named by a stored run."""

import asyncio
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path
from typing import Any

from ...store.importers.reading import read_json
from ...tracer.agent.tools import Tool, as_tool
from ...wire.definitions import Definition, read_definition, read_definitions
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .keywords import wrong_type

ToolsGiven = str | os.PathLike[str] | Iterable[Any] | Mapping[str, Any] | Callable[..., Any]

REFERENCE = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<attribute>[\w.]+)")
_UNNAMED = re.compile(r"<code [\w.<>]+>")


def load_object(reference: str) -> Any:
    """`module:attribute` or `path/to/file.py:attribute`."""
    if not (named := REFERENCE.fullmatch(reference)):
        raise RunbackError(
            f"{reference!r} does not name Python code. Write it as module:attribute, such as checks:is_right for is_right in checks.py."
        )
    path = Path(named["module"])
    folder, module = (path.parent, path.stem) if path.suffix == ".py" and path.exists() else (Path(), named["module"])
    if str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))
    try:
        return reduce(getattr, named["attribute"].split("."), importlib.import_module(module))
    except Exception as error:
        said = f"Cannot load {reference}: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]:
            said += f"\nRunback looked in {folder.absolute()} and on Python's path. "
            said += f"For a file elsewhere, write path/to/file.py:{named['attribute']}."
        raise RunbackError(said) from error


def names_code(given: str) -> bool:
    """Whether a fixture on the command line is code's name, and not a result such as `12:30`."""
    is_reference = REFERENCE.fullmatch(given) is not None and (given[0].isalpha() or given[0] in "_./")
    return is_reference or _UNNAMED.fullmatch(given) is not None


def name_of(code: object) -> str:
    """The `module:attribute` that loads it again. Code that has none gets a name in angle brackets, which loads nothing."""
    if isinstance(code, str):
        return code
    module, name = getattr(code, "__module__", ""), getattr(code, "__qualname__", type(code).__name__)
    found: object = sys.modules.get(module)
    for attribute in name.split("."):
        found = getattr(found, attribute, None)
    return f"{module}:{name}" if found is code and module != "__main__" else f"<code {name}>"


def tools_given(name: str, value: Any) -> ToolsGiven:
    """A path as text, and a list that can be read more than once."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Tool) or callable(value):
        return [value]
    if isinstance(value, Iterable):
        return list(value)
    raise wrong_type(name, "tools, a file of their definitions or module:attr", value)


def as_data(definition: Definition) -> Json:
    """What `load_tools` reads back as the same definition."""
    if definition.given and definition.apis:
        return definition.given
    tool = definition.spec
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema}


def awaited(value: Any) -> Any:
    """What a user's function returned, waited for if the function is async."""
    if not inspect.iscoroutine(value):
        return value
    with ThreadPoolExecutor(1) as thread:  # this thread may have a running event loop, as a notebook's does
        return thread.submit(asyncio.run, value).result()


def load_tools(given: ToolsGiven) -> list[tuple[Definition, Tool | None]]:
    """Each tool's definition, with its implementation where it has one."""
    loaded: Any = given
    if isinstance(given, str | os.PathLike):
        if Path(given).exists() or not REFERENCE.fullmatch(str(given)):
            return [(definition, None) for definition in read_definitions(read_json(Path(given)), str(given))]
        loaded = load_object(str(given))
    try:
        if isinstance(loaded, Mapping):
            loaded = [value if isinstance(value, Tool) else as_tool(value, name) for name, value in loaded.items()]
        entries = [loaded] if callable(loaded) or isinstance(loaded, Tool) else list(loaded)
        return [_load_tool(entry, number) for number, entry in enumerate(entries, 1)]
    except (TypeError, ValueError, NameError) as error:
        raise RunbackError(f"{given} is not a list of tools: {error}") from error


def _load_tool(entry: Any, number: int) -> tuple[Definition, Tool | None]:
    if isinstance(entry, dict):
        return read_definition(entry, f"Tool {number}"), None
    tool = as_tool(entry)
    return Definition(tool.spec), tool
