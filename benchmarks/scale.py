"""A store of a million steps: loading one run, `costs` against hand-written SQL, and memory.

The store is 12,500 recorded runs of 8 steps, copied ten times under later ids inside the database.
"""

import resource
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


def record(folder, runs):
    tracer.configure(store=folder, auto_fold=False)
    workload = Workload()
    client = tracer.record(workload.client())
    for _ in range(runs):
        with tracer.run("support"):
            workload.run(client, workload.script(8, result_bytes=500))
    writer.journal_for(Store().folder).close()
    Store().database.fold()
    return Store()


def multiply(store, times):
    with store.database.writing() as connection:
        last = connection.execute("SELECT max(run_id) FROM run_rows").fetchall()[0][0]
        for copy in range(1, times):
            later = new_run_id(now() + copy * 10**12)[:4]
            for table in (*tables.CONTENT, *tables.DERIVED):
                connection.execute(
                    f"INSERT INTO {table} SELECT * REPLACE (? || run_id[5:] AS run_id) FROM {table} WHERE run_id <= ?",
                    [later, last],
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
    subprocess.run(
        [Path(sys.executable).with_name("runback"), "costs", "--store", large.folder], check=True, capture_output=True
    )
    print(f"`runback costs` peaks at {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)  # a folder given is kept, and used again
        if not (folder / "large").exists():
            record(folder / "small", 1250)
            multiply(record(folder / "large", 12_500), 10)
        measure(Store(folder / "small"), Store(folder / "large"))
