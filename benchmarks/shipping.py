"""What shipping adds to the cost of recording, measured as in overhead.py; and the bytes that it sends."""

import contextlib
import sys
import tempfile
from pathlib import Path

from overhead import ROUNDS, added_cpu, exporting
from workload import Workload, size_of

from runback import tracer

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from collector import listening


def overhead(workload):
    with exporting() as (provider, url):

        @contextlib.contextmanager
        def run(ship_to):
            tracer.configure(ship_to=ship_to)
            with tracer.run("benchmark"):
                yield

        def flush():
            provider.force_flush()
            assert tracer.flush(60)

        client = tracer.record(workload.client())
        arms = {
            "plain": (workload.client(open_telemetry=False), contextlib.nullcontext),
            "recorded": (client, lambda: run("")),
            "shipped": (client, lambda: run(url)),
        }
        for steps in ROUNDS:
            _, recorded, shipped = added_cpu(workload, arms, steps, flush).values()
            print(f"{steps} steps: {recorded:.2f} ms a call recorded, {shipped:.2f} shipped, {shipped / recorded:.2f}×")


def sent_bytes(workload):
    sizes = []

    def measure(handler, body):
        sizes.append((int(handler.headers["content-length"]), len(body)))
        return 200, b""

    with listening(measure) as url:
        tracer.configure(ship_to=url)
        client = tracer.record(workload.client())
        for steps in (8, 50, 200):
            sizes.clear()
            with tracer.run("benchmark"):
                transcript = workload.run(client, workload.script(steps), after_step=tracer.flush)
            tracer.flush()
            ratio = sum(sent for sent, _ in sizes) / size_of(transcript)
            print(f"{steps} steps, each sent apart: {ratio:.2f} bytes a byte of transcript")
        for size in (200, 500, 1000, 2000):
            sizes.clear()
            transcript = workload.chat(client, 200, size, scope=tracer.run, after_turn=tracer.flush)
            sent, whole = zip(*sizes, strict=True)
            ratios = f"{sum(sent) / size_of(transcript):.2f} sent, {sum(whole) / size_of(transcript):.2f} before gzip"
            print(f"a chat of {size} B messages, each of 200 turns sent apart: {ratios}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        tracer.configure(store=folder, auto_fold=False, drain_seconds=0)
        for part in sys.argv[1:] or ("sent_bytes", "overhead"):
            globals()[part](Workload())
