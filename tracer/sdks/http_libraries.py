"""Hooks into `httpx` and `httpx2`. They replace a client's choice of transport, which covers proxies and mounts too."""

import sys
from collections.abc import Callable, Collection
from functools import partial
from types import ModuleType
from typing import Any

from ..capture.transport import recording
from ..never_raise import report_once
from .patching import Moved, Undo, hook_object, patch_classes

NAMES = ("httpx", "httpx2")


def not_known(package: str) -> str:
    """What to tell the user after a `Moved`."""
    release = f"{package} {getattr(sys.modules.get(package), '__version__', '')}".strip()
    return f"this Runback does not know the internals of {release}. Upgrade Runback, or install an earlier {package}."


def report_unrecorded(package: str) -> None:
    report_once(("moved", package), f"the agent goes on, but calls are not recorded: {not_known(package)}")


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


def hook(http: Any, *, always: bool) -> None:
    """Records all the calls of one client, or else only those of Runback's own loop."""
    hook_object(http, "_transport_for_url", partial(_wrapped, recording), always=always)


def wrap_transports(library: ModuleType, wrap: Callable[[Any], Any]) -> Undo:
    """Wraps the transport of every client of the library, present and future. Returns the way back."""
    return patch_classes(
        library, {f"{kind}._transport_for_url": partial(_wrapped, wrap) for kind in ("Client", "AsyncClient")}
    )


def _wrapped(wrap: Callable[[Any], Any], choose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return wrap(choose(*args, **kwargs))
