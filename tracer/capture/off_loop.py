"""Recording a large request or reply in a thread, so that an async program's other tasks go on meanwhile."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from . import joining
from .exchange import Exchange

_T = TypeVar("_T")

# Anything smaller is recorded in about the time that the SDK takes to encode it.
_LARGE_BYTES = 2**17
_CATCH_UP_SECONDS = 0.001


async def begin(record: Callable[[], Exchange | None], body: object) -> Exchange | None:
    """Calls `record`, which writes down a request with this body and never raises."""
    if not (isinstance(body, bytes | str) and len(body) >= _LARGE_BYTES and _is_under_asyncio()):
        return record()
    import asyncio

    # The SDK has just held the loop to encode this body. The tasks that it kept waiting go before the thread does.
    await asyncio.sleep(_CATCH_UP_SECONDS)
    if (working := _in_thread(record)) is None:
        return record()
    try:
        return await _outcome(working)
    except BaseException as error:
        if exchange := working.result():
            exchange.finish(error)
        raise
    finally:
        if exchange := working.result():
            joining.note_in_this_thread(exchange.recorder)


async def finish(exchange: Exchange) -> None:
    is_large = sum(map(len, exchange.chunks)) >= _LARGE_BYTES
    working = _in_thread(exchange.finish) if is_large and _is_under_asyncio() else None
    if working is None:
        exchange.finish()
    else:
        await _outcome(working)


def _is_under_asyncio() -> bool:
    """The HTTP libraries also run under Trio."""
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _in_thread(function: Callable[[], _T]) -> Future[_T] | None:
    """The loop's own pool will not do: it may be full of the program's work, which may be waiting for this call."""
    working: Future[_T] = Future()
    working.set_running_or_notify_cancel()

    def work() -> None:
        try:
            working.set_result(function())
        except BaseException as error:
            working.set_exception(error)

    try:
        threading.Thread(target=contextvars.copy_context().run, args=(work,), name="runback-record").start()
    except RuntimeError:  # Python is exiting, or has too many threads
        return None
    return working


async def _outcome(working: Future[_T]) -> _T:
    import asyncio

    try:
        return await asyncio.wrap_future(working)
    finally:
        working.exception()  # a task that is cancelled waits here, or its run could end before the record is written
