"""Replies that a provider makes in the background. The request that fetches one completes the step that asked for it."""

import os
from collections import OrderedDict

from ...wire.dialects import whole_body
from ...wire.reply import Reply
from ..endpoints import reply_fetched_at
from .exchange import Exchange, read_response

_MOST_AWAITED = 1024
_awaited: OrderedDict[str, Exchange] = OrderedDict()


def note(exchange: Exchange, reply: Reply) -> None:
    request = exchange.request
    if reply.stop == "left" and reply.id and request.dialect.is_deferred(request.fields):
        _awaited[reply.id] = exchange
        if len(_awaited) > _MOST_AWAITED:
            _awaited.popitem(last=False)


def begin_fetch(url: str) -> Exchange | None:
    response_id = reply_fetched_at(url) if _awaited else None
    if response_id is None:
        return None
    asked = _awaited.get(response_id)
    return _Fetch(asked, response_id) if asked and asked.recorder.pid == os.getpid() else None


class _Fetch(Exchange):
    """Most polls find the response still being made, and those are not recorded."""

    def __init__(self, asked: Exchange, response_id: str) -> None:
        super().__init__(asked.recorder, asked.request, asked.step, asked.attempt, None)
        self._response_id = response_id

    def deliver(self, body: bytes | str | None, error: str | None) -> None:
        dialect = self.request.dialect
        reply = dialect.read_reply(whole_body(dialect, read_response(body))) if self.status == 200 else None
        if reply and reply.stop != "left" and _awaited.pop(self._response_id, None):
            attempt = self.recorder.begin(self.request, after=self)
            attempt.status = self.status
            attempt.deliver(body, None)
