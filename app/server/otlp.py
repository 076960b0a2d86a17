"""OTLP over HTTP. A request is answered with 200 once its records are on disk."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ...store import Store
from ...store.importers.traces import otlp
from ...store.importers.traces.otlp_json import JsonMessage
from ...store.inbox import Inbox
from ...tracer.journal.otlp_logs import LEND_AGAIN, SENDER, Parcel
from ...tracer.never_raise import harmless
from ...wire.errors import RunbackError
from ...wire.jsontext import loads
from ..viewer.bodies import TooLarge, read_body

MOST_BYTES = 64 * 2**20
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_FOLD_SECONDS, _TIDY_SECONDS = 10, 3600


class Receiver:
    def __init__(self, store: Store) -> None:
        self._inbox = Inbox(store)

    def routes(self) -> list[Route]:
        signals = {"/v1/traces": self._traces, "/v1/logs": self._logs}
        return [Route(path, partial(_answer, take), methods=["POST"]) for path, take in signals.items()]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Folds what arrives in the background, so that the next page does not wait for it."""
        stopping = threading.Event()

        def keep_up() -> None:
            tidied = time.monotonic()
            while not stopping.wait(_FOLD_SECONDS):
                harmless(self._inbox.fold)()
                if time.monotonic() - tidied > _TIDY_SECONDS:
                    tidied = time.monotonic()
                    harmless(self._inbox.tidy)()

        (thread := threading.Thread(target=keep_up, name="runback-fold", daemon=True)).start()
        yield
        stopping.set()
        thread.join()

    def _traces(self, body: bytes, kind: str) -> Message:
        faults = self._inbox.add_spans(otlp.read_spans(_request(traces.ExportTraceServiceRequest, body, kind)))
        partly: Any = faults and {"rejected_spans": len(faults), "error_message": "; ".join(faults[:3])}
        return traces.ExportTraceServiceResponse(partial_success=partly or None)

    def _logs(self, body: bytes, kind: str) -> Message:
        request = _request(logs.ExportLogsServiceRequest, body, kind)
        ours, others = list[Parcel](), 0
        for resource in request.resource_logs:
            about = otlp.read_attributes(resource.resource.attributes)
            records = [record for scoped in resource.scope_logs for record in scoped.log_records]
            if SENDER in about:
                ours += (Parcel.of(about, otlp.read_attributes(r.attributes), r.body.string_value) for r in records)
            else:
                others += len(records)
        faults = self._inbox.add_parcels(ours)
        if others:
            events = list(otlp.read_log_events(request))
            faults += self._inbox.add_spans(events)
            others -= len(events)
        remarks = faults[:3]
        if others:
            remarks.append("only GenAI events and Runback's own log records are stored")
        if any(self._inbox.lacks_text_of(sender) for sender in {parcel.sender for parcel in ours}):
            remarks.append(LEND_AGAIN)
        said = "; ".join(remarks)
        partly: Any = said and {"rejected_log_records": len(faults) + others, "error_message": said}
        return logs.ExportLogsServiceResponse(partial_success=partly or None)


def _request(message_type: type[Message], body: bytes, kind: str) -> Any:
    return message_type.FromString(body) if kind == _PROTOBUF else JsonMessage(loads(body or b"{}"))


async def _answer(take: Callable[[bytes, str], Message], request: Request) -> Response:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind not in (_PROTOBUF, _JSON):
        return _reply(Status(message=f"The content type must be {_PROTOBUF} or {_JSON}."), _JSON, 415)
    try:
        return _reply(await run_in_threadpool(take, await read_body(request, MOST_BYTES), kind), kind, 200)
    except TooLarge as error:
        return _reply(Status(message=str(error)), kind, 413)
    except (DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
        return _reply(Status(message=f"The body is not an OTLP request: {error}"), kind, 400)
    except (OSError, RunbackError) as error:  # exporters try 503 again
        return _reply(Status(message=f"The store cannot be written: {error}"), kind, 503)


def _reply(message: Message, kind: str, status: int) -> Response:
    body = message.SerializeToString() if kind == _PROTOBUF else json_format.MessageToJson(message)
    return Response(body, status, media_type=kind)
