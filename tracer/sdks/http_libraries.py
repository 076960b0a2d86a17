"""Hooks into `httpx` and `httpx2`. They replace a client's choice of transport, which covers proxies and mounts too."""

import importlib
import importlib.util
import sys
import weakref
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

from ..capture.transport import own_call, recording

NAMES = ("httpx", "httpx2")


class Moved(Exception):
    """A private attribute of an SDK or an HTTP library is not where Runback knows it to be."""


def not_known(package: str) -> str:
    """What to tell the user after a `Moved`."""
    release = f"{package} {getattr(sys.modules.get(package), '__version__', '')}".strip()
    return f"this Runback does not know the internals of {release}. Upgrade Runback, or install an earlier {package}."


def installed() -> list[ModuleType]:
    return [importlib.import_module(name) for name in NAMES if importlib.util.find_spec(name)]


def class_names(instance: object, packages: Collection[str]) -> list[str]:
    """The classes of these packages that an object is an instance of, found without importing the packages."""
    return [kind.__name__ for kind in instance.__class__.__mro__ if _package_of(kind) in packages]


def is_client(candidate: object) -> bool:
    return not {"Client", "AsyncClient"}.isdisjoint(class_names(candidate, NAMES))


def library_of(kind: type) -> ModuleType:
    """The library that a class, or one that it extends, comes from."""
    for package in map(_package_of, reversed(kind.__mro__)):
        if package in NAMES:
            return sys.modules[package]
    raise Moved


def _package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


class _Hook:
    def __init__(self, http: Any) -> None:
        self._http = weakref.ref(http)  # or the client's connections would wait for the cycle collector
        self.always = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        http: Any = self._http()
        transport = type(http)._transport_for_url(http, *args, **kwargs)
        return recording(transport) if self.always or own_call.get() else transport


def hook(http: Any, *, always: bool) -> None:
    """Records all the calls of one client, or else only those of Runback's own loop."""
    if not hasattr(type(http), "_transport_for_url"):
        raise Moved
    if not isinstance(http._transport_for_url, _Hook):
        http._transport_for_url = _Hook(http)
    if always:
        http._transport_for_url.always = True


def wrap_transports(library: ModuleType, wrap: Callable[[Any], Any]) -> Callable[[], None]:
    """Wraps the transport of every client of the library, present and future. Returns the way back."""
    try:
        originals = {kind: kind._transport_for_url for kind in (library.Client, library.AsyncClient)}
    except AttributeError:
        raise Moved from None

    def wrapping(choose: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: wrap(choose(*args, **kwargs))

    def restore() -> None:
        for kind, choose in originals.items():
            kind._transport_for_url = choose

    for kind, choose in originals.items():
        kind._transport_for_url = wrapping(choose)
    return restore
