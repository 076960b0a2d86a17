"""Standing in for the private methods of other libraries."""

import importlib.util
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from operator import attrgetter
from types import ModuleType
from typing import Any

from ..capture.transport import own_call

Undo = Callable[[], object]
# Is given the method that it stands in for, and then that method's own arguments, `self` first.
StandIn = Callable[..., Any]


class Moved(Exception):
    """A private attribute of an SDK or an HTTP library is not where Runback knows it to be."""


class _Hook:
    def __init__(self, owner: Any, name: str, stand_in: StandIn) -> None:
        self._owner = weakref.ref(owner)  # or a client's connections would wait for the cycle collector
        self._name, self.stand_in, self.always = name, stand_in, False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        owner = self._owner()
        method = getattr(type(owner), self._name)
        if self.always or own_call.get():
            return self.stand_in(method, owner, *args, **kwargs)
        return method(owner, *args, **kwargs)


def hook_object(owner: Any, name: str, stand_in: StandIn, *, always: bool) -> None:
    """For one object: on all its calls, or else only on those of Runback's own loop."""
    if not hasattr(type(owner), name):
        raise Moved
    if not isinstance(getattr(owner, name), _Hook):
        setattr(owner, name, _Hook(owner, name, stand_in))
    if always:
        getattr(owner, name).stand_in = stand_in
        getattr(owner, name).always = True


def patch_classes(module: ModuleType, stand_ins: Mapping[str, StandIn]) -> Undo:
    """For every object, present and future. Each key is the path of a method in the module, such as `Client.send`."""
    with ExitStack() as undo:
        for path, stand_in in stand_ins.items():
            class_path, _, name = path.rpartition(".")
            try:
                kind = attrgetter(class_path)(module)
                method = getattr(kind, name)
            except AttributeError:
                raise Moved from None
            setattr(kind, name, _method(stand_in, method))
            undo.callback(setattr, kind, name, method)
        return undo.pop_all().close


def _method(stand_in: StandIn, original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: stand_in(original, *args, **kwargs)


def when_imported(name: str, patch: Callable[[ModuleType], Undo]) -> Undo:
    """Patches a module now if it is loaded, and otherwise if the program imports it."""
    if name in sys.modules:
        return patch(sys.modules[name])
    undo = ExitStack()
    watcher = _Watcher(name, lambda module: undo.callback(patch(module)))
    sys.meta_path.insert(0, watcher)
    undo.callback(sys.meta_path.remove, watcher)
    return undo.close


class _Watcher:
    def __init__(self, name: str, on_import: Callable[[ModuleType], object]) -> None:
        self._name, self._on_import, self._is_searching = name, on_import, False

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        if fullname != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(fullname)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_tell(module: ModuleType) -> None:
                load(module)
                self._on_import(module)

            spec.loader.exec_module = load_and_tell
        return spec
