"""Journal records as OTLP log records. A body is a journal's line, or part of a long one; see docs/fleet.md."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ...runs.records import RECORD_FORMAT

SCOPE = "runback"
SENDER, FORMAT = "runback.sender", "runback.format"  # of the resource
RUN, PART, PRESENCE = "runback.run_id", "runback.part", "runback.presence"  # of a log record
ALIVE, GONE = "alive", "gone"
# A warning in the receiver's answer, which OTLP puts in a partial success that rejects nothing.
LEND_AGAIN = "runback.lend_again: some text that this sender's runs share is missing"
SILENCE_SECONDS = 180  # after which a sender counts as gone
_SHAPES = {
    "sender": re.compile(r"[0-9a-z]{18}-\d{1,10}"),
    "run": re.compile(r"([0-9a-z]{18})?"),
    "part": re.compile(r"([0-9a-f]{16}-\d{1,6}-\d{1,6})?"),
}


class Parcel(NamedTuple):
    sender: str
    run: str = ""
    body: str = ""
    part: str = ""  # DIGEST-NUMBER-COUNT
    presence: str = ""
    format: str = str(RECORD_FORMAT)

    @classmethod
    def of(cls, resource: Mapping[str, object], attributes: Mapping[str, object], body: object) -> "Parcel":
        run, part, presence = (str(attributes.get(key, "")) for key in (RUN, PART, PRESENCE))
        return cls(str(resource.get(SENDER)), run, str(body or ""), part, presence, str(resource.get(FORMAT)))

    def check(self) -> None:
        """Its names become file names."""
        if wrong := [name for name, shape in _SHAPES.items() if not shape.fullmatch(getattr(self, name))]:
            raise ValueError(f"its {wrong[0]} is not one that Runback writes")
        if not self.format.isdecimal() or not (self.run or self.presence):
            raise ValueError("it names no format or no run")

    @property
    def whole(self) -> tuple[str, int, int]:
        """Which record it is a part of, which part, and of how many."""
        digest, number, count = self.part.split("-")
        return f"{self.run}-{digest}-{count}", int(number), int(count)


def cut(parcel: Parcel, characters: int) -> Iterator[Parcel]:
    if len(parcel.body) <= characters:
        yield parcel
        return
    digest = hashlib.sha256(f"{characters}{parcel.body}".encode()).hexdigest()[:16]
    starts = range(0, len(parcel.body), characters)
    for number, start in enumerate(starts):
        yield parcel._replace(body=parcel.body[start : start + characters], part=f"{digest}-{number}-{len(starts)}")


def encode(parcels: list[Parcel]) -> bytes:
    """An `ExportLogsServiceRequest` of one sender's parcels."""
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

    request, at = ExportLogsServiceRequest(), time.time_ns()
    logs, service = request.resource_logs.add(), os.environ.get("OTEL_SERVICE_NAME") or "runback"
    for key, value in {"service.name": service, SENDER: parcels[0].sender, FORMAT: parcels[0].format}.items():
        logs.resource.attributes.add(key=key).value.string_value = value
    scoped = logs.scope_logs.add()
    scoped.scope.name = SCOPE
    for parcel in parcels:
        record = scoped.log_records.add(time_unix_nano=at)
        record.body.string_value = parcel.body
        for key, value in ((RUN, parcel.run), (PART, parcel.part), (PRESENCE, parcel.presence)):
            if value:
                record.attributes.add(key=key).value.string_value = value
    return request.SerializeToString()


def batched(parcels: Iterable[Parcel], most_bytes: int) -> Iterator[list[Parcel]]:
    """Requests under `most_bytes`, whatever the text: a character takes four bytes at most."""
    batch, size = list[Parcel](), 0
    for parcel in (part for whole in parcels for part in cut(whole, most_bytes // 5)):
        own = 100 + len(parcel.body) * (1 if parcel.body.isascii() else 4)
        if batch and size + own > most_bytes:
            yield batch
            batch, size = [], 0
        batch.append(parcel)
        size += own
    if batch:
        yield batch
