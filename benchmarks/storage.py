"""Bytes on disk against the transcripts, the speed of a fold, the cost of importing the tracer, and memory."""

import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workload import Workload, prose, size_of

from runback import tracer
from runback.store import Store
from runback.tracer.journal import writer


@contextlib.contextmanager
def fresh_store():
    with tempfile.TemporaryDirectory() as folder:
        tracer.configure(store=folder, auto_fold=False)
        yield Store()


def journal_size(store):
    return sum(path.stat().st_size for path in store.folder.rglob("*.journal"))


def journal_bytes():
    workload = Workload()
    client = tracer.record(workload.client())
    shapes = {
        "2 KB results": ({}, {}),
        "with a moving cache mark": ({}, {"cache": True}),
        "streamed": ({"stream": True}, {}),
        "2 KB plans, 200 B results": ({"plan_bytes": 2000, "result_bytes": 200}, {}),
    }
    for name, (shape, habit) in shapes.items():
        ratios = []
        for steps in (50, 200):
            with fresh_store() as store:
                with tracer.run("benchmark"):
                    transcript = workload.run(client, workload.script(steps, **shape), **habit)
                ratios.append(journal_size(store) / size_of(transcript))
        print(f"journal ÷ transcript, {name}: {ratios[0]:.2f} at 50 steps, {ratios[1]:.2f} at 200")


def shared_text():
    """A chat of 200 turns with a run for each, and 2,000 runs of one step that share a prompt of 100 KB."""
    workload = Workload()
    client = tracer.record(workload.client())
    for size in (200, 500, 1000, 2000):
        with fresh_store() as store:
            transcript = workload.chat(client, 200, size, scope=tracer.run)
            ratio = journal_size(store) / size_of(transcript)
            print(f"journal ÷ transcript, a chat of {size} B messages: {ratio:.2f}")
    workload.system = prose(workload.chance, 100_000)
    with fresh_store() as store:
        for _ in range(2000):
            with tracer.run():
                workload.run(client, workload.script(1))
        journals = b"".join(path.read_bytes() for path in store.folder.rglob("*.journal"))
        copies = journals.count(workload.system.encode())
        print(f"2,000 runs with one prompt of 100 KB: {copies} copies, in a journal of {len(journals) / 1e6:.1f} MB")


def database_and_fold():
    """Runs of 4 to 50 steps. Half of the results are prose; half are tau-bench's JSON, if the corpus is at hand."""
    workload, chance = Workload(), random.Random(1)
    client, real = tracer.record(workload.client()), []
    if corpus := os.environ.get("RUNBACK_CORPUS"):
        runs = json.loads((Path(corpus) / "runs/tau-bench/gpt-4o-airline.json").read_text())
        real = [message["content"] for run in runs for message in run["traj"] if message["role"] == "tool"]
    digits = "0123456789"
    with fresh_store() as store:
        total = steps = 0
        while total < 100e6:
            script = workload.script(chance.choice([4, 8, 8, 12, 20, 50]))
            if real and chance.random() < 0.5:  # with other figures each time, or they would compress too well
                scramble = str.maketrans(digits, "".join(chance.sample(digits, 10)))
                script = [(reply, content, chance.choice(real).translate(scramble)) for reply, content, _ in script]
            with tracer.run("benchmark"):
                total += size_of(workload.run(client, script))
            steps += len(script)
        writer.journal_for(store.folder).close()
        before = os.times()
        subprocess.run([sys.executable, "-m", "runback.store", "0"], env={"RUNBACK_STORE": store.folder}, check=True)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"runs.duckdb ÷ transcripts, {total / 1e6:.0f} MB: {store.database.path.stat().st_size / total:.2f}")
        print(f"fold: {steps / seconds:,.0f} steps a CPU second, {seconds / steps * 1000:.2f} ms a step")
        assert store.sql("SELECT count(*) n FROM steps") == [{"n": steps}]


def import_time():
    def seconds(statement):
        code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    statements = ("from runback.tracer import Agent, record, run", "import opentelemetry.sdk.trace")
    pairs = [tuple(map(seconds, statements)) for _ in range(21)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"import runback.tracer ÷ opentelemetry.sdk.trace: {ours / theirs:.2f} ({ours * 1000:.0f} ms)")


def memory():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6

    workload = Workload()
    client = tracer.record(workload.client())
    nothing = contextlib.nullcontext
    for name, outer, inner in (
        ("a scope a run", nothing, tracer.run),
        ("no scope", nothing, nothing),
        ("one scope", tracer.run, nothing),
    ):
        with fresh_store(), outer():
            marks = []
            for runs in range(1, 25_001):
                with inner():
                    workload.run(client, workload.script(4, result_bytes=200))
                marks += [resident()] if runs in (5_000, 25_000) else []
        print(f"memory, {name}: {marks[0]:.0f} MB after 20,000 calls, {marks[1]:.0f} MB after 100,000")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("journal_bytes", "shared_text", "database_and_fold", "import_time", "memory"):
        globals()[part]()
