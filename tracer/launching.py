"""Runs a program with recording switched on in every Python that it starts, and on request behind a proxy."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..wire.errors import RunbackError
from . import settings, startup
from .capture import program
from .sdks import SDKS

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_TYPED = ("SIGINT", "SIGQUIT")
_NOTHING_THROUGH_PROXY = (
    "the program sent none to the proxy. If its code or a .env file gives the base URL, "
    "export it as ANTHROPIC_BASE_URL, OPENAI_BASE_URL or the like, and let the program read that"
)


class Finished(NamedTuple):
    status: int  # below zero: the signal that ended it
    why_nothing: str | None  # the likely cause, if no model call was recorded


class CannotRun(RunbackError):
    def __init__(self, command: str, error: OSError) -> None:
        super().__init__(f"Cannot run {command}: {error.strerror}.")
        self.status = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell's


def hooked_environment() -> dict[str, str]:
    """This process's environment, with what makes a Python program record into this process's store."""
    path = [str(Path(startup.__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {name: value for sdk in SDKS.values() for name, value in sdk.recording_environment.items()}
    environment |= os.environ
    return environment | {"PYTHONPATH": os.pathsep.join(path)} | settings.for_child(settings.current().store)


def run_recorded(command: Sequence[str], *, proxy: bool = False) -> Finished:
    with tempfile.TemporaryDirectory(prefix="runback-exec-", ignore_cleanup_errors=True) as notes:
        launched = program.Launched(program.name_of_command(command), notes)
        environment = hooked_environment() | launched.environment
        if proxy:
            from .proxy.recording import recording_proxy  # its libraries are slow to import

            with recording_proxy(launched, environment) as redirected:
                status = _run(command, environment | redirected)
        else:
            status = _run(command, environment)
        if status == 0:
            program.end_runs(launched)
        stages = set(os.listdir(notes))
        if "called" in stages or program.has_runs(launched):
            return Finished(status, None)
        return Finished(status, _why_nothing(stages, status, proxy=proxy))


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    early: list[int] = []

    def pass_on(number: int) -> None:
        # The terminal has sent Ctrl-C to the program already, and a second one would interrupt its clean-up.
        if signal.Signals(number).name not in _TYPED or not _is_in_foreground():
            child.send_signal(number)

    # The program can be running before Popen returns. A signal that is ignored here must stay so for it.
    with _handling([number for number in numbers if signal.getsignal(number) != signal.SIG_IGN], early.append):
        try:
            child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise CannotRun(command[0], error) from None
        with _handling(numbers, pass_on):
            for number in early:
                child.send_signal(number)
            return child.wait()


@contextmanager
def _handling(numbers: list[int], handle: Callable[[int], object]) -> Iterator[None]:
    earlier = {number: signal.signal(number, lambda number, _frame: handle(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _why_nothing(stages: set[str], status: int, *, proxy: bool) -> str:
    if not proxy and (obstacle := _obstacle(stages)):
        return obstacle
    # A program that ended early may not have come to its imports or its first call, so their absence shows nothing.
    if status < 0:
        return "a signal ended the program before Runback saw one"
    if status > 0:
        return f"the program exited with status {status} before Runback saw one. Look for the cause in its own output"
    if proxy:
        return _NOTHING_THROUGH_PROXY
    if "hooked" in stages:
        return "the program sent nothing to a model API that Runback knows, or to a server that copies one"
    return "the program never imported httpx or httpx2, which most SDKs send with, or boto3"


def _obstacle(stages: set[str]) -> str | None:
    """What kept Runback out of the program, however the program ended."""
    if "refused" in stages:
        return "the program's Python cannot import Runback. Install it there, or add --proxy"
    if "moved" in stages and "hooked" not in stages:
        return "this Runback cannot hook the program's release of httpx. Upgrade Runback"
    if not stages & {"started", "hooked"}:
        return "the command started no Python, or started it with -I, -E or -S. For other languages, add --proxy"
    return None
