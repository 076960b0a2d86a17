"""Running the calls of one turn. Whatever goes wrong with a call goes back to the model as its result."""

import contextvars
import inspect
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from ...runs.records import Source
from ...wire.jsontext import readable
from ...wire.messages import ToolCall, ToolResult
from ..capture.timing import ToolTiming
from .tools import Tool, as_tool


def error_result(call: ToolCall, message: str) -> ToolResult:
    return ToolResult.of(call.id, _sendable(readable({"error": message})), True)


def value_result(call: ToolCall, value: Any) -> ToolResult:
    from pydantic_core import to_jsonable_python

    plain = value if isinstance(value, str) else to_jsonable_python(value, inf_nan_mode="null", fallback=str)
    return ToolResult.of(call.id, _sendable(readable(plain)))


def _sendable(text: str) -> str:
    """A file name can hold a lone surrogate, which no SDK can send."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace").decode()
    return text


class _Job:
    """One call. It is settled once: by its result, its exception or its timeout."""

    def __init__(self, box: "Toolbox", call: ToolCall, timing: ToolTiming) -> None:
        self._box, self._call, self.timing = box, call, timing
        self._mutex = threading.Lock()
        self.result: ToolResult | None = None
        self.function: Callable[[], Any] | None = None
        self.is_async = False
        if (tool := box.tools.get(call.name)) is None:
            self.fail("unknown_tool", f"There is no tool named {call.name}. Use one of: {', '.join(box.tools)}.")
            return
        try:
            self.function = tool.prepare(call.arguments)
            self.is_async = inspect.iscoroutinefunction(tool.function)
        except Exception as error:
            self.fail("invalid_arguments", f"Invalid arguments for {call.name}: {error}")

    def run(self) -> None:
        assert self.function
        self.timing.activate()
        try:
            value = self.function()
            if inspect.iscoroutine(value):
                import asyncio

                value = asyncio.run(value)
            self._returned(value)
        except Exception as error:
            self._raised(error)

    async def arun(self) -> None:
        import asyncio

        assert self.function
        try:
            async with asyncio.timeout(self._box.timeout):
                if not self.is_async:
                    return await asyncio.wrap_future(self.in_thread())
                self.timing.activate()
                try:
                    self._returned(await self.function())
                except Exception as error:
                    self._raised(error)
        except TimeoutError:
            self.time_out()

    def in_thread(self) -> Future[None]:
        """A daemon thread, unlike a pool's, lets the program exit while a tool that timed out still hangs."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def work() -> None:
            try:
                done.set_result(self.run())
            except BaseException as error:  # SystemExit is for the caller, not the model
                done.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        return done

    def time_out(self) -> None:
        self.fail("timeout", f"{self._call.name} did not finish within {self._box.timeout:g} seconds.")

    def fail(self, kind: str, message: str) -> None:
        self._settle(error_result(self._call, message), kind)

    def _returned(self, value: Any) -> None:
        self.timing.returned(value)
        self._settle(value_result(self._call, value), None)

    def _raised(self, error: Exception) -> None:
        self.timing.raised(error)
        self.fail(type(error).__name__, f"{type(error).__name__}: {error}")

    def _settle(self, result: ToolResult, error: str | None) -> None:
        with self._mutex:
            if self.result is None:
                self.result = self._box.capped(result)
                self.timing.finish(error, self.result.text, self._box.source)


class Toolbox:
    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]],
        *,
        timeout: float | None = None,
        max_result_bytes: int | None = None,
        source: Source | None = None,
    ) -> None:
        self.timeout, self._max_result_bytes = timeout, max_result_bytes
        self.source: Source | None = source
        self.tools: dict[str, Tool] = {}
        for tool in map(as_tool, tools):
            if self.tools.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"Two tools are named {tool.name}.")

    def run(self, calls: Sequence[tuple[ToolCall, ToolTiming]]) -> list[ToolResult]:
        """Validates every call, then runs them together. The results are in call order."""
        jobs = [_Job(self, *call) for call in calls]
        ready = [job for job in jobs if job.result is None]
        try:
            if len(ready) == 1 and self.timeout is None and not ready[0].is_async:
                contextvars.copy_context().run(ready[0].run)  # on the caller's thread, as a database handle may need
            else:
                deadline = None if self.timeout is None else time.monotonic() + self.timeout
                for job, done in [(job, job.in_thread()) for job in ready]:
                    with suppress(TimeoutError):
                        done.result(None if deadline is None else max(deadline - time.monotonic(), 0))
                    if job.result is None:
                        job.time_out()
        finally:
            results = _results(jobs)
        return results

    async def arun(self, calls: Sequence[tuple[ToolCall, ToolTiming]]) -> list[ToolResult]:
        import asyncio

        jobs = [_Job(self, *call) for call in calls]
        try:
            await asyncio.gather(*(job.arun() for job in jobs if job.result is None))
        finally:
            results = _results(jobs)
        return results

    def capped(self, result: ToolResult) -> ToolResult:
        limit = self._max_result_bytes
        if limit is None or len(data := result.text.encode()) <= limit:
            return result
        notice = f"\n[truncated from {len(data):,} bytes]"
        kept = data[: max(limit - len(notice), 0)].decode("utf-8", "ignore")
        return ToolResult.of(result.call_id, kept + notice, result.flagged)


def _results(jobs: list[_Job]) -> list[ToolResult]:
    for job in jobs:
        if job.result is None:  # the run was interrupted, and the call's span must still end
            job.fail("cancelled", "The call was cancelled.")
    return [job.result for job in jobs if job.result]
