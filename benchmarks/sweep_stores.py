"""Records one store for sweep.py, through names that every release has.

python benchmarks/sweep_stores.py FOLDER SHAPE SIZE

`runs` are of three steps, and one in five fails. A thousand are recorded, and copied under later ids inside the
database. `heavy_runs` have eight screenshots each, and `chat_runs` are the turns of one chat whose history the provider
holds. Each other shape is one run, which is large in the way that its name says.
"""

import base64
import contextlib
import random
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import duckdb
from workload import Workload, prose

from runback import tracer
from runback.store import Store

RECORDED_RUNS = 1000
ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"


def record_runs(workload, client, count, script):
    for number in range(count):
        with contextlib.suppress(TimeoutError), tracer.run("support"):
            workload.run(client, script())
            if number % 5 == 0:
                raise TimeoutError("The warehouse did not answer.")


def record_one_run(workload, client, shape, size):
    chance = random.Random(size)
    if shape == "steps":
        script = workload.script(size)
    elif shape == "result_bytes":
        script = workload.script(6, result_bytes=size)
    elif shape == "tools":
        schema = workload.tools[0]["input_schema"]
        workload.tools = [
            {"name": f"tool_{number}", "description": prose(chance, 400), "input_schema": schema}
            for number in range(size)
        ]
        script = workload.script(50)
    else:
        script = with_screenshots(workload, size)
    with tracer.run("support"):
        workload.run(client, script)


def with_screenshots(workload, count):
    *steps, last = workload.script(count + 1)
    return [*((reply, content, [screenshot(workload.chance)]) for reply, content, _ in steps), last]


def going_on(client):
    """Each call goes on from the reply before it, whose history the provider holds."""
    create, last = client.messages.create, {}

    def create_in_thread(**request):
        reply = create(**request, extra_body=last.copy())
        last["thread"] = {"previous_message_id": reply.id}
        return reply

    return SimpleNamespace(messages=SimpleNamespace(create=create_in_thread))


def screenshot(chance):
    data = base64.b64encode(chance.randbytes(200_000)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def multiply(database, times):
    with duckdb.connect(database) as connection:
        query = """SELECT table_name, list(column_name) FROM duckdb_columns() JOIN duckdb_tables() USING (table_name)
                   GROUP BY table_name HAVING bool_or(column_name = 'run_id')"""
        [(last,)] = connection.execute("SELECT max(run_id) FROM run_rows").fetchall()
        for table, columns in connection.execute(query).fetchall():
            for copy in range(1, times):
                new_id = f"'2{ALPHABET[copy // 32]}{ALPHABET[copy % 32]}' || run_id[4:]"
                changes = [f"{new_id} AS run_id"]
                if table == "events":
                    changes.append(f"replace(body, run_id, {new_id}) AS body")
                if "digest" in columns:
                    changes.append("if(digest IS NULL, NULL, uuid()) AS digest")
                if "updated_at" in columns:
                    changes.append(f"updated_at + INTERVAL {copy} HOUR AS updated_at")
                copied = f"SELECT * REPLACE ({', '.join(changes)}) FROM {table} WHERE run_id <= ?"
                connection.execute(f"INSERT INTO {table} {copied}", [last])


if __name__ == "__main__":
    folder, shape, size = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    if sys.argv[4:]:  # in a process of its own, so that its journal is finished
        tracer.configure(store=folder, auto_fold=False)
        workload = Workload(seed=size)
        client = tracer.record(workload.client())
        if shape == "runs":
            record_runs(workload, client, RECORDED_RUNS, lambda: workload.script(3, result_bytes=500))
        elif shape == "chat_runs":
            record_runs(workload, going_on(client), size, lambda: workload.script(1))
        elif shape == "heavy_runs":
            record_runs(workload, client, size, lambda: with_screenshots(workload, 8))
        else:
            record_one_run(workload, client, shape, size)
    else:
        subprocess.run([sys.executable, *sys.argv, "record"], check=True)
        Store(folder).select()
        if shape == "runs":
            multiply(folder / "runs.duckdb", size // RECORDED_RUNS)
