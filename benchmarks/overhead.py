"""CPU that tracing adds to each model call, beside the Anthropic SDK's own spans in the same process.

The whole process is measured, with every arm's spans exported over OTLP to a sink on loopback. Arms take turns, one
block of calls each, and a figure is the median of its differences from the plain block of the same round.

The SDK makes one span for a call. Runback makes a second for the tool, so one arm only gives OpenTelemetry those two spans,
ready made: no recorder with the same spans can cost less than that. `--quick` takes about a minute.
"""

import argparse
import contextlib
import gc
import multiprocessing
import statistics
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from workload import MODEL, Workload

from runback import tracer

ROUNDS = {8: 120, 50: 60, 200: 60}
QUICK_ROUNDS = {8: 15, 50: 8, 200: 3}
CALLS_A_BLOCK = 200


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def serve(ports):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Sink)
    ports.put(server.server_port)
    server.serve_forever()


@contextlib.contextmanager
def exporting():
    ports = multiprocessing.Queue()
    sink = multiprocessing.Process(target=serve, args=(ports,), daemon=True)
    sink.start()
    url, provider = f"http://127.0.0.1:{ports.get()}", TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    trace.set_tracer_provider(provider)
    yield provider, url
    provider.shutdown()
    sink.terminate()


def with_spans_alone(client, spans):
    """Starts and ends spans like Runback's around each of the client's calls."""
    transport = client._client._transport
    send = transport.handle_request
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "tool_1", "gen_ai.tool.call.id": "t" * 30}
    asked = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": MODEL,
        "gen_ai.request.max_tokens": 4096,
        "server.address": "127.0.0.1",
        "server.port": 9,
        "runback.step": 1,
        "runback.run_id": "r" * 18,
    }
    answered = {
        "gen_ai.usage.input_tokens": 1500,
        "gen_ai.usage.output_tokens": 60,
        "gen_ai.response.id": "m" * 28,
        "gen_ai.response.model": MODEL,
        "gen_ai.response.finish_reasons": ("tool_use",),
        "runback.tool_calls": '[{"name":"tool_1","argument_names":["query","limit"]}]',
    }

    def handle_request(request):
        spans.start_span("execute_tool tool_1", attributes=tool).end()
        chat = spans.start_span(f"chat {MODEL}", kind=trace.SpanKind.CLIENT, attributes=asked)
        response = send(request)
        chat.set_attributes(answered)
        chat.end()
        return response

    transport.handle_request = handle_request
    return client


def added_cpu(workload, arms, steps, flush, rounds=None):
    """Milliseconds a call over the arm named `plain`. An arm is a client and a context manager for each run."""
    added = {name: [] for name in arms}
    for round_number in range((rounds or ROUNDS[steps]) + 1):
        scripts = [workload.script(steps) for _ in range(CALLS_A_BLOCK // steps)]
        spent, names = {}, list(arms)
        for name in names[round_number % len(names) :] + names[: round_number % len(names)]:
            client, scope = arms[name]
            gc.collect()
            started = time.process_time()
            for script in scripts:
                with scope():
                    workload.run(client, script)
            flush()
            spent[name] = (time.process_time() - started) / CALLS_A_BLOCK * 1000
        for name in arms if round_number else ():  # the first round warms up
            added[name].append(spent[name] - spent["plain"])
    return {name: statistics.median(values) for name, values in added.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", type=int, default=list(ROUNDS), help="8, 50 or 200")
    parser.add_argument("--quick", action="store_true", help="fewer rounds")
    options = parser.parse_args()
    rounds = QUICK_ROUNDS if options.quick else ROUNDS
    workload = Workload()
    with exporting() as (provider, _), tempfile.TemporaryDirectory() as folder:
        tracer.configure(store=folder, auto_fold=False)
        arms = {
            "plain": (workload.client(open_telemetry=False), contextlib.nullcontext),
            "floor": (workload.client(), contextlib.nullcontext),
            "content": (
                workload.client(open_telemetry={"traces": {"content_mode": "content"}}),
                contextlib.nullcontext,
            ),
            "spans": (
                with_spans_alone(workload.client(open_telemetry=False), provider.get_tracer("benchmark")),
                contextlib.nullcontext,
            ),
            "runback": (tracer.record(workload.client()), lambda: tracer.run("benchmark")),
        }
        print("steps  SDK metadata ms  SDK content ms  two spans ms  Runback ms  ÷ content  ÷ metadata")
        for steps in options.steps:
            added = added_cpu(workload, arms, steps, provider.force_flush, rounds[steps])
            _, floor, content, spans, ours = added.values()
            print(
                f"{steps:5}  {floor:15.2f}  {content:14.2f}  {spans:12.2f}  {ours:10.2f}  "
                f"{ours / content:9.2f}  {ours / floor:10.2f}"
            )


if __name__ == "__main__":
    main()
