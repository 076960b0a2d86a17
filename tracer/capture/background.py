"""Responses that OpenAI makes in the background. The request that fetches one completes the step that asked for it."""

import os
import re
from collections import OrderedDict

from ...wire.dialects import whole_body
from ...wire.reply import Reply
from .exchange import Exchange, read_response

_MOST_AWAITED = 1024
_FETCH = re.compile(rb"/responses/([\w-]+)(?:/cancel)?(?:\?|$)")
_awaited: OrderedDict[str, Exchange] = OrderedDict()


def note(exchange: Exchange, reply: Reply) -> None:
    if reply.stop == "left" and reply.id and exchange.request.fields.get("background"):
        _awaited[reply.id] = exchange
        if len(_awaited) > _MOST_AWAITED:
            _awaited.popitem(last=False)


def response_id_in(raw_path: bytes) -> str | None:
    named = _FETCH.search(raw_path)
    return named[1].decode() if named else None


def begin_fetch(raw_path: bytes) -> Exchange | None:
    if not _awaited or (response_id := response_id_in(raw_path)) is None:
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
