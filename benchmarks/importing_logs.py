"""`runback import` on generated Claude Code logs: 100 MB, then 1 GB, and then the same folders again.

python benchmarks/importing_logs.py [MEGABYTES...]

Sessions have from one to a few hundred replies, one in five has a sub-agent's file, and tool results are pieces of
Python's standard library, which is full of code that mentions keys and passwords. The baseline is `json.loads` of each line.
"""

import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from agent_logs import ClaudeLog

CODE = "".join(path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))


def text(chance, usual_length):
    start = chance.randrange(len(CODE))
    return CODE[start : start + min(int(chance.lognormvariate(0, 1.2) * usual_length) + 1, 50_000)]


def work(log, replies):
    chance = log.chance
    for number in range(replies):
        if number % 12 == 0:
            log.user(text(chance, 150))
        if number % 200 == 199:
            log.compact(text(chance, 5000))
        log.reply(text(chance, 150), *(text(chance, 1500) for _ in range(chance.choice([1, 1, 1, 2, 3]))))
    return log


def write_logs(folder, megabytes):
    chance, size, replies = random.Random(megabytes), 0, 0
    while size < megabytes * 1e6:
        log = work(ClaudeLog(chance), min(int(chance.lognormvariate(3.5, 1.1)) + 1, 600))
        logs = {f"{log.session}.jsonl": log}
        if chance.random() < 0.2:
            agent = ClaudeLog(chance, log.session, "a1", log.now)
            logs[f"{log.session}/subagents/agent-a1.jsonl"] = work(agent, chance.randrange(2, 30))
        for name, written in logs.items():
            size += written.save(folder / name).stat().st_size
            replies += written.totals["model_calls"]
    return replies


def command(store, *arguments):
    """Its seconds, its CPU seconds and its peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([Path(sys.executable).with_name("runback"), "--store", store, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def parsing_seconds(folder):
    started = time.process_time()
    for path in folder.rglob("*.jsonl"):
        with path.open("rb") as lines:
            for line in lines:
                json.loads(line)
    return time.process_time() - started


if __name__ == "__main__":
    for megabytes in map(int, sys.argv[1:] or [100, 1000]):
        with tempfile.TemporaryDirectory() as scratch:
            logs, store = Path(scratch, "projects"), Path(scratch, "store")
            replies = write_logs(logs, megabytes)
            seconds, cpu, memory = command(store, "import", logs)
            again, *_ = command(store, "import", logs)
            command(
                store, "sql", f"SELECT if(count(*) = {replies}, 'all there', error('missing')) AS replies FROM steps"
            )
            print(
                f"{megabytes:,} MB, {replies:,} replies: {seconds:.1f} s ({cpu:.1f} s of CPU, "
                f"{cpu / parsing_seconds(logs):.0f}× json.loads), {memory:.0f} MB of memory, "
                f"a store of {(store / 'runs.duckdb').stat().st_size / 1e6:.0f} MB. "
                f"Again: {again:.2f} s, {again / seconds:.3f} of the first.",
                flush=True,
            )
