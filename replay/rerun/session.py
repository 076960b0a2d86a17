"""One run of the program, as a queue of what it asks for."""

import asyncio
import queue
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from ...tracer import relay
from ...tracer.capture.answering import NO_RETRY, Served
from ...tracer.capture.current import RERUN_VARIABLE
from ...tracer.launching import hooked_environment
from ...tracer.masking.redactor import note_credentials
from ...tracer.proxy.messages import Answer, Forward, Request
from ...tracer.proxy.recording import plain_body
from ...tracer.proxy.server import Proxy
from ...tracer.relay import ModelCall, ToolUse
from ...wire.jsontext import Json, dumps, loads
from .processes import Processes
from .program import INPUT_VARIABLE, Program

_POLL_SECONDS = 0.1
_QUESTIONS = {relay.MODEL_PATH: ModelCall, relay.TOOL_PATH: ToolUse}
_NO_RETRY = [(name.encode(), value.encode()) for name, value in NO_RETRY.items()]


class Asked(NamedTuple):
    """The program waits until it is answered, or stopped."""

    question: ModelCall | ToolUse
    answer: Future[Any]


class Exited(NamedTuple):
    status: int  # below zero: the signal that ended it


class Session:
    """It has a server and an input file of its own, so trials that run at once cannot mix."""

    def __init__(self, program: Program, given: Json) -> None:
        self._program, self._given = program, given
        self._events: queue.SimpleQueue[Asked | Exited] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            input_file = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runback-rerun-")), "input.json")
            input_file.write_bytes(dumps(self._given))
            environment = hooked_environment()
            proxy = Proxy().__enter__()
            stack.callback(threading.Thread(target=proxy.__exit__, daemon=True).start)  # it takes a while to stop
            child = stack.enter_context(proxy.child(self._handle, environment, redirect=self._program.proxy))
            environment |= child.environment | {
                RERUN_VARIABLE: child.own_url,
                INPUT_VARIABLE: str(input_file),
                "PYTHONUNBUFFERED": "1",  # or a program that is stopped would take its last output with it
            }
            processes = Processes(self._program.command, environment, lambda status: self._events.put(Exited(status)))
            self._processes = stack.enter_context(processes)
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    @property
    def output(self) -> str:
        return self._processes.output

    def next(self, deadline: float, is_cancelled: Callable[[], bool]) -> Asked | Exited | None:
        """`None` if the deadline passes or the work is cancelled first."""
        while time.monotonic() < deadline and not is_cancelled():
            self._processes.watch()
            try:
                return self._events.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
        return None

    async def _handle(self, request: Request) -> Answer | Forward:
        if kind := _QUESTIONS.get(request.url):
            return Answer(200, "application/json", dumps(await self._ask(msgspec.convert(loads(request.body), kind))))
        if not relay.may_be_model_call(request.url):
            return Forward(request)
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in request.headers}
        call = ModelCall(request.method, request.url, headers, plain_body(request) or b"")
        served: Served | None = await self._ask(call)
        return Answer(*served, _NO_RETRY) if served else Forward(request)

    async def _ask(self, question: ModelCall | ToolUse) -> Any:
        if isinstance(question, ModelCall):  # the program may have loaded a key for itself, and may print it
            note_credentials((name.encode(), value.encode()) for name, value in question.headers.items())
        asked = Asked(question, Future())
        asked.answer.set_running_or_notify_cancel()
        self._events.put(asked)
        return await asyncio.wrap_future(asked.answer)
