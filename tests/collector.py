"""What stands where a Collector would: a loopback OTLP sink, and `otel_logs` laid out and filled as its exporter does."""

import gzip
from http.server import BaseHTTPRequestHandler

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from providers import on_loopback

from runback.tracer.journal import codec, otlp_logs

_MAP = "Map(LowCardinality(String), String) CODEC(ZSTD(1))"
OTEL_LOGS = f"""
    CREATE TABLE otel_logs (
        Timestamp DateTime64(9) CODEC(Delta(8), ZSTD(1)), TraceId String, SpanId String, TraceFlags UInt8,
        SeverityText LowCardinality(String), SeverityNumber UInt8, ServiceName LowCardinality(String),
        Body String CODEC(ZSTD(1)), ResourceSchemaUrl LowCardinality(String), ResourceAttributes {_MAP},
        ScopeSchemaUrl LowCardinality(String), ScopeName String CODEC(ZSTD(1)), ScopeVersion LowCardinality(String),
        ScopeAttributes {_MAP}, LogAttributes {_MAP}, EventName String
    ) ENGINE = MergeTree PARTITION BY toDate(Timestamp) ORDER BY (toStartOfFiveMinutes(Timestamp), ServiceName, Timestamp)"""
SENDER = "0" * 18 + "-1"


def insert_logs(client, bodies):
    def texts(attributes):
        return {entry.key: entry.value.string_value for entry in attributes}

    rows = [
        (
            record.time_unix_nano,
            about["service.name"],
            record.body.string_value,
            about,
            scoped.scope.name,
            texts(record.attributes),
        )
        for body in bodies
        for resource in ExportLogsServiceRequest.FromString(body).resource_logs
        for about in [texts(resource.resource.attributes)]
        for scoped in resource.scope_logs
        for record in scoped.log_records
    ]
    client.insert(
        "otel_logs", rows, ["Timestamp", "ServiceName", "Body", "ResourceAttributes", "ScopeName", "LogAttributes"]
    )


def parcels_of(records, sender=SENDER):
    return [otlp_logs.Parcel(sender, record.event.run, codec.as_text(codec.pack(record)[1:-1])) for record in records]


def requests_of(listed):
    return [otlp_logs.encode(batch) for batch in otlp_logs.batched(listed, 1_000_000)]


def listening(answer):
    """`answer(handler, body)` gives a status, a body, and any headers as pairs."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if self.headers["transfer-encoding"] == "chunked":
                sizes = iter(lambda: int(self.rfile.readline(), 16), 0)
                body = b"".join(self.rfile.read(size + 2)[:-2] for size in sizes)
                self.rfile.readline()
            else:
                body = self.rfile.read(int(self.headers["content-length"] or 0))
            status, content, *headers = answer(
                self, gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
            )
            self.send_response(status)
            self.send_header("content-length", len(content))
            self.send_header("location", "/elsewhere")
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

    return on_loopback(Handler)
