"""Codex's rollouts: one file for each thread, with the Responses API's items and events that repeat them.

A forked thread begins with a copy of its parent's lines, token counts included.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_count, as_object, as_text
from ..drafts import Draft, Supplied, microseconds
from .codex_replies import DIALECT, Replies
from .threads import Claim, Thread, draft_of, folder_name

NAME = "codex"
_KINDS = ("session_meta", "response_item", "turn_context", "event_msg", "compacted", "token_usage_record")
_TIMED_ID = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7.*")  # a UUID of version 7
_COPYING_MICROSECONDS = 2_000_000


def recognises(line: Any) -> bool:
    fields = as_object(line)
    return (fields.get("type") in _KINDS and isinstance(fields.get("payload"), dict)) or _is_bare_header(fields)


def _is_bare_header(line: Json) -> bool:
    """Before September 2025 a rollout was this header and bare items, with no model and no token counts."""
    return line.keys() - {"git"} == {"id", "timestamp", "instructions"}


def read(lines: Iterable[Json], supplied: Supplied, claim: Claim) -> Iterator[Draft]:
    rollouts: list[_Rollout] = []
    for line in lines:
        kind, payload = line.get("type"), line.get("payload")
        if not isinstance(payload, dict):
            kind, payload = "session_meta" if _is_bare_header(line) else "response_item", line
        if not rollouts and kind != "session_meta":
            raise BadRecord("it is part of a Codex rollout, without the first line that names its thread")
        if kind == "session_meta" and not (rollouts and rollouts[-1].includes(payload)):
            rollouts.append(_Rollout(payload, microseconds(line.get("timestamp"))))
        else:
            rollouts[-1].add(as_text(kind), payload, line)
    for rollout in rollouts:
        if draft := draft_of(rollout.finished(), DIALECT, supplied, claim):
            yield draft


class _Rollout:
    def __init__(self, header: Json, at: int | None) -> None:
        self._id, self._began_at = header["id"], at
        spawn = as_object(as_object(as_object(header.get("source")).get("subagent")).get("thread_spawn"))
        parent = as_text(header.get("parent_thread_id") or spawn.get("parent_thread_id"))
        self._sources = {self._id, parent, header.get("forked_from_id")}
        self._is_copying = bool(header.get("forked_from_id"))
        self._first_own_line = as_count(header.get("subagent_history_start_ordinal"))
        # A thread that was reverted goes on in a new file, under the same id.
        base = as_object(header.get("history_base"))
        part = [str(base.get("end_ordinal_exclusive")), str(at)] if base.get("thread_id") == self._id else []
        role = as_text(header.get("agent_role") or spawn.get("agent_role")) or "sub-agent"
        self._thread = Thread(
            [NAME, self._id, *part],
            f"{NAME}/{role}" if parent else NAME,
            parent or self._id,
            [NAME, parent] if parent else None,
            {"project": folder_name(header.get("cwd")), "branch": as_object(header.get("git")).get("branch")},
        )
        prompt = as_text(as_object(header.get("base_instructions")).get("text"))
        self._frame: Json = {"instructions": prompt} if prompt else {}
        self._lines: list[tuple[str, Json, int | None, bool]] = []

    def includes(self, header: Json) -> bool:
        """Whether a later header is this thread's own again, or that of one which it copies."""
        if header.get("id") != self._id and header.get("id") in self._sources and not self._lines:
            self._is_copying = True
        return header.get("id") == self._id or self._is_copying

    def add(self, kind: str, payload: Json, line: Json) -> None:
        at, number = microseconds(line.get("timestamp")), as_count(line.get("ordinal"))
        if self._first_own_line is not None and number is not None:
            self._is_copying = number < self._first_own_line
        elif self._is_copying:
            self._is_copying = self._is_copy(payload, at)
        kind = as_text(payload.get("type")) if kind == "event_msg" else kind
        if kind in Replies.KINDS:
            self._lines.append((kind, payload, at, self._is_copying))
        elif kind == "collab_agent_spawn_end" and payload.get("new_thread_id") and not self._is_copying:
            self._thread.sub_agent_keys.append([NAME, payload["new_thread_id"]])

    def _is_copy(self, payload: Json, at: int | None) -> bool:
        """Copied lines get the time of the fork, but a turn's id keeps the time at which it began."""
        turn, thread = (_TIMED_ID.fullmatch(as_text(given)) for given in (payload.get("turn_id"), self._id))
        if turn and thread:
            self._began_at = None
            return turn.groups() < thread.groups()
        return not (at and self._began_at and at - self._began_at > _COPYING_MICROSECONDS)

    def finished(self) -> Thread:
        has_counts = any(kind == "token_usage_record" or payload.get("info") for kind, payload, *_ in self._lines)
        replies = Replies(self._thread, self._frame, has_counts)
        for line in self._lines:
            replies.add(*line)
        replies.finish()
        return self._thread
