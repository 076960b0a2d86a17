"""The one way into recording, for whatever sees a request go out. It knows no HTTP library.

exchange = begin(method, url, headers, body)
request.headers.update(proxied.recorded_headers(url))  # if there is an exchange
exchange.respond(status, content_type)
exchange.chunks.append(chunk)  # for each one, as it passes
exchange.finish()  # or, at any point, finish(error)
"""

from collections.abc import Callable, Sequence
from functools import cache

from ...wire.dialects import Dialect
from ..endpoints import find_endpoint
from ..masking.redactor import note_credentials
from ..never_raise import harmless
from ..outgoing import Outgoing
from . import background, current, joining, proxied, scope
from .exchange import Exchange

_SESSION_HEADER = b"x-claude-code-session-id"

at_first_call: list[Callable[[], object]] = []


@harmless
def begin(
    method: str, url: str, headers: Sequence[tuple[bytes, bytes]], body: bytes, *, after: Exchange | None = None
) -> Exchange | None:
    """Writes down a request that is about to be sent, if it is a model call. `after` is one that was redirected here."""
    if current.is_paused():
        return None
    if after:  # wherever it leads, it is the same step
        return after.recorder.begin(after.request, after=after)
    url = proxied.original(url)
    endpoint = find_endpoint(url) if method == "POST" else None
    if endpoint is None:
        return background.begin_fetch(url)
    if not body.startswith(b"{"):
        return None
    note_credentials(headers)
    wanted = _kept_headers(endpoint.dialect)
    kept = {name.lower().decode(): value.decode() for name, value in headers if name.lower() in wanted}
    if recorder := current.recorder():
        request = Outgoing(endpoint, kept, body, recorder.last_request)
        if not request.is_model_call:
            return None
        recorder.last_request = request
        exchange = recorder.begin(request)
    else:
        session = next((value.decode("latin-1") for name, value in headers if name == _SESSION_HEADER), None)
        exchange = joining.begin(endpoint, kept, body, scope.enclosing_id(), session)
    while exchange and at_first_call:
        at_first_call.pop()()
    return exchange


@cache
def _kept_headers(dialect: Dialect) -> frozenset[bytes]:
    return frozenset(name.encode() for name in dialect.kept_headers)
