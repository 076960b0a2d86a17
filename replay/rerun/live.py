"""A program's requests, edited and sent to the live model. Each reply is read whole, to be judged before it is used."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...tracer.capture.answering import Served
from ...tracer.capture.exchange import read_response
from ...tracer.endpoints import Endpoint, url_for_model
from ...tracer.proxy.forwarding import end_to_end
from ...tracer.proxy.messages import Headers
from ...tracer.proxy.upstreams import why_not_send
from ...tracer.relay import ModelCall
from ...wire.changes import Changes
from ...wire.dialects import Dialect, error_message, parse_model, whole_body
from ...wire.dialects.base import Altered
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, as_object, as_text, dumps, without
from ...wire.messages import ToolCall
from ...wire.reply import Reply
from ...wire.translate import Translator, complete
from ..playback.responder import serve
from ..spec import Edits
from .prepared import PreparedRerun, target_of

_SET_AGAIN = (b"host", b"content-length", b"content-encoding", b"accept-encoding")
_FOR_THE_CLOUD = ("anthropic_version",)  # a cloud's client adds it, and `detach` takes it off again


class Request(NamedTuple):
    """One model call of the program."""

    call: ModelCall
    endpoint: Endpoint
    sent: Json  # as the program sent it
    whole: Json  # with any history that the provider holds, and with results as the rerun gave them
    edits: Edits  # those that are for its agent
    edited: Json


class LiveReply(NamedTuple):
    billed: Reply
    given: Reply  # the same in the program's API, where the model is on another
    served: Served


class Refused(Exception):
    """An error response, with what pacing reads of an SDK's errors."""

    def __init__(self, status: int, headers: Mapping[str, str], body: Any) -> None:
        super().__init__(f"HTTP {status}: {error_message(body)}")
        self.status_code, self.headers = status, headers
        self.code = as_object(as_object(body).get("error")).get("code")


def with_edits(dialect: Dialect, body: Json, edits: Edits, changes: Changes) -> Json:
    """Still in the words of the program's API, so that fields to set for another API wait."""
    if edits.changes_prompt:
        body, _ = edits.on_prompt(dialect, body)
    body = edits.on_schemas(dialect, edits.on_tools(dialect, body, changes), changes)
    if edits.model:
        body = body | {"model": parse_model(edits.model)[1]}
    return edits.on_parameters(body) if target_of(dialect, edits) is dialect else body


class LiveModel:
    def __init__(self, prepared: PreparedRerun) -> None:
        self._prepared, self._changes = prepared, prepared.requests.changes  # which a comparison reports too
        self._translators: dict[tuple[Dialect, Dialect], Translator] = {}

    @property
    def renamed(self) -> dict[str, str]:
        return {new: old for translator in self._translators.values() for new, old in translator.renamed.items()}

    def ask(self, request: Request, *, after_recorded_steps: bool) -> LiveReply | None:
        """`None` for a response that is no reply. Raises `CallFailed`, or `RunbackError` if it cannot be sent."""
        source = request.endpoint.dialect
        target = target_of(source, request.edits)
        sender = self._prepared.sender_for(source, target, request.endpoint.base_url)
        headers = {name: value for name, value in request.call.headers.items() if name in target.kept_headers}
        body = self._sendable(request, target, headers, after_recorded_steps)
        if sender:
            send = partial(sender.fetch, target.move_to_headers(body, headers, self._changes), headers)
        else:
            send = partial(self._forward, request, body, self._programs_headers(request.call, headers))
        response = self._prepared.connections.paced(send)
        billed = target.read_reply(whole_body(target, response))
        if billed is None:
            return None
        if target is not source:
            response = self._in_words_of(source, target, billed)
        given = billed if target is source else source.read_reply(response) or billed
        return LiveReply(billed, given, serve(request.endpoint, request.sent, 200, response))

    def _sendable(self, request: Request, target: Dialect, headers: dict[str, str], after_recorded_steps: bool) -> Json:
        source, edits, changes = request.endpoint.dialect, request.edits, self._changes
        if earlier := source.continues(request.edited):
            raise RunbackError(f"the program goes on from the reply {earlier}, whose history this store does not hold.")
        body = source.detach(without(request.edited, *_FOR_THE_CLOUD), self._prepared.spec.sources.live, changes)
        model = as_text(body.get("model"))
        if target is not source:
            translator = self._translators.setdefault((source, target), Translator(source, target, changes))
            body = edits.on_parameters(complete(target, translator.request(body, model), changes))
        elif after_recorded_steps:  # their reasoning is bound to the recorded requests, in both arms of a comparison
            altered = Altered(prefix=True, model=model != self._prepared.requests.first.requested_model)
            body = source.unbind_thinking(body, headers, changes, altered)
        if edits.model or edits.set:
            body = target.fit(body, changes, headers, edits.set)
            headers.update(target.implied_headers(body))
        return body

    def _programs_headers(self, call: ModelCall, changed: Mapping[str, str]) -> Headers:
        """They hold the program's own key."""
        pairs = [(name.lower().encode(), value.encode()) for name, value in {**call.headers, **changed}.items()]
        headers = [(name, value) for name, value in end_to_end(pairs) if name not in _SET_AGAIN]
        if self._prepared.program.proxy and (reason := why_not_send(call.url, headers, os.environ)):
            raise RunbackError(reason)
        return headers

    def _forward(self, request: Request, body: Json, headers: Headers) -> Any:
        """To where the program sent it."""
        call, endpoint, url = request.call, request.endpoint, request.call.url
        body = body | {field: request.sent[field] for field in _FOR_THE_CLOUD if field in request.sent}
        is_unchanged = body == request.sent  # then its very bytes go, which a signature may cover
        if endpoint.model:
            if body.get("model") != endpoint.model:
                url = url_for_model(url, endpoint.model, as_text(body.get("model")))
            body = without(body, "model")
        response = self._prepared.http.post(url, headers=headers, content=call.body if is_unchanged else dumps(body))
        content_type = response.headers.get("content-type", "")
        read = read_response(endpoint.dialect.readable_response(response.content, content_type))
        if not response.is_success:
            raise Refused(response.status_code, response.headers, read)
        return read

    def _in_words_of(self, source: Dialect, target: Dialect, reply: Reply) -> Json:
        renamed = self.renamed
        parts = tuple(
            replace(part, name=renamed.get(part.name, part.name)) if isinstance(part, ToolCall) else part
            for part in reply.message.parts
        )
        echo = Translator(target, source, Changes()).history([replace(reply.message, parts=parts)])
        return source.write_reply(echo, replace(reply, finish_reason=None))
