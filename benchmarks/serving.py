"""`serve`: its start beside Phoenix's, its ingestion beside MLflow's, and its pages on a million steps.

    python benchmarks/serving.py start PHOENIX_VENV      # see dataframe.py
    python benchmarks/serving.py ingest MLFLOW_VENV      # pip install mlflow
    python benchmarks/serving.py pages FOLDER            # that scale.py has filled

Both servers are sent the same bytes: the Anthropic SDK's own spans in its content mode, under one root span a run.
"""

import shutil
import statistics
import sys
import tempfile
import urllib.request
from pathlib import Path

import peers
import psutil
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from scale import alternately
from workload import Workload

from runback import tracer
from runback.store import Store

SPANS_A_REQUEST = 100


def family(process):
    return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]


def cpu_seconds(process):
    return sum(sum(member.cpu_times()[:4]) for member in family(process))


def start(venv, folder):
    def measured(server):
        with server as (process, _):
            return cpu_seconds(process), sum(member.memory_info().rss for member in family(process)) / 1e6

    rounds = [  # the first makes Phoenix's database
        (*measured(peers.runback(folder / "store", folder)), *measured(peers.phoenix(venv / "bin/python", folder)))
        for _ in range(4)
    ]
    ours, memory, theirs, their_memory = map(statistics.median, zip(*rounds[1:], strict=True))
    print(
        f"ready: {ours:.2f} CPU s and {memory:.0f} MB; Phoenix {theirs:.1f} s and {their_memory:.0f} MB; {ours / theirs:.2f}"
    )


def ingest(venv, folder):
    exporter, provider, workload = InMemorySpanExporter(), TracerProvider(), Workload()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    client = workload.client(open_telemetry={"traces": {"content_mode": "content"}})

    def requests(steps, runs):
        exporter.clear()
        for _ in range(runs):
            with provider.get_tracer("benchmark").start_as_current_span("support"):
                workload.run(client, workload.script(steps))
        spans = exporter.get_finished_spans()
        batches = (spans[at : at + SPANS_A_REQUEST] for at in range(0, len(spans), SPANS_A_REQUEST))
        return len(spans), [encode_spans(batch).SerializeToString() for batch in batches]

    def spent(process, url, bodies, read):
        """Until the spans can be read, which for Runback includes the fold."""
        before, headers = (
            cpu_seconds(process),
            {"content-type": "application/x-protobuf", "x-mlflow-experiment-id": "0"},
        )
        for body in bodies:
            peers.fetch(urllib.request.Request(f"{url}/v1/traces", body, headers)).read()
        peers.fetch(url + read).read()
        return cpu_seconds(process) - before

    with peers.runback(folder / "store", folder) as ours, peers.mlflow(venv / "bin/python", folder) as theirs:
        sent = 0
        for steps, runs in ((8, 300), (50, 20)):
            rounds = []
            for _ in range(4):  # the first warms up
                count, bodies = requests(steps, runs)
                rounds.append([spent(*ours, bodies, "/revision"), spent(*theirs, bodies, "/health")])
                sent += steps * runs
            mine, peer = (statistics.median(side) / count * 1000 for side in zip(*rounds[1:], strict=True))
            print(f"{steps} steps a run: {mine:.2f} CPU s for 1,000 spans; MLflow {peer:.2f}; {mine / peer:.2f}")
        assert Store(folder / "store").sql("SELECT count(*) AS steps FROM steps") == [{"steps": sent}]


def pages(given, folder):
    addresses = {}
    for size in ("small", "large"):
        tracer.configure(store=shutil.copytree(given / size, folder / size), auto_fold=False)
        workload = Workload()
        with tracer.run("long") as run:
            workload.run(tracer.record(workload.client()), workload.script(200))
            run.fail("wrong")
        addresses[size] = {"the list": "/", "a 200-step run": f"/runs/{run.id}"}
    with peers.runback(folder / "small", folder) as (_, small), peers.runback(folder / "large", folder) as (_, large):
        for name in addresses["small"]:
            urls = small + addresses["small"][name], large + addresses["large"][name]
            quick, slow = alternately(*(lambda url=url: peers.fetch(url).read() for url in urls), times=5)
            print(f"{name}: {slow * 1000:.0f} ms, {slow / quick:.1f}× its time in a store a hundredth the size")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"start": start, "ingest": ingest, "pages": pages}[sys.argv[1]](Path(sys.argv[2]).absolute(), Path(scratch))
