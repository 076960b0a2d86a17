"""Loopback stand-ins for LangSmith and Langfuse, which keep what the real SDKs send as those services export it."""

import gzip
import json
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from providers import on_loopback


def listening(rows):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
            if "otel" in self.path:
                for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                    rows.extend(observation(span) for scope in resource.scope_spans for span in scope.spans)
            else:
                rows.append({"operation": self.command.lower()} | json.loads(body))
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        do_PATCH = do_POST

    return on_loopback(Handler)


def observation(span):
    """A row of `observations_v2`."""
    said = {entry.key.removeprefix("langfuse.observation."): entry.value.string_value for entry in span.attributes}
    return {
        "id": span.span_id.hex(),
        "trace_id": span.trace_id.hex(),
        "parent_observation_id": span.parent_span_id.hex(),
        "type": said.get("type", "span").upper(),
        "name": span.name,
        "start_time": f"{datetime.fromtimestamp(span.start_time_unix_nano / 1e9, UTC):%F %T.%f}",
        "end_time": f"{datetime.fromtimestamp(span.end_time_unix_nano / 1e9, UTC):%F %T.%f}",
        "input": said.get("input", ""),
        "output": said.get("output", ""),
        "provided_model_name": said.get("model.name", ""),
        "model_parameters": said.get("model.parameters", ""),
        "usage_details": json.loads(said.get("usage_details", "{}")),
        "metadata": {key.removeprefix("metadata."): said[key] for key in said if key.startswith("metadata.")},
    }
