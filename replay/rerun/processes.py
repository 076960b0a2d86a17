"""A command's processes: starting them, keeping the end of their output, and leaving none behind."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self

import psutil

from ...wire.errors import RunbackError

_KEPT_OUTPUT_BYTES = 2**16
_SECONDS_TO_CLEAN_UP = 2.0
_SECONDS_BETWEEN_LOOKS = 0.25
# Its input closes when Runback ends, even by `kill -9`.
_WATCHDOG = 'read -r _; kill -s KILL -- "-$0"'


class Processes:
    """The command runs for as long as the block lasts, with no input and no terminal."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], on_exit: Callable[[int], None]) -> None:
        self._command, self._environment, self._on_exit = command, environment, on_exit
        self._output = b""
        self._descendants: set[psutil.Process] = set()
        self._looked_at = time.monotonic()

    def __enter__(self) -> Self:
        try:
            self._child = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise RunbackError(f"Cannot run {self._command[0]}: {error.strerror}.") from None
        watchdog = ["/bin/sh", "-c", _WATCHDOG, str(self._child.pid)]
        self._watchdog = subprocess.Popen(
            watchdog, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        )
        self._reader = threading.Thread(target=self._read_output, name="runback-output", daemon=True)
        self._waiter = threading.Thread(target=lambda: self._on_exit(self._child.wait()), daemon=True)
        self._reader.start()
        self._waiter.start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._note_descendants()
            self._signal(signal.SIGTERM)
            self._waiter.join(_SECONDS_TO_CLEAN_UP)
        finally:
            self._signal(signal.SIGKILL)
            self._watchdog.kill()
            self._watchdog.communicate()
        self._waiter.join()
        self._reader.join(_SECONDS_TO_CLEAN_UP)

    @property
    def output(self) -> str:
        """The end of its standard output and error, from the start of a line if it was cut."""
        output = self._output
        if len(output) == _KEPT_OUTPUT_BYTES:  # the rest of a secret that was cut in two could not be masked
            output = output.partition(b"\n")[2] or output.partition(b" ")[2]
        return output.decode("utf-8", "replace")

    def watch(self) -> None:
        """Call it often. A process that starts its own group can be found only while its parent lives."""
        if time.monotonic() - self._looked_at > _SECONDS_BETWEEN_LOOKS:
            self._note_descendants()

    def _note_descendants(self) -> None:
        if self._child.returncode is None:
            with suppress(psutil.Error):
                self._descendants.update(psutil.Process(self._child.pid).children(recursive=True))
        self._looked_at = time.monotonic()

    def _signal(self, number: int) -> None:
        with suppress(OSError):
            os.killpg(self._child.pid, number)
        for process in self._descendants:
            with suppress(psutil.Error, OSError):  # psutil refuses an id that another process has since been given
                if os.getpgid(process.pid) != self._child.pid:
                    process.send_signal(number)

    def _read_output(self) -> None:
        assert self._child.stdout
        with self._child.stdout as pipe:
            while chunk := pipe.read(_KEPT_OUTPUT_BYTES):
                self._output = (self._output + chunk)[-_KEPT_OUTPUT_BYTES:]
