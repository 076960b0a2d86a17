"""The two drivers, which do what the loop asks for."""

from collections.abc import Mapping
from typing import Any

from ...wire.jsontext import Json
from ...wire.messages import ToolCall, ToolResult
from ...wire.reply import Reply
from ..capture import current
from ..capture.timing import ToolTiming
from ..sdks.clients import Sender
from .loop import AskUser, Ending, Halt, Loop, RunTools, Send
from .toolbox import Toolbox


class Driver:
    """Sends through an SDK client and runs a toolbox. An answer ends the run."""

    def __init__(self, sender: Sender, toolbox: Toolbox, headers: Mapping[str, str]) -> None:
        self.sender, self.toolbox, self.headers = sender, toolbox, headers

    def drive(self, loop: Loop) -> Ending:
        outcome: Any = None
        while True:
            match _next(loop, outcome):
                case Send(body):
                    outcome = self.send(body)
                case RunTools(calls):
                    outcome = self.run_tools(calls)
                case AskUser(reply):
                    outcome = self.ask_user(reply)
                case Ending() as ending:
                    return ending

    async def adrive(self, loop: Loop) -> Ending:
        outcome: Any = None
        while True:
            match _next(loop, outcome):
                case Send(body):
                    outcome = await self.sender.asend(body, self.headers)
                case RunTools(calls):
                    outcome = await self.toolbox.arun(timed(calls))
                case AskUser(reply):
                    outcome = self.ask_user(reply)
                case Ending() as ending:
                    return ending

    def send(self, body: Json) -> Reply | None:
        return self.sender.send(body, self.headers)

    def run_tools(self, calls: list[ToolCall]) -> list[ToolResult] | Halt:
        return self.toolbox.run(timed(calls))

    def ask_user(self, reply: Reply) -> list[Json] | Halt:
        return Halt()


def _next(loop: Loop, outcome: Any) -> Send | RunTools | AskUser | Ending:
    try:
        return loop.send(outcome)
    except StopIteration as stop:
        return stop.value


def timed(calls: list[ToolCall]) -> list[tuple[ToolCall, ToolTiming]]:
    recorder = current.recorder()
    waiting = {call.position: call for call in recorder.claim_all()} if recorder else {}
    return [(call, ToolTiming(recorder, waiting.get(position))) for position, call in enumerate(calls, 1)]
