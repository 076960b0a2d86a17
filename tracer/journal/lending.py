"""Which of a record's pieces its writer has written before, for another run. `runs/loans.py` describes loans.

Text is lent only once it has come twice, so runs that share nothing leave nothing behind. Pieces are matched after
masking, so a secret that is learnt later is never fetched from an earlier copy.
"""

import re
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ...runs.loans import LOAN_SECONDS, loan_of, new_key
from ...runs.pieces import patched_piece
from ...runs.records import Loan, Received, Record, Sent

_LARGE_BYTES = 256  # naming a loan takes about 50
# Text is put into its loan again this often, in case the record that held it was lost on its way.
_REPEAT_SECONDS = 600
_SYSTEM_ROLE = re.compile(rb'"role":\s*"(?:system|developer)"')
_MOST_SYSTEM_MESSAGES = 4
_ANCHORS = 3  # callers often change the last message or two once they are answered
_ANCHOR_REACH = 32
_MOST_SEARCHES = 64  # in one history, so that time does not grow with the square of its length
_DIGEST_BYTES = 16

# These bound the writer's memory, at about 30 MB. What is let go is written again when it next comes.
_MOST_PROMPTS = 4096
_MOST_OPENINGS = 30_000
_MOST_CHATS = 8192
_MOST_MESSAGES = 500_000

_K = TypeVar("_K")
_V = TypeVar("_V")


class _Use(NamedTuple):
    loan: Loan
    borrowed: list[int]  # the run's pieces that the loan has already


class Lender:
    """One writer's loans. It counts on every record that it has seen, so a failed write calls for a new lender."""

    def __init__(self, writer: str, *, repeats_histories: bool = False) -> None:
        self._prompts = _Prompts(writer)
        self._chats = _Chats(writer, repeats_histories)

    def doubt(self) -> None:
        """Takes it that the store has none of what was lent. The keys and numbers stay."""
        self._prompts.doubt()
        self._chats.doubt()

    def share(self, record: Record) -> Record:
        """The record with its loans, and without the pieces that those have already."""
        event, pieces = record
        if not isinstance(event, (Sent, Received)) or not isinstance(event.body, dict):
            return record
        prompts: list[int] = []
        is_opening = False  # a run's later steps bring only the end of their history
        for place in event.body.values():
            if isinstance(place, list):
                is_opening = _brings_most(place, pieces)
            elif place in pieces:
                parts = (patched_piece(pieces[place]), place)
                prompts += (part for part in parts if part and len(pieces.get(part, b"")) >= _LARGE_BYTES)
        if not (prompts or is_opening or self._chats.has_turn(event.run)):
            return record

        at = time.time()  # the monotonic clock stands still while a machine sleeps
        messages = [number for number in pieces if number > 0]
        uses: list[_Use | None] = []
        if messages and is_opening:
            system = [number for number in messages[:_MOST_SYSTEM_MESSAGES] if _is_system_prompt(pieces[number])]
            prompts += system
            history = {number: pieces[number] for number in messages if number not in system}
            uses.append(self._chats.open(event.run, history, at))
        elif messages:
            uses.append(self._chats.go_on(event.run, {number: pieces[number] for number in messages}, at))
        uses += (self._prompts.use(number, pieces[number], at) for number in prompts)

        made = [use for use in uses if use]
        if not made:
            return record
        borrowed = {number for use in made for number in use.borrowed}
        carried = {number: text for number, text in pieces.items() if number not in borrowed}
        return Record(replace(event, loans=[use.loan for use in made]), carried)


@dataclass(slots=True)
class _Prompt:
    key: str
    made_at: float
    carried_at: float


class _Prompts:
    """Large fields and system messages. Each has a loan of its own, since many conversations send it."""

    def __init__(self, writer: str) -> None:
        self._writer = writer
        self._seen: OrderedDict[bytes, _Prompt | None] = OrderedDict()  # none: it has come once

    def doubt(self) -> None:
        for prompt in self._seen.values():
            if prompt:
                prompt.carried_at = 0

    def use(self, number: int, text: bytes, at: float) -> _Use | None:
        digest = _digest(text)
        if digest not in self._seen:
            _remember(self._seen, digest, None, _MOST_PROMPTS)
            return None
        prompt, borrowed = self._seen[digest], []
        if prompt is None or not _is_recent(prompt.made_at, at, LOAN_SECONDS):
            prompt = _Prompt(new_key(self._writer), made_at=at, carried_at=at)
        elif _is_recent(prompt.carried_at, at, _REPEAT_SECONDS):
            borrowed = [number]
        else:
            prompt.carried_at = at
        _remember(self._seen, digest, prompt, _MOST_PROMPTS)
        return _Use(loan_of(prompt.key, {1: number}, at), borrowed)


@dataclass(slots=True, eq=False)
class _Chat:
    key: str
    grown_at: float
    repeated_at: float
    repeated: int = 0  # its length at the last repeat
    repeated_whole: int = 0  # and at the last one that began with its first message
    is_doubted: bool = False
    digests: bytearray = field(default_factory=bytearray)  # of the loan's pieces, end to end
    anchors: dict[bytes, int] = field(default_factory=dict[bytes, int])  # of its longest history

    @property
    def length(self) -> int:
        return len(self.digests) // _DIGEST_BYTES

    def repeat_if_due(self, at: float) -> int:
        """How many of its first pieces the next record leaves out.

        Each piece comes a second time after ten minutes, which makes up for one lost record. For longer losses, all
        come again whenever the chat has doubled. So the repeats add up to three times the chat at most.
        """
        if _is_recent(self.repeated_at, at, _REPEAT_SECONDS):
            return self.length
        left_out = self.repeated
        if self.length >= 2 * self.repeated_whole:
            left_out = 0
            self.repeated_whole = self.length
        self.repeated = self.length
        self.repeated_at = at
        return left_out

    def find(self, digests: list[bytes]) -> dict[int, int]:
        """The pieces that a history has, in order: each one's number in the loan, and its position in the history."""
        found: dict[int, int] = {}
        offset = searches = 0
        for position, digest in enumerate(digests):
            if not self.digests.startswith(digest, offset):
                searches += 1
                if searches > _MOST_SEARCHES:
                    break
                # Together with the next message, or any "yes" would lead astray.
                later = self.digests.find(b"".join(digests[position : position + 2]), offset)
                if later < 0:
                    continue
                offset = later
            offset += _DIGEST_BYTES
            found[offset // _DIGEST_BYTES] = position
        return found


class _Match(NamedTuple):
    """What a history has in common with earlier ones."""

    chat: _Chat | None
    found: dict[int, int]  # in that chat's loan
    known: int  # how many of its messages reach up to the last anchor
    has_grown: bool  # whether it goes further than an earlier history did
    changed: int  # how many of that history's last messages it has in another form, or not at all


class _Chats:
    """Histories. One is known again by an *anchor*: two neighbouring messages near the end of an earlier history."""

    def __init__(self, writer: str, repeats: bool) -> None:
        self._writer = writer
        self._repeats = repeats
        self._openings: OrderedDict[bytes, int] = OrderedDict()  # the anchors of histories that have no loan
        self._by_anchor: dict[bytes, _Chat] = {}
        self._by_run: OrderedDict[str, str] = OrderedDict()
        self._by_key: OrderedDict[str, _Chat] = OrderedDict()  # least recently used first
        self._messages = 0

    def open(self, run_id: str, messages: dict[int, bytes], at: float) -> _Use | None:
        """For a request that brings its whole history."""
        numbers, digests = list(messages), [_digest(text) for text in messages.values()]
        chat, found, known, has_grown, changed = self._recognise(digests)
        # A history that has grown is a chat. Of any other, only the start is likely to come again, as examples do.
        # Where the last turn's end has changed, as when retrieved context is taken off a question, this one's will too.
        lent = max(len(digests) - changed, known) if has_grown else known
        if chat and not self._is_worth_keeping(chat, len(digests), at):
            self._drop(chat)
            chat, found = None, {}
        if not has_grown:
            for anchor, following in _anchors(digests).items():
                _remember(self._openings, anchor, following, _MOST_OPENINGS)
        if chat is None:
            if not has_grown and sum(len(messages[number]) for number in numbers[:lent]) < _LARGE_BYTES:
                return None
            chat = _Chat(new_key(self._writer), grown_at=at, repeated_at=at)
        if has_grown or not chat.anchors:
            self._move_anchors(chat, _anchors(digests))
        if has_grown and not changed:
            _remember(self._by_run, run_id, chat.key, _MOST_CHATS)
        return self._use(chat, numbers, digests, found, lent, at)

    def doubt(self) -> None:
        for chat in self._by_key.values():
            chat.is_doubted = True

    def has_turn(self, run_id: str) -> bool:
        return run_id in self._by_run

    def go_on(self, run_id: str, messages: dict[int, bytes], at: float) -> _Use | None:
        """For a later step of a chat's turn, whose messages the next turn will send again."""
        chat = self._by_key.get(self._by_run.get(run_id, ""))
        if chat is None or not _is_recent(chat.grown_at, at, LOAN_SECONDS):
            return None
        digests = [_digest(text) for text in messages.values()]
        return self._use(chat, list(messages), digests, {}, len(digests), at)

    def _recognise(self, digests: list[bytes]) -> _Match:
        """Set phrases make two chats end alike, so every anchor near the last one is tried."""
        chats: dict[_Chat, None] = {}
        known, has_grown, changed = 0, False, 0
        for end in range(len(digests), 0, -1):
            if end < known - _ANCHOR_REACH:
                break
            anchor = _anchor(digests, end)
            chat = self._by_anchor.get(anchor)
            following = chat.anchors[anchor] if chat else self._openings.get(anchor)
            if following is None:
                continue
            if not known:
                known, changed = end, following
            has_grown = has_grown or len(digests) - end > following
            if chat:
                chats[chat] = None
        matches = [_Match(chat, chat.find(digests), known, has_grown, changed) for chat in chats]
        close = (match for match in matches if 2 * len(match.found) >= known)
        return max(close, key=lambda match: len(match.found), default=_Match(None, {}, known, has_grown, changed))

    def _is_worth_keeping(self, chat: _Chat, history_length: int, at: float) -> bool:
        """The fold reads a whole loan, so one that is mostly of trimmed messages gives way to a new one."""
        return _is_recent(chat.grown_at, at, LOAN_SECONDS) and chat.length <= 4 * history_length + 64

    def _use(
        self, chat: _Chat, numbers: list[int], digests: list[bytes], found: dict[int, int], lent: int, at: float
    ) -> _Use | None:
        """Borrows what was found, and adds what follows it among the first `lent` messages."""
        places = {shared: numbers[position] for shared, position in found.items()}
        borrowed: list[int] = []
        if found:
            trusted = chat.repeat_if_due(at) if self._repeats else chat.length
            if not chat.is_doubted:
                borrowed = [own for shared, own in places.items() if shared <= trusted]
            chat.is_doubted = False
        added = range(max(found.values(), default=-1) + 1, lent)
        for position in added:
            chat.digests += digests[position]
            places[chat.length] = numbers[position]
        if added:
            chat.grown_at = at
        self._messages += len(added)
        self._by_key[chat.key] = chat
        self._by_key.move_to_end(chat.key)
        while len(self._by_key) > _MOST_CHATS or self._messages > _MOST_MESSAGES:
            self._drop(next(iter(self._by_key.values())))
        return _Use(loan_of(chat.key, places, at), borrowed) if places else None

    def _move_anchors(self, chat: _Chat, anchors: dict[bytes, int]) -> None:
        for anchor in chat.anchors:
            if self._by_anchor.get(anchor) is chat:
                del self._by_anchor[anchor]
        chat.anchors = anchors
        self._by_anchor.update(dict.fromkeys(anchors, chat))

    def _drop(self, chat: _Chat) -> None:
        self._move_anchors(chat, {})
        del self._by_key[chat.key]
        self._messages -= chat.length


def _brings_most(ranges: list[int], pieces: dict[int, bytes]) -> bool:
    """Whether a record carries more than half of its history's messages."""
    firsts, lasts = ranges[::2], ranges[1::2]
    length = sum(lasts) - sum(firsts) + len(firsts)
    return 2 * len(pieces) > length


def _anchors(digests: list[bytes]) -> dict[bytes, int]:
    """A history's anchors, each with the number of messages that follow it."""
    anchors: dict[bytes, int] = {}
    first_end = max(len(digests) - _ANCHORS + 1, 1)
    for end in range(first_end, len(digests) + 1):
        anchors[_anchor(digests, end)] = len(digests) - end
    return anchors


def _anchor(digests: list[bytes], end: int) -> bytes:
    """The two messages before `end`, or the first one alone."""
    return b"".join(digests[max(end - 2, 0) : end])


def _is_system_prompt(message: bytes) -> bool:
    return len(message) >= _LARGE_BYTES and _SYSTEM_ROLE.search(message[:80] + message[-80:]) is not None


def _is_recent(then: float, at: float, seconds: float) -> bool:
    return abs(at - then) < seconds  # a clock can be set back


def _digest(text: bytes) -> bytes:
    return sha256(text).digest()[:_DIGEST_BYTES]


def _remember(remembered: OrderedDict[_K, _V], key: _K, value: _V, most: int) -> None:
    remembered[key] = value
    remembered.move_to_end(key)
    if len(remembered) > most:
        remembered.popitem(last=False)
