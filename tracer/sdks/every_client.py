"""Recording or answering every client in the process, present and future. No SDK is imported for it.

A **library** here is a module that clients send through: `httpx`, `httpx2`, or one of an SDK's `patched_modules`.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType

from ...wire.errors import RunbackError
from ..capture.answering import AnsweringTransport, Respond
from ..capture.transport import recording
from . import SDKS, Sdk, http_libraries
from .patching import Moved, Undo, when_imported


def record_library(library: ModuleType) -> bool:
    """False if it cannot."""
    try:
        _record(library)
    except Moved:
        http_libraries.report_unrecorded(_package_of(library))
        return False
    return True


def intercept_library(library: ModuleType, respond: Respond, *, is_slow: bool = False) -> Undo:
    """A `respond` that `is_slow` is kept off an async program's event loop. Raises `Moved` if it cannot."""
    if sdk := _sdk_of(library):
        return sdk.intercept(library, respond)
    return http_libraries.wrap_transports(library, partial(AnsweringTransport, respond, library, is_slow=is_slow))


def record() -> Undo:
    return _patch_all(_record)


def intercept(respond: Respond) -> Undo:
    return _patch_all(partial(intercept_library, respond=respond))


@contextmanager
def placeholder_keys() -> Iterator[None]:
    """Lets clients be built and called where no request will leave the process."""
    with ExitStack() as undo:
        for name in [name for sdk in SDKS.values() for name in sdk.placeholder_variables()]:
            os.environ[name] = "none"
            undo.callback(os.environ.pop, name, None)
        undo.callback(_patch_all(_go_without_credentials))
        yield


def _record(library: ModuleType) -> Undo:
    sdk = _sdk_of(library)
    return sdk.record_all(library) if sdk else http_libraries.wrap_transports(library, recording)


def _go_without_credentials(library: ModuleType) -> Undo:
    sdk = _sdk_of(library)
    return sdk.go_without_credentials(library) if sdk else lambda: None


def _patch_all(patch: Callable[[ModuleType], Undo]) -> Undo:
    def surely(library: ModuleType) -> Undo:
        try:
            return patch(library)
        except Moved:  # its requests would go to the real server
            raise RunbackError(f"Nothing can be played: {http_libraries.not_known(_package_of(library))}") from None

    with ExitStack() as undo:
        for name in (*http_libraries.NAMES, *(name for sdk in SDKS.values() for name in sdk.patched_modules)):
            undo.callback(when_imported(name, surely))
        return undo.pop_all().close


def _sdk_of(library: ModuleType) -> Sdk | None:
    return next((sdk for sdk in SDKS.values() if library.__name__ in sdk.patched_modules), None)


def _package_of(library: ModuleType) -> str:
    sdk = _sdk_of(library)
    return sdk.package if sdk else library.__name__
