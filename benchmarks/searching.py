"""Text search on a million steps, and what it does to the viewer's other pages.

    python benchmarks/searching.py FOLDER [VENV OTHER_FOLDER]

scale.py must have filled FOLDER. VENV has another Runback, whose own scale.py has filled OTHER_FOLDER. A search's time is
the CPU of `Store.select`, and the floor is a query that only decompresses the same text. The list page is timed by the
clock, with one new run recorded before each visit, while another process keeps a read open as a search does.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
from workload import Workload

from runback import tracer
from runback.store import Store

SEARCHES = {
    "words that no run has": {"containing": "no such text"},
    "an id": {"containing": "A-1204"},
    "a name with accents": {"containing": "José Álvarez"},
    "the newest 50 with a common word": {"containing": "exception", "limit": 50},
}
FLOOR = """SELECT (SELECT sum(strlen(body)) FROM piece_rows), (SELECT sum(strlen(body)) FROM events),
    (SELECT sum(strlen(concat(plan, text, error))) FROM steps), (SELECT sum(strlen(arguments)) FROM tool_calls)"""
SELECTING = """
import json, sys, time
from runback.store import Selection, Store

for conditions in json.loads(sys.argv[2]):
    started = time.process_time()
    Store(sys.argv[1]).select(Selection(**conditions))
    print(time.process_time() - started, file=sys.stderr)  # 0.1.0 draws a progress bar on standard output
"""
READING = """
import sys
from runback.store import Store

with Store(sys.argv[1]).database.reading():
    print(flush=True)
    input()
"""


def searches(python, store):
    command = [python, "-c", SELECTING, store, json.dumps(list(SEARCHES.values()))]
    return list(map(float, subprocess.run(command, capture_output=True, check=True).stderr.split()))


def floor(store):
    started = time.process_time()
    Store(store).portable_query(FLOOR)
    return time.process_time() - started


def medians(rounds):
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def compare(store, venv=None, other=None):
    ours, theirs, floors = [], [], []
    for _ in range(3):
        ours.append(searches(sys.executable, store))
        floors.append(floor(store))
        if venv:
            theirs.append(searches(venv / "bin/python", other / "large"))
    least = statistics.median(floors)
    for name, seconds, *before in zip(SEARCHES, medians(ours), *([medians(theirs)] if venv else []), strict=True):
        against = "".join(f"; {seconds / other:.2f} of the other version's {other:.1f} s" for other in before)
        print(f"{name}: {seconds:.2f} s, {seconds / least:.2f}× the floor{against}")


def beside_a_search(store, folder):
    tracer.configure(store=shutil.copytree(store, folder / "store"), auto_fold=False)
    workload = Workload()
    client = tracer.record(workload.client())

    def visit(url):
        with tracer.run("support"):
            workload.run(client, workload.script(8))
        started = time.perf_counter()
        peers.fetch(url).read()
        return time.perf_counter() - started

    with peers.runback(folder / "store", folder) as (_, url):
        alone = statistics.median(visit(url) for _ in range(7))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with peers.running(sys.executable, "-c", READING, folder / "store", **pipes) as reader:
            reader.stdout.readline()
            beside = statistics.median(visit(url) for _ in range(7))
    print(f"the list after a new run: {beside * 1000:.0f} ms beside a search, {beside / alone:.2f}× its time alone")


if __name__ == "__main__":
    filled, *baseline = (Path(argument).absolute() for argument in sys.argv[1:])
    compare(filled / "large", *baseline)
    with tempfile.TemporaryDirectory() as scratch:
        beside_a_search(filled / "large", Path(scratch))
