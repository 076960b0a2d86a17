"""Runs a program with recording switched on in every Python that it starts."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..wire.errors import RunbackError
from . import settings, startup
from .sdks import SDKS

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_TYPED = ("SIGINT", "SIGQUIT")


class Finished(NamedTuple):
    status: int  # below zero: the signal that ended it
    why_nothing: str | None  # the likely cause, if no model call was recorded


def run_recorded(program: Sequence[str]) -> Finished:
    path = [str(Path(startup.__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {name: value for sdk in SDKS.values() for name, value in sdk.recording_environment.items()}
    environment |= os.environ
    environment |= {"PYTHONPATH": os.pathsep.join(path)} | settings.for_child(settings.current().store)
    with tempfile.TemporaryDirectory(prefix="runback-exec-", ignore_cleanup_errors=True) as stages:
        try:
            child = subprocess.Popen(program, env=environment | {"RUNBACK_EXEC_STAGES": stages}, close_fds=False)
        except OSError as error:
            raise RunbackError(f"Cannot run {program[0]}: {error.strerror}.") from None
        with _passing_signals_to(child):
            status = child.wait()
        return Finished(status, _why_nothing(set(os.listdir(stages))))


@contextmanager
def _passing_signals_to(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    def pass_on(number: int, _frame: object) -> None:
        # The terminal has sent Ctrl-C to the program already, and a second one would interrupt its clean-up.
        if signal.Signals(number).name not in _TYPED or not _is_in_foreground():
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    earlier = {number: signal.signal(number, pass_on) for number in numbers}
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


def _why_nothing(stages: set[str]) -> str | None:
    if "called" in stages:
        return None
    if "refused" in stages:
        return "the program's Python cannot import Runback. Install it there"
    if "hooked" in stages:
        return "the program sent nothing to Anthropic's, Cohere's or OpenAI's chat APIs, or to a server that copies one"
    if "moved" in stages:
        return "this Runback cannot hook the program's release of httpx. Upgrade Runback"
    if "started" in stages:
        return "the program never imported httpx or httpx2, which the Anthropic, Cohere and OpenAI SDKs send with"
    return "the command started no Python, or started it with -I, -E or -S"
