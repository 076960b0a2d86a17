"""The program to rerun. It is no part of a `Spec`, so nothing that is stored, imported or served can name one."""

import math
import os
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ...runs.display.wording import shortened
from ...runs.run import Run
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ...wire.messages import Message
from ..spec.keywords import switch, wrong_type

Command = str | Sequence[str | os.PathLike[str]]  # text is split as a shell would, but no shell runs it

DEFAULT_TIMEOUT = 120.0
INPUT_VARIABLE = "RUNBACK_REPLAY_INPUT"
WARNING = (
    "The program really runs. Runback answers its model calls and its functions under @tracer.tool, "
    "and cannot stop its other code."
)
_LINES_SHOWN, _LINE_LENGTH = 15, 300


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    proxy: bool = False
    timeout: float = DEFAULT_TIMEOUT  # seconds without a model call, after which it counts as hung

    @classmethod
    def of(cls, command: Command | None, proxy: bool = False, timeout: float | None = None) -> "Program | None":
        """From the keywords of `replay`, `compare` and `test`. `None` without a command."""
        if command is None:
            if proxy or timeout is not None:
                raise RunbackError("--proxy and --timeout are for a program. Give its command last, after --.")
            return None
        if os.name != "posix":
            raise RunbackError("Rerunning a program needs Linux or macOS, where all its processes can be stopped.")
        return cls(_words(command), switch("proxy", proxy), DEFAULT_TIMEOUT if timeout is None else _seconds(timeout))

    def __str__(self) -> str:
        return shlex.join(self.command)


def input_of(run: Run) -> Json:
    """What the program needs to make this run's requests again."""
    first = run.steps[0]
    history = first.dialect.history(first.whole_request(strict=False))
    asked = _users_words(map(first.read, history))
    return {
        "run_id": run.run_id,
        "name": run.name,
        "question": asked[-1] if asked else None,
        "tags": run.tags,
        "conversation": run.conversation_id,
        "messages": history,
        "later_turns": _users_words(run.transcript)[len(asked) :],
    }


def _users_words(messages: Iterable[Message]) -> list[str]:
    return [message.text for message in messages if message.role == "user" and message.text]


def last_lines(output: str, *, whole: bool = False) -> str:
    """A program's output, indented for a report."""
    lines = output.strip().splitlines()
    shown = lines if whole else [shortened(line, _LINE_LENGTH, keep_lines=True) for line in lines[-_LINES_SHOWN:]]
    return "\n".join(f"  {line}" for line in shown)


def _words(command: Any) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(command) if isinstance(command, str) else map(os.fsdecode, command))
    except TypeError:
        raise wrong_type("command", "a list of words, or text", command) from None
    except ValueError as error:
        raise RunbackError(f"The command {command!r} cannot be split into words: {error}.") from None
    if not words:
        raise RunbackError("The command is empty. Write it last, as in: -- python agent.py")
    if shutil.which(words[0]) is None:
        raise RunbackError(f"Cannot run {words[0]}: there is no such program, or it is not executable.")
    return words


def _seconds(timeout: Any) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        raise wrong_type("timeout", "a number of seconds", timeout)
    if math.isnan(timeout) or timeout <= 0:
        raise RunbackError("--timeout must be above zero.")
    return timeout
