"""CPU that recording adds to each call of google-genai and boto3, beside OpenTelemetry's instrumentation of each.

The method is that of `overhead.py`, with the SDKs' own methods on in-process transports. The peers export message
content too. They need opentelemetry-instrumentation-google-genai and -botocore, and are left out where those are absent.
A peer is switched on and off around each of its runs of 50 calls, and that is counted.
"""

import contextlib
import importlib
import io
import json
import os
import sys
import tempfile
from types import SimpleNamespace

import boto3
import httpx
import overhead
import urllib3
from botocore.awsrequest import AWSResponse
from google import genai
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

from runback import tracer

URL = "http://127.0.0.1:9"  # never connected to
SYSTEM = "Answer from the tools' results, and from nothing else. " * 36
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = [{"name": f"tool_{number}", "description": "Looks up an order. " * 5} for number in range(10)]


class Workload:
    """A 2 KB prompt, 10 tools, and one 2 KB result a step."""

    def __init__(self):
        self.calls = 0

    def script(self, steps):
        return [{"order": os.urandom(8).hex(), "notes": "Late at the depot. " * 105} for _ in range(steps)]

    def reply(self):
        self.calls += 1
        return json.dumps(self.spell({"order_id": f"A-{self.calls}"})).encode()


class Gemini(Workload):
    instrumentor = ("opentelemetry.instrumentation.google_genai", "GoogleGenAiSdkInstrumentor", "SPAN_ONLY")

    def spell(self, arguments):
        content = {"role": "model", "parts": [{"functionCall": {"name": "tool_0", "args": arguments}}]}
        counts = {"promptTokenCount": 900, "candidatesTokenCount": 20}
        return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": counts}

    def client(self):
        http = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(200, content=self.reply())))
        return genai.Client(vertexai=False, api_key="none", http_options={"base_url": URL, "httpx_client": http})

    def run(self, client, script):
        tools = [{"function_declarations": [tool | {"parameters_json_schema": SCHEMA} for tool in TOOLS]}]
        config = genai.types.GenerateContentConfig(system_instruction=SYSTEM, tools=tools)
        contents = [genai.types.UserContent("Where is my order?")]
        for result in script:
            reply = client.models.generate_content(model="gemini-2.5-flash", contents=contents, config=config)
            answer = genai.types.Part.from_function_response(name="tool_0", response=result)
            contents += [reply.candidates[0].content, genai.types.UserContent(answer)]


class Bedrock(Workload):
    instrumentor = ("opentelemetry.instrumentation.botocore", "BotocoreInstrumentor", "true")

    def spell(self, arguments):
        content = [{"toolUse": {"toolUseId": f"t{self.calls}", "name": "tool_0", "input": arguments}}]
        counts = {"inputTokens": 900, "outputTokens": 20}
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use",
            "usage": counts,
        }

    def client(self):
        def send(request):
            return AWSResponse(
                request.url, 200, {}, urllib3.HTTPResponse(io.BytesIO(self.reply()), preload_content=False)
            )

        client = boto3.Session("none", "none", region_name="us-east-1").client("bedrock-runtime", endpoint_url=URL)
        client._endpoint.http_session = SimpleNamespace(send=send)
        return client

    def run(self, client, script):
        tools = {"tools": [{"toolSpec": tool | {"inputSchema": {"json": SCHEMA}}} for tool in TOOLS]}
        messages = [{"role": "user", "content": [{"text": "Where is my order?"}]}]
        for result in script:
            reply = client.converse(
                modelId="us.amazon.nova-pro-v1:0", system=[{"text": SYSTEM}], toolConfig=tools, messages=messages
            )
            answer = {"toolUseId": f"t{self.calls}", "content": [{"json": result}]}
            messages += [reply["output"]["message"], {"role": "user", "content": [{"toolResult": answer}]}]


def peer_scope(workload, logs):
    """Instruments the SDK for one run. `None` if the peer is not installed."""
    module, name, content_mode = workload.instrumentor
    try:
        instrumentor = getattr(importlib.import_module(module), name)()
    except ImportError:
        return None
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = content_mode

    @contextlib.contextmanager
    def instrumented():
        instrumentor.instrument(logger_provider=logs, skip_dep_check=True)
        yield
        instrumentor.uninstrument()

    return instrumented


def main():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    overhead.CALLS_A_BLOCK = steps = 50  # one run a block, so that the peer is set up once for each
    overhead.ROUNDS[steps] = int(sys.argv[1]) if sys.argv[1:] else 20
    with overhead.exporting() as (spans, url), tempfile.TemporaryDirectory() as folder:
        logs = LoggerProvider()
        logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(f"{url}/v1/logs"), max_queue_size=10**5))
        tracer.configure(store=folder, auto_fold=False)
        for workload in (Gemini(), Bedrock()):
            arms = {
                "plain": (workload.client(), contextlib.nullcontext),
                "runback": (tracer.record(workload.client()), lambda: tracer.run("benchmark")),
            }
            if scope := peer_scope(workload, logs):
                arms["peer"] = (workload.client(), scope)
            added = overhead.added_cpu(workload, arms, steps, lambda: (spans.force_flush(), logs.force_flush()))
            line = f"{type(workload).__name__}: Runback adds {added['runback']:.2f} ms a call"
            if "peer" in added:
                line += f", the peer {added['peer']:.2f} ms; ratio {added['runback'] / added['peer']:.2f}"
            print(line)
        logs.shutdown()


if __name__ == "__main__":
    main()
