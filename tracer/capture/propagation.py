"""Work that a run hands on still belongs to it: a thread pool's tasks, and the body of a streaming response.

Only the run is carried over, and none of the program's own context variables. A plain thread is left alone: it may be
a worker that goes on to serve other runs.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..never_raise import harmless
from . import current

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


@harmless
def install() -> None:
    """Hooks the libraries that the program has loaded by now."""
    for module in [name for name in _hooks if name in sys.modules]:
        if hook := _hooks.pop(module, None):
            hook(sys.modules[module])


def _wrap_tasks(pool_class: type, method: str, in_processes: Callable[[Any], bool]) -> None:
    submit = getattr(pool_class, method)

    @functools.wraps(submit)
    def submit_in_run(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (_for_process(args[0]) if in_processes(pool) else _for_thread(args[0]), *args[1:])
        return submit(pool, *args, **kwargs)

    setattr(pool_class, method, submit_in_run)


def _for_thread(task: Callable[..., Any]) -> Callable[..., Any]:
    run, newest = current.recorder(), current.newest()

    def in_run(*args: Any, **kwargs: Any) -> Any:
        with current.active(run, newest):
            return task(*args, **kwargs)

    return in_run if run else task


def _for_process(task: Callable[..., Any]) -> Callable[..., Any]:
    """A pool's worker was forked in one run, and would take every later task for part of that run."""
    run = current.recorder()
    return functools.partial(_in_worker, run and run.run_id, task) if current.newest() else task


def _in_worker(submitter: str | None, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    inherited = current.enclosing()
    with current.active(inherited if inherited and inherited.run_id == submitter else None):
        return task(*args, **kwargs)


def _hook_executors(futures: Any) -> None:
    # An interpreter pool is a thread pool that pickles its tasks.
    _wrap_tasks(futures.ThreadPoolExecutor, "submit", lambda pool: type(pool).__name__ == "InterpreterPoolExecutor")


def _hook_process_executors(processes: Any) -> None:
    _wrap_tasks(processes.ProcessPoolExecutor, "submit", lambda _: True)


def _hook_pools(pools: Any) -> None:
    for method in _POOL_METHODS:
        _wrap_tasks(pools.Pool, method, lambda pool: not isinstance(pool, pools.ThreadPool))


def _hook_streaming_responses(responses: Any) -> None:
    create, stream = responses.StreamingResponse.__init__, responses.StreamingResponse.stream_response

    @functools.wraps(create)
    def create_in_run(response: Any, *args: Any, **kwargs: Any) -> None:
        create(response, *args, **kwargs)
        response._runback_run = current.recorder()

    @functools.wraps(stream)
    async def stream_in_run(response: Any, *args: Any, **kwargs: Any) -> None:
        if (run := getattr(response, "_runback_run", None)) is None:
            return await stream(response, *args, **kwargs)
        try:
            with current.active(run):
                await stream(response, *args, **kwargs)
        except BaseException as error:
            harmless(run.end_again)(error)
            raise
        harmless(run.end_again)(None)

    responses.StreamingResponse.__init__ = create_in_run
    responses.StreamingResponse.stream_response = stream_in_run


_hooks: dict[str, Callable[[Any], None]] = {
    "concurrent.futures": _hook_executors,
    "concurrent.futures.process": _hook_process_executors,
    "multiprocessing.pool": _hook_pools,
    "starlette.responses": _hook_streaming_responses,
}
