"""The fold against another version of Runback, and reads that must follow what is new.

    python benchmarks/folding.py speed CHECKOUT      # of the other version, such as `git worktree add`'s
    python benchmarks/folding.py memory CHECKOUT
    python benchmarks/folding.py long_run CHECKOUT
    python benchmarks/folding.py beside_a_reader CHECKOUT

Each version records the same runs with its own tracer and folds its own journal, in a process of its own. The two take
turns, and times are medians of CPU time. `speed` and `memory` count the whole process that an agent starts for a fold.
The other two count one read, in a process that has made one before.
"""

import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

HERE = Path(__file__).resolve()
READER = "import duckdb, sys; held = duckdb.connect(sys.argv[1], read_only=True); print(flush=True); input()"


class Version:
    def __init__(self, checkout, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "runback").symlink_to(checkout)
        # Both run from compiled files, as an installed package does.
        self.environment = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
        self.environment.setdefault("PYTHONPYCACHEPREFIX", str(folder / "compiled"))

    def run(self, part, *arguments):
        """One of the functions below, on this version."""
        command = [sys.executable, HERE, part.__name__, *map(str, arguments)]
        return json.loads(subprocess.check_output(command, env=self.environment))

    def journals(self, runs, lengths, times):
        """A store that has not been folded, and its number of steps."""
        store = self.folder / f"{runs}x{times}"
        steps = self.run(record, store, runs, *lengths)
        repeat(store, times)
        return store, steps * times

    def fold(self, journals, steps):
        """The CPU seconds and the peak megabytes of folding a copy of these."""
        store = shutil.copytree(journals, self.folder / "folded")
        environment = self.environment | {"RUNBACK_STORE": str(store)}
        process = subprocess.Popen([sys.executable, "-m", "runback.store", "0"], env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        assert self.run(timed_count, store)[0] == steps
        shutil.rmtree(store)
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def recording_into(folder):
    from workload import Workload

    from runback import tracer

    tracer.configure(store=folder, auto_fold=False)
    workload = Workload()
    return tracer, workload, tracer.record(workload.client())


def record(folder, runs, *lengths):
    tracer, workload, client = recording_into(folder)
    chance, steps = random.Random(1), 0
    for _ in range(int(runs)):
        script = workload.script(int(chance.choice(lengths)))
        with tracer.run("benchmark"):
            workload.run(client, script)
        steps += len(script)
    return steps


def repeat(folder, times):
    """Adds copies of a journal's runs, under later ids and with other ids in their messages, so that no text is shared."""
    [path] = folder.rglob("*.journal")
    payloads = [line[10:] for line in path.read_bytes().splitlines()]
    with path.open("ab") as journal:
        for copy in range(1, times):
            for payload in payloads:
                other = re.sub(rb'"run":"...', b'"run":"2%02d' % copy, payload, count=1)
                other = other.replace(b'"toolu_', b'"toolu_%d' % copy).replace(b'"msg_', b'"msg_%d' % copy)
                journal.write(b"\x1e%08x %b\n" % (zlib.crc32(other), other))


def timed_count(folder):
    from runback.store import Store

    started = time.process_time()
    [row] = Store(folder).sql("SELECT count(*) AS steps FROM steps")
    return row["steps"], time.process_time() - started


def read_while_growing(folder):
    """The time of a read after ten new steps, when an open run has about 300 and about 2,000."""
    tracer, workload, client = recording_into(folder)
    steps, spent = 0, {300: [], 2000: []}

    def after_step():
        nonlocal steps
        steps += 1
        for length, seconds in spent.items():
            if length - 10 <= steps <= length + 90 and steps % 10 == 0:
                counted, took = timed_count(folder)
                assert counted == steps
                seconds.append(took)

    with tracer.run("long"):
        workload.run(client, workload.script(2091), after_step=after_step)
    return [statistics.median(seconds[1:]) for seconds in spent.values()]


def read_again(folder):
    """The time of a repeated read after one more run, when 200 and 2,000 runs wait behind another reader."""
    steps = record(folder, 1, 4)
    timed_count(folder)
    medians = []
    command = [sys.executable, "-c", READER, Path(folder) / "runs.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        for more in (200, 1800):
            seconds = []
            for runs in (more, 1, 1, 1, 1, 1):
                steps += record(folder, runs, 4)
                counted, took = timed_count(folder)
                assert counted == steps
                seconds.append(took)
            medians.append(statistics.median(seconds[1:]))
        reader.communicate(b"\n")
    return medians


def speed(ours, theirs):
    """2,500 runs of 4 to 50 steps."""
    recorded = {version: version.journals(250, (4, 8, 8, 12, 20, 50), 10) for version in (ours, theirs)}
    steps = recorded[ours][1]
    rounds = [[version.fold(*journals)[0] for version, journals in recorded.items()] for _ in range(3)]
    mine, other = (steps / statistics.median(side) for side in zip(*rounds, strict=True))
    print(f"{steps:,} steps: {mine:,.0f} a CPU second; the other version {other:,.0f}; {mine / other:.2f}× as fast")


def memory(ours, theirs):
    """Runs of two steps."""
    for runs in (5_000, 50_000):
        for name, version in (("this version", ours), ("the other", theirs)):
            seconds, megabytes = version.fold(*version.journals(1000, [2], runs // 1000))
            print(f"{runs:,} runs, {name}: {megabytes:.0f} MB, {seconds:.1f} CPU s")


def long_run(ours, theirs):
    compare(read_while_growing, ("300 steps", "2,000 steps"), ours, theirs)


def beside_a_reader(ours, theirs):
    compare(read_again, ("200 runs", "2,000 runs"), ours, theirs)


def compare(part, sizes, *versions):
    results = [version.run(part, version.folder / "store") for version in versions]
    for size, mine, other in zip(sizes, *results, strict=True):
        print(f"{size}: {mine * 1000:.0f} ms; the other version {other * 1000:.0f} ms; {mine / other:.2f}")


if __name__ == "__main__":
    chosen = globals()[sys.argv[1]]
    if chosen in (record, timed_count, read_while_growing, read_again):
        print(json.dumps(chosen(*sys.argv[2:])))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            checkouts = {"ours": HERE.parents[1], "theirs": Path(sys.argv[2]).resolve()}
            chosen(*(Version(checkout, Path(scratch) / name) for name, checkout in checkouts.items()))
