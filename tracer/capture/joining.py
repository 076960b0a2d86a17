"""Calls outside any scope, joined into runs: a call belongs to the run whose reply it carries."""

import os
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple

from msgspec import Struct

from ...wire.messages import Message, ToolCall
from ...wire.reply import Reply
from ...wire.turns import Gist, turn_key, turns_from_end
from .. import settings
from ..endpoints import Endpoint
from ..never_raise import harmless
from ..outgoing import Outgoing
from . import program
from .exchange import Exchange
from .identity import Identity
from .recorder import Recorder, WaitingCall

_REMEMBERED_KEYS = 8192
_AWAITING_RUNS = 1024
_TELLING_LENGTH = 60  # a shorter answer could be any conversation's
_TELLING_ID_LENGTH = 16  # some servers only number their calls


class _Awaiting(Struct, frozen=True):
    """A run, and the step whose reply awaits an answer."""

    run: Recorder
    step: int

    @property
    def still_waits(self) -> bool:
        return self.run.steps == self.step


class _Calling(Struct, frozen=True):
    """A scoped run's newest reply, which has calls."""

    run: Recorder
    step: int
    reply_id: str | None
    calls: list[ToolCall]
    history_end: list[bytes]  # the digest of the last message that it answered, if there was one

    def waits_in(self, store: Path) -> bool:
        return self.run.steps == self.step and self.run.settings.store == store

    def has_calls_of(self, turn: Message) -> bool:
        return [call.id for call in turn.calls] == [call.id for call in self.calls]


class _Replied(NamedTuple):
    """A reply that a later request may retell."""

    run: Recorder
    gist: Gist
    history: int  # the hash of the history that it answered


class _Joiner:
    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.runs: OrderedDict[Hashable, deque[_Awaiting]] = OrderedDict()
        self.replies: OrderedDict[Hashable, deque[_Replied]] = OrderedDict()  # by the message that they answered
        self.recent: deque[Recorder] = deque(maxlen=64)
        self.calling: dict[Recorder, _Calling] = {}  # oldest first
        self.last_request: Outgoing | None = None
        self.this_thread = threading.local()

    def find(self, keys: Iterator[Hashable]) -> Recorder | None:
        with self.mutex:
            for key in keys:
                if runs := self.runs.get(key):
                    # Conversations that are equal so far each go on once; the last one takes any further branch.
                    while len(runs) > 1 and not runs[0].still_waits:
                        runs.popleft()
                    return (runs.popleft() if len(runs) > 1 else runs[0]).run
        return None

    def remember(self, keys: list[Hashable], recorder: Recorder) -> None:
        with self.mutex:
            for key in keys:
                self.runs.setdefault(key, deque(maxlen=64)).append(_Awaiting(recorder, recorder.steps))
                self.runs.move_to_end(key)
            while len(self.runs) > _REMEMBERED_KEYS:
                self.runs.popitem(last=False)
            self.recent.append(recorder)

    def find_retold(self, key: Hashable, turn: Message, history: int) -> Recorder | None:
        """Each reply is found once, and after another history only if it could be no other conversation's."""
        with self.mutex:
            replies = self.replies.get(key, deque())
            retold = [replied for replied in replies if replied.gist.is_in(turn)]
            found = [replied for replied in retold if replied.history == history]
            found = found or [replied for replied in retold if _telling(replied.gist).is_in(turn)]
            if not found:
                return None
            fullest = max(found, key=lambda replied: replied.gist.length)
            replies.remove(fullest)
            return fullest.run

    def remember_reply(self, key: Hashable, replied: _Replied) -> None:
        with self.mutex:
            self.replies.setdefault(key, deque(maxlen=64)).append(replied)
            self.replies.move_to_end(key)
            if len(self.replies) > _AWAITING_RUNS:
                self.replies.popitem(last=False)


def _telling(gist: Gist) -> Gist:
    """Without what could be any conversation's."""
    call_ids = tuple(call_id for call_id in gist.call_ids if len(call_id) >= _TELLING_ID_LENGTH)
    return gist._replace(call_ids=call_ids, length=gist.length if gist.length >= _TELLING_LENGTH else 0)


_joiner = _Joiner()


def begin(
    endpoint: Endpoint, headers: dict[str, str], body: bytes, parent: str | None, conversation: str | None
) -> Exchange | None:
    request = Outgoing(endpoint, headers, body, _joiner.last_request)
    if not request.is_model_call:
        return None
    _joiner.last_request = request
    configured = settings.current()
    recorder = _scoped_run_answered(request, configured.store)
    recorder = recorder or _joiner.find((configured.store, key) for key in _keys_carried(request))
    recorder = recorder or _run_retold(request, configured.store)
    if recorder is None:
        identity = Identity(name=program.name(), scoped=False, parent=parent, conversation=conversation)
        recorder = Recorder(configured, identity)
        recorder.on_finish = _remember
        recorder.start()
        program.note_run(recorder)
        _watch_for_uncaught_exception()
    note_in_this_thread(recorder)
    return recorder.begin(request)


def note_in_this_thread(recorder: Recorder) -> None:
    """Makes it the run that an uncaught exception in this thread fails."""
    if recorder.on_finish is _remember:  # a scoped run has an end of its own
        _joiner.this_thread.recorder = recorder


@harmless
def await_results(exchange: Exchange, reply: Reply | None) -> None:
    """Lets a call outside a scoped run join it, by answering that run's calls after exactly its history."""
    run, calling = exchange.recorder, _joiner.calling
    with _joiner.mutex:
        calling.pop(run, None)
        if reply and (calls := reply.message.calls):
            calling[run] = _Calling(run, exchange.step, reply.id, calls, exchange.request.split.digests[-1:])
            if len(calling) > _AWAITING_RUNS:
                del calling[next(iter(calling))]


def _scoped_run_answered(request: Outgoing, store: Path) -> Recorder | None:
    with _joiner.mutex:
        replies = list(_joiner.calling.values())
    for answered in _replies_answered(request, replies) if replies else ():
        runs = [reply.run for reply in answered if reply.waits_in(store)]
        if len(runs) == 1:  # of two equal runs, it could be either's
            return runs[0]
    return None


def _replies_answered(request: Outgoing, replies: list[_Calling]) -> Iterator[list[_Calling]]:
    """Those that the request goes on from, for each way of telling."""
    dialect, recent, digests = request.dialect, request.recent, request.split.digests
    if dialect.spreads_turns and (continued := dialect.continues(request.fields)):
        yield [reply for reply in replies if reply.reply_id == continued]
    for turn in next(turns_from_end(dialect.read_message, recent), ()):
        history_end = digests[: max(len(digests) - len(recent) + turn.start, 0)][-1:]
        yield [reply for reply in replies if reply.history_end == history_end and reply.has_calls_of(turn.message)]


def _run_retold(request: Outgoing, store: Path) -> Recorder | None:
    """The run whose reply the request carries in other words."""
    recent, digests = request.recent, request.split.digests
    for turn in next(turns_from_end(request.dialect.read_message, recent), ())[:1]:
        before = digests[: max(len(digests) - len(recent) + turn.start, 0)]
        return _joiner.find_retold((store, *before[-1:]), turn.message, hash(tuple(before)))
    return None


def claim(name: str, arguments: Mapping[str, Any]) -> tuple[Recorder, WaitingCall] | None:
    for recorder in reversed(list(_joiner.recent)):
        if waiting := recorder.claim(name, arguments, exactly=True):
            return recorder, waiting
    return None


def _keys_carried(request: Outgoing) -> Iterator[Hashable]:
    dialect = request.dialect
    yield "retry", request.identity
    if held := dialect.continues(request.fields) or dialect.conversation(request.fields):
        yield "held", held
    recent = request.recent
    for turn in next(turns_from_end(dialect.read_message, recent), ()):
        yield from _reply_keys(request, turn.message, recent[: turn.start], len(recent) - turn.start)


def _reply_keys(request: Outgoing, reply: Message, before: list[Any], messages_after: int) -> list[Hashable]:
    """Keys for a reply to a history: first by the exact history, then by what survives an edit to it."""
    key, digests = turn_key(reply), request.split.digests
    beside_history = len(request.dialect.history(request.fields))  # v1 holds its newest turn in other fields
    length = len(digests) + beside_history - messages_after
    prompt = request.dialect.read_message(before[-1]).text if before else ""
    telling = bool(reply.calls) or len(reply.text) >= _TELLING_LENGTH
    has_ids = any(call.id != call.name for call in reply.calls)  # without, any conversation could make the same calls
    loose = hash((key, "" if has_ids else prompt, 0 if telling else length))
    return [("exact", hash((key, *digests[:length]))), ("edited", loose)]


@harmless
def _remember(exchange: Exchange, reply: Reply | None) -> None:
    request, recorder = exchange.request, exchange.recorder
    store = recorder.settings.store
    with _joiner.mutex:
        _joiner.runs.pop((store, ("retry", request.identity)), None)
    if reply is not None:
        held = (reply.id, request.dialect.conversation(request.fields))
        keys = [*_reply_keys(request, reply.message, request.recent, 0), *(("held", name) for name in held if name)]
        if digests := request.split.digests:
            replied = _Replied(recorder, Gist.of(reply.message), hash(tuple(digests)))
            _joiner.remember_reply((store, digests[-1]), replied)
    else:
        keys = [("retry", request.identity)] if recorder.last_failure else []
    _joiner.remember([(store, key) for key in keys], recorder)


_watching = False


def _watch_for_uncaught_exception() -> None:
    """With no scope to catch it, an exception that ends the program fails the run it was in the middle of."""
    global _watching
    if _watching or hasattr(sys, "ps1"):
        return
    _watching, earlier = True, sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        with suppress(Exception):
            _joiner.this_thread.recorder.end_with(error)
        earlier(kind, error, traceback)

    sys.excepthook = hook


def _start_afresh() -> None:
    global _joiner
    _joiner = _Joiner()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
