"""A large store: loading one run, `costs` against hand-written SQL, `rebuild`, and memory.

    python benchmarks/scale.py [--runs N] [FOLDER]

The store is 12,500 recorded runs of 8 steps, copied ten times under later ids inside the database: a million steps.
A FOLDER is kept, and used again.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from workload import Workload

from runback import analysis, tracer
from runback.runs.records import new_run_id, now
from runback.store import Store, tables
from runback.tracer.journal import writer

# The same figures as `costs`, with nothing in them for selections, supplied prices or replays.
BY_HAND = """
    CREATE TEMP TABLE r AS SELECT run_id, sum(cost_usd) c, sum(input_cost_usd) / sum(read_tokens) p,
        sum(read_tokens) / min(read_tokens) FILTER (turn = 1) m FROM step_rows GROUP BY run_id;
    SELECT count(*), count(cost_usd), count(context_tokens), sum(input_tokens), sum(cache_read_tokens), sum(cache_write_tokens),
        sum(output_tokens), sum(cost_usd), sum(system_tokens), sum(tools_tokens), sum(read_tokens), sum(input_cost_usd),
        sum(input_cost_usd * system_tokens / read_tokens), sum(input_cost_usd * tools_tokens / read_tokens) FROM step_rows;
    SELECT median(m), var_samp(c) FROM r;
    SELECT started_at::DATE, count(*), sum(c), sum(c) FILTER (status = 'failed') FROM run_rows JOIN r USING (run_id) GROUP BY 1;
    SELECT steps, count(*), count_if(failure = 'step_cap'), count_if(status = 'ok') FROM run_rows GROUP BY steps;
    SELECT turn, count(*), quantile_cont(read_tokens, [.1, .5, .9]), median(cache_read_tokens), median(cache_write_tokens),
        median(output_tokens), quantile_cont(cost_usd, [.1, .5, .9]) FROM step_rows GROUP BY turn;
    SELECT j.run_id, j.step, arg_max(name, result_tokens) FROM (
        SELECT run_id, step, follows FROM step_rows WHERE added_tokens >= 500 ORDER BY added_tokens DESC LIMIT 20) j
        JOIN call_rows c ON c.run_id = j.run_id AND c.step = follows GROUP BY ALL;
    SELECT name, count(*), avg(result_tokens), sum(result_tokens * reads), sum(result_tokens * reads * p)
        FROM call_rows JOIN r USING (run_id) GROUP BY name;
    SELECT prefix_change, count(*), count(DISTINCT run_id) FROM step_rows WHERE prefix_change IS NOT NULL GROUP BY 1;
    SELECT count(DISTINCT prefix), count(*) FROM step_rows WHERE turn = 1
"""


def record(folder, runs, steps=8):
    tracer.configure(store=folder, auto_fold=False)
    workload = Workload()
    client = tracer.record(workload.client())
    for _ in range(runs):
        with tracer.run("support"):
            workload.run(client, workload.script(steps, result_bytes=500))
    writer.journal_for(Store().folder).close()
    Store().database.fold()
    return Store()


def multiply(store, times):
    """Each copy has texts of its own, apart from the prompt and tools that the recorded runs already share."""
    copied = ["events", "piece_rows", *tables.DERIVED]
    with store.database.writing() as session:
        [(last,)] = session.rows("SELECT max(run_id) FROM run_rows")
        for copy in range(1, times):
            later = new_run_id(now() + copy * 10**12)[:4]
            own_text = f", body || repeat(' ', {copy}) AS body, if(digest IS NULL, NULL, uuid()) AS digest"
            for table in copied:
                changes = "? || run_id[5:] AS run_id" + (own_text if table == "piece_rows" else "")
                if table == "run_rows":
                    changes += "".join(f", {at} + INTERVAL {copy} HOUR AS {at}" for at in ("started_at", "updated_at"))
                session.rows(
                    f"INSERT INTO {table} SELECT * REPLACE ({changes}) FROM {table} WHERE run_id <= ?", [later, last]
                )


def alternately(*functions, times=9):
    spent = [[] for _ in functions]
    for _ in range(times + 1):
        for function, seconds in zip(functions, spent, strict=True):
            started = time.perf_counter()
            function()
            seconds.append(time.perf_counter() - started)
    return [statistics.median(seconds[1:]) for seconds in spent]


def by_hand(store):
    with duckdb.connect(store.database.path, read_only=True) as connection:
        return [connection.execute(query).fetchall() for query in BY_HAND.split(";")]


def measure(small, large):
    ids = [store.sql("SELECT quantile_disc(run_id, 0.55) AS id FROM runs")[0]["id"] for store in (small, large)]
    quick, slow = alternately(lambda: small.load(ids[0]), lambda: large.load(ids[1]))
    print(f"one run: {slow * 1000:.0f} ms, {slow / quick:.2f}× its time in a store a hundredth the size")
    ours, theirs = alternately(lambda: analysis.costs(store=large), lambda: by_hand(large), times=5)
    print(f"costs on {analysis.costs(store=large).calls:,} steps: {ours:.2f} s, {ours / theirs:.2f}× hand-written SQL")
    for command in ("costs", "rebuild"):
        seconds, megabytes = resources_of(command, large)
        print(f"`runback {command}` takes {seconds:.1f} s of CPU, and peaks at {megabytes:.0f} MB")


def resources_of(command, store):
    arguments = [Path(sys.executable).with_name("runback"), command, "--store", store.folder]
    _, status, usage = os.wait4(subprocess.Popen(arguments, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--runs", type=int, default=12_500)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(given.folder or scratch)
        if not (folder / "large").exists():
            record(folder / "small", given.runs // 10)
            multiply(record(folder / "large", given.runs), 10)
        measure(Store(folder / "small"), Store(folder / "large"))
