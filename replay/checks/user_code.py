"""Looking into a user's functions, without running them."""

import dis
import inspect
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


@cache
def is_library(filename: str) -> bool:
    """Whether a source file is Python's, an installed package's or Runback's, and so not the user's own."""
    path = Path(filename)
    runback = Path(__file__).parents[2]
    own_folders = [runback / name for name in ("wire", "runs", "tracer", "store", "analysis", "replay")]
    return filename.startswith("<frozen") or any(map(path.is_relative_to, [*_LIBRARY_FOLDERS, *own_folders]))


def reached_by(function: FunctionType) -> list[object]:
    """Its closure, the globals that it names, and what it may read from the user's own modules among those."""
    instructions = list(instructions_of(function.__code__))
    reached: list[object] = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not yet set
            reached.append(cell.cell_contents)
    names = dict.fromkeys(one.argval for one in instructions if one.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    reached += [function.__globals__.get(name) for name in names]

    attributes = dict.fromkeys(one.argval for one in instructions if one.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    modules_read: set[ModuleType] = set()
    for value in reached:  # it grows, so that `package.module.function` is followed
        if isinstance(value, ModuleType) and value not in modules_read and is_own(value):
            modules_read.add(value)
            reached += [vars(value)[name] for name in attributes if name in vars(value)]
    return reached


def instructions_of(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions_of(constant)


def is_own(value: FunctionType | ModuleType | type) -> bool:
    if isinstance(value, FunctionType):
        return not is_library(value.__code__.co_filename)
    module = value if isinstance(value, ModuleType) else inspect.getmodule(value)
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return any(not is_library(place) for place in ([file] if file else getattr(module, "__path__", [])))
