"""Work that a run hands on still belongs to it: a thread pool's tasks, and the body of a streaming response.

Only the run is carried over, and none of the program's own context variables. A plain thread is left alone: it may be
a worker that goes on to serve other runs.
"""

import functools
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import Any

from ..never_raise import harmless
from . import current
from .recorder import Recorder

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


@harmless
def install() -> None:
    """Hooks the libraries that the program has loaded by now."""
    for module in [name for name in _hooks if name in sys.modules]:
        if hook := _hooks.pop(module, None):
            hook(sys.modules[module])


def in_run(run: Recorder | None, function: Callable[..., Any]) -> Callable[..., Any]:
    def bound(*args: Any, **kwargs: Any) -> Any:
        with current.active(run):
            return function(*args, **kwargs)

    return bound


def _carry_into_tasks(pool_class: type, method: str) -> None:
    submit = getattr(pool_class, method)

    @functools.wraps(submit)
    def submit_in_run(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        # An interpreter pool is a thread pool that pickles its tasks.
        if args and (run := current.recorder()) and type(pool).__name__ != "InterpreterPoolExecutor":
            args = (in_run(run, args[0]), *args[1:])
        return submit(pool, *args, **kwargs)

    setattr(pool_class, method, submit_in_run)


def _hook_executors(futures: Any) -> None:
    _carry_into_tasks(futures.ThreadPoolExecutor, "submit")


def _hook_thread_pools(pools: Any) -> None:
    for method in _POOL_METHODS:
        _carry_into_tasks(pools.ThreadPool, method)


def _hook_streaming_responses(responses: Any) -> None:
    create = responses.StreamingResponse.__init__

    @functools.wraps(create)
    def create_in_run(response: Any, *args: Any, **kwargs: Any) -> None:
        create(response, *args, **kwargs)
        if run := current.recorder():
            response.body_iterator = _body_in_run(run, response.body_iterator)

    responses.StreamingResponse.__init__ = create_in_run


async def _body_in_run(run: Recorder, body: AsyncIterable[Any]) -> AsyncIterator[Any]:
    chunks, end = aiter(body), object()
    try:
        while True:
            with current.active(run):
                chunk = await anext(chunks, end)
            if chunk is end:
                break
            yield chunk
    except BaseException as error:
        harmless(run.end_again)(error)
        if close := getattr(chunks, "aclose", None):
            await close()
        raise
    harmless(run.end_again)(None)


_hooks: dict[str, Callable[[Any], None]] = {
    "concurrent.futures": _hook_executors,
    "multiprocessing.pool": _hook_thread_pools,
    "starlette.responses": _hook_streaming_responses,
}
