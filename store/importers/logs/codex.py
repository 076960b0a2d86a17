"""Codex's rollouts: one file for each thread, with the Responses API's items and events that repeat them.

A forked thread begins with a copy of its parent's lines, token counts included.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_count, as_list, as_object, as_text
from ..drafts import Draft, Supplied, microseconds
from .codex_replies import DIALECT, Replies
from .threads import Claim, Thread, draft_of, folder_name

NAME = "codex"
_KINDS = ("session_meta", "response_item", "turn_context", "event_msg", "compacted", "token_usage_record")
_TIMED_ID = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7.*")  # a UUID of version 7
_MOMENT = 2_000_000  # microseconds, within which Codex starts a thread or copies one


def recognises(line: Any) -> bool:
    fields = as_object(line)
    has_payload = fields.get("type") in _KINDS and isinstance(fields.get("payload"), dict)
    return has_payload or _is_bare_header(fields) or _is_whole_rollout(fields)


def _is_bare_header(line: Json) -> bool:
    """Before September 2025 a rollout was this header and bare items, with no model and no token counts."""
    return line.keys() - {"git"} == {"id", "timestamp", "instructions"}


def _is_whole_rollout(document: Json) -> bool:
    """The first versions saved the header and the items as one document."""
    return document.keys() == {"session", "items"} and "id" in as_object(document["session"])


def _records(lines: Iterable[Json]) -> Iterator[tuple[str, Json, Json]]:
    """The kind, the payload and the whole of each line, in any version's form."""
    for line in lines:
        if isinstance(line.get("payload"), dict):
            yield as_text(line.get("type")), line["payload"], line
        elif _is_whole_rollout(line):
            yield "session_meta", line["session"], line["session"]
            yield from (("response_item", as_object(item), {}) for item in as_list(line["items"]))
        else:
            yield "session_meta" if _is_bare_header(line) else "response_item", line, line


def read(lines: Iterable[Json], supplied: Supplied, claim: Claim) -> Iterator[Draft]:
    rollouts: list[_Rollout] = []
    for kind, payload, line in _records(lines):
        at = microseconds(line.get("timestamp"))
        if not rollouts and kind != "session_meta":
            raise BadRecord("it is part of a Codex rollout, without the first line that names its thread")
        if kind == "session_meta" and not (rollouts and rollouts[-1].includes(payload, at)):
            rollouts.append(_Rollout(payload, at))
        else:
            rollouts[-1].add(kind, payload, at, as_count(line.get("ordinal")))
    for rollout in rollouts:
        if draft := draft_of(rollout.finished(), DIALECT, supplied, claim):
            yield draft


def _is_after_revert(header: Json) -> bool:
    """A thread that was reverted goes on in a new file under the same id, which holds the time when it first began."""
    if as_object(header.get("history_base")).get("thread_id") == header["id"]:
        return True
    timed, file_began = _TIMED_ID.fullmatch(as_text(header["id"])), microseconds(header.get("timestamp"))
    if not timed or not file_began or header.get("history_mode") != "paginated":
        return False
    return file_began - int(timed[1] + timed[2], 16) * 1000 > _MOMENT


class _Rollout:
    def __init__(self, header: Json, at: int | None) -> None:
        self._id, self._began_at = header["id"], at
        spawn = as_object(as_object(as_object(header.get("source")).get("subagent")).get("thread_spawn"))
        parent = as_text(header.get("parent_thread_id") or spawn.get("parent_thread_id"))
        self._has_lines = False
        self._has_base = bool(header.get("history_base"))
        self._is_copying = bool(header.get("forked_from_id"))
        self._first_own_line = as_count(header.get("subagent_history_start_ordinal"))
        part = [str(at)] if _is_after_revert(header) else []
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

    def includes(self, header: Json, at: int | None) -> bool:
        """Whether a later header is this thread's own again, or that of one which it copies."""
        comes_at_once = not self._has_lines and abs((at or 0) - (self._began_at or 0)) <= _MOMENT
        if header.get("id") != self._id and comes_at_once:  # older forks do not name their source
            self._is_copying = True
        return header.get("id") == self._id or self._is_copying

    def add(self, kind: str, payload: Json, at: int | None, number: int | None) -> None:
        self._has_lines = True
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
        return not (at and self._began_at and at - self._began_at > _MOMENT)

    def finished(self) -> Thread:
        has_counts = any(kind == "token_usage_record" or payload.get("info") for kind, payload, *_ in self._lines)
        replies = Replies(self._thread, self._frame, has_counts=has_counts, has_base=self._has_base)
        self._thread.line_times = [at for _, _, at, _ in self._lines if at]
        for line in self._lines:
            replies.add(*line)
        replies.finish()
        return self._thread
