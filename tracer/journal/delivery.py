"""One OTLP/HTTP request, and what its answer means: https://opentelemetry.io/docs/specs/otlp/#otlphttp-response"""

import math
import time
import urllib.error
import urllib.request
from collections.abc import Iterable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsPartialSuccess, ExportLogsServiceResponse

_TIMEOUT_SECONDS = 15.0
_RETRYABLE = (429, 502, 503, 504)
_LONGEST_RETRY_AFTER_SECONDS = 3600.0  # so that one wrong header cannot stop a process's shipping for good
_HINTS = {401: "check RUNBACK_SHIP_HEADERS", 403: "check RUNBACK_SHIP_HEADERS", 404: "check RUNBACK_SHIP_TO"}


class Unavailable(Exception):
    """The request may be sent again, after `retry_after` seconds at the earliest."""

    def __init__(self, reason: object, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Refused(Exception):
    """The request must not be sent again."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, and report its 200."""

    def redirect_request(self, *_: object) -> None:  # type: ignore[override]
        return None


class Endpoint:
    def __init__(self, url: str, headers: Iterable[tuple[str, str]]) -> None:
        self.url = url
        self._headers = dict(headers) | {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
        self._opener = urllib.request.build_opener(_NoRedirects)

    def post(self, gzipped: bytes) -> ExportLogsPartialSuccess:
        request = urllib.request.Request(self.url, gzipped, self._headers)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                return ExportLogsServiceResponse.FromString(response.read(2**20)).partial_success
        except urllib.error.HTTPError as error:
            with error:
                reason = _explained(error)
            if error.code in _RETRYABLE:
                wait = seconds_until(error.headers.get("retry-after", ""))
                raise Unavailable(reason, min(wait, _LONGEST_RETRY_AFTER_SECONDS)) from None
            raise Refused(reason, error.code) from None
        except DecodeError:
            raise Refused("its answer is not OTLP's") from None
        except (OSError, HTTPException) as error:
            raise Unavailable(getattr(error, "reason", error)) from None


def _explained(error: urllib.error.HTTPError) -> str:
    reason = f"HTTP {error.code}"
    with suppress(DecodeError, OSError, HTTPException):
        if said := Status.FromString(error.read(2**16)).message:
            reason += f", {said[:200]!r}"
    return f"{reason}; {_HINTS[error.code]}" if error.code in _HINTS else reason


def seconds_until(retry_after: str) -> float:
    """The header is a number of seconds or a date. Anything else asks for no wait."""
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
    return seconds if 0 < seconds < math.inf else 0
