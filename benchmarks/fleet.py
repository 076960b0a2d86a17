"""ClickHouse's own engine, through chdb: the fold, bytes a step, and `costs` from one to ten million steps.

1,250 runs (or the number given) of 8 steps are shipped into `otel_logs` and folded. Their rows, which are all that `costs`
reads, are then copied under later ids inside the database.
"""

import sys
import tempfile
import time
from pathlib import Path

from scale import alternately
from workload import Workload

from runback import analysis, tracer
from runback.runs.records import new_run_id
from runback.store import Store
from runback.store.backends.clickhouse.database import client_for

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from collector import OTEL_LOGS, insert_logs, listening

RUNS = int(sys.argv[1]) if sys.argv[1:] else 1250
STEPS = 8


def ship(client, folder):
    bodies, workload = [], Workload()

    def keep(handler, body):
        bodies.append(body)
        return 200, b""

    with listening(keep) as url:
        tracer.configure(store=folder, ship_to=url, drain_seconds=0)
        recorded = tracer.record(workload.client())
        for _ in range(RUNS):
            with tracer.run("support"):
                workload.run(recorded, workload.script(STEPS))
        assert tracer.flush(60)
    insert_logs(client, bodies)


def sizes(client):
    groups = {
        "otel_logs": ["otel_logs"],
        "transcripts": ["runback_events", "runback_piece_rows", "runback_texts", "runback_message_rows"],
        "figures": ["runback_run_rows", "runback_step_rows", "runback_call_rows"],
    }
    for name, tables in groups.items():
        for table in tables:
            client.command(f"OPTIMIZE TABLE {table} FINAL")
        size = client.command(f"SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table IN {tables}")
        print(f"{name}: {int(size) / (RUNS * STEPS):,.0f} bytes a step")


def multiply(client, last, copies):
    prefixes = [new_run_id((2**42 + copy * 2**25) * 1000)[:4] for copy in copies]
    for table in ("run_rows", "step_rows", "call_rows"):
        client.command(
            f"INSERT INTO runback_{table} SELECT * EXCEPT later REPLACE (later || substring(run_id, 5) AS run_id) FROM ("
            f"SELECT *, arrayJoin({prefixes}) AS later FROM runback_{table} WHERE run_id <= '{last}')"
        )
        client.command(f"OPTIMIZE TABLE runback_{table} FINAL")


with tempfile.TemporaryDirectory() as scratch:
    store, client = Store(f"chdb://{scratch}/db"), client_for(f"chdb://{scratch}/db")
    client.command(OTEL_LOGS)
    store.migrate()
    ship(client, f"{scratch}/pod")
    started = time.process_time()
    store.database.fold()
    print(f"fold: {RUNS * STEPS / (time.process_time() - started):,.0f} steps a CPU second, ClickHouse's work included")
    sizes(client)
    last, times = store.select()[-1], []
    for copies in (range(1, 100), range(100, 1000)):
        multiply(client, last, copies)
        costs, one_run = alternately(lambda: analysis.costs(store=store), lambda: store.load(last), times=3)
        times.append(costs)
        steps = analysis.costs(store=store).calls
        print(
            f"{steps:,} steps: costs {costs:.1f} s ({costs / times[0]:.1f}× the first), one run {one_run * 1000:.0f} ms"
        )
