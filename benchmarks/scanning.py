"""`runback scan` with a trivial check: its CPU time and peak memory on a store, and on one a tenth the size.

    python benchmarks/scanning.py [--runs N] [FOLDER]

Each run has 3 steps. A tenth of them are recorded, and copied under later ids inside the database. A FOLDER is kept,
and used again. The exit status is 1 if a limit is not met.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scale import multiply, record

from runback.store import Store

CHECK = "def has_answer(run):\n    return bool(run.text)\n"


def make_stores(folder, runs):
    record(folder / "small", runs // 10, steps=3)
    shutil.copytree(folder / "small", folder / "large")
    multiply(Store(folder / "large"), 10)


def scan(store, scratch):
    """How many runs it checked, its CPU seconds and its peak megabytes."""
    command = [Path(sys.executable).with_name("runback"), "scan", "--check", "trivial:has_answer", "--json"]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([*command, "--store", store], stdout=output, cwd=scratch)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        output.seek(0)
        return json.load(output)["scanned"], usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def measure(stored, scratch):
    store = shutil.copytree(stored, scratch / f"scanned-{stored.name}")
    runs, seconds, megabytes = scan(store, scratch)
    again, seconds_again, _ = scan(store, scratch)
    assert again == 0
    print(f"{runs:,} runs: {seconds:.1f} s of CPU and {megabytes:.0f} MB; with nothing new, {seconds_again:.1f} s")
    return seconds, megabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--runs", type=int, default=50_000)
    parser.add_argument("--only-make", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.only_make:
        make_stores(Path(given.folder), given.runs)
        sys.exit()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        folder = Path(given.folder or scratch)
        if not (folder / "large").exists():  # in another process, since a child's peak memory starts at its parent's
            subprocess.run([sys.executable, __file__, folder, "--runs", str(given.runs), "--only-make"], check=True)
        (scratch / "trivial.py").write_text(CHECK)
        small_seconds, small_megabytes = measure(folder / "small", scratch)
        seconds, megabytes = measure(folder / "large", scratch)
    time_ratio, memory_ratio = seconds / small_seconds, megabytes / small_megabytes
    print(f"Ten times the runs take {time_ratio:.1f}× the time (limit 12×) and {memory_ratio:.2f}× the memory (1.5×).")
    if seconds >= 60 or time_ratio > 12 or memory_ratio > 1.5:
        sys.exit("A limit was not met.")
