"""A program that hangs, crashes or calls no model has an unknown outcome, and leaves no process behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from runback import replay

# One child stays in the program's group and ignores SIGTERM. The other starts a session of its own.
HANGS = """
(trap '' TERM; exec sleep 600) & echo $! >> pids
setsid sleep 600 & echo $! >> pids
echo $$ >> pids; echo 'Waiting for sk-ant-api03-aB3xaB3xaB3xaB3xaB3xaB3xaB3xaB3xaB3xaB3x'; sleep 600
"""


def started(count):
    while not Path("pids").exists() or len(pids := Path("pids").read_text().split()) < count:
        time.sleep(0.02)
    return [int(pid) for pid in pids]


def survivors(pids):
    """They are given a moment, since a signal does not wait."""
    deadline = time.monotonic() + 10
    while (alive := [pid for pid in pids if is_alive(pid)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return alive


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_program_that_hangs_is_stopped_with_all_that_it_started(desk, store):
    result = replay.replay(desk.record(), command=["sh", "-c", HANGS], timeout=1, expect_text="3 days")
    assert result.outcome == "error"
    assert result.cause == "program hung"
    assert result.detail.endswith("Its last output:\n  Waiting for [masked]")
    assert survivors(started(3)) == []


def test_a_crash_is_unknown_though_the_check_was_not_met(desk, cli):
    done = cli("replay", desk.record(), "--expect-text", "3 days", "--", *desk.command("crashes"), status=1)
    assert "error: the program crashed: it exited with 1." in done.stdout
    assert done.stdout.count("KeyError: 'region'") == 1


@pytest.mark.parametrize(("flags", "advice"), [([], "Pass --proxy"), (["--proxy"], "ANTHROPIC_BASE_URL")])
def test_a_program_that_calls_no_model_is_unknown(desk, cli, flags, advice):
    script = "sleep 600 & echo $! > pids; printf '\\033[31mnothing to do'"
    done = cli("replay", desk.record(), *flags, "--", "sh", "-c", script, status=1)
    assert "error: the program made no model call" in done.stdout
    assert advice in done.stdout
    assert "nothing to do" in done.stdout
    assert "\x1b" not in done.stdout
    assert survivors(started(1)) == []


def test_a_cancel_stops_the_programs_of_a_comparison(desk):
    run_id, cancel = desk.record(), threading.Event()
    threading.Thread(target=lambda: (started(6), cancel.set()), daemon=True).start()
    result = replay.compare(run_id, command=["sh", "-c", HANGS], concurrency=2, cancel=cancel)
    assert result.stop_reason == "cancelled"
    assert survivors(started(6)) == []


def test_a_program_does_not_outlive_a_runback_that_is_killed():
    code = """
import os, time
from runback.replay.rerun.processes import Processes
with Processes(["sh", "-c", "sleep 600 & echo $! $$ > pids; wait"], os.environ, print):
    print(flush=True)
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as runback:
        runback.stdout.readline()
        pids = started(2)
        os.kill(runback.pid, signal.SIGKILL)
    assert survivors(pids) == []
