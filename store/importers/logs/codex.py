"""Codex's rollouts: one file for each thread, with the Responses API's items and events that repeat them.

Nothing marks where a reply ends but its token count, which older versions write before its items and newer ones after.
A forked thread begins with a copy of its parent's lines, token counts included.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ....wire.dialects import DIALECTS
from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_count, as_list, as_object, as_text
from ....wire.reply import Usage
from ..drafts import Draft, Supplied, microseconds, reply_body
from .threads import Claim, Entry, Thread, draft_of, folder_name

NAME = "codex"
_DIALECT = DIALECTS["openai-responses"]
_KINDS = ("session_meta", "response_item", "turn_context", "event_msg", "compacted", "token_usage_record")
_OWN_ITEMS = ("ghost_snapshot", "other", "context_compaction", "compaction_trigger")  # never sent to the API
_OWN_FIELDS = ("internal_chat_message_metadata_passthrough", "metadata", "end_turn")
_COUNTS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cached_input_tokens",
    "cache_write": "cache_write_input_tokens",
    "reasoning": "reasoning_output_tokens",
}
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
        if draft := draft_of(rollout.finished(), _DIALECT, supplied, claim):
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
        if kind in _Replies.KINDS:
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
        replies = _Replies(self._thread, self._frame, has_counts)
        for line in self._lines:
            replies.add(*line)
        replies.finish()
        return self._thread


class _Replies:
    """Sorts a rollout's items into replies, and gives each its token count."""

    KINDS = frozenset(
        "response_item turn_context compacted token_count token_usage_record task_started turn_aborted "
        "thread_rolled_back error".split()
    )

    def __init__(self, thread: Thread, frame: Json, has_counts: bool) -> None:
        self._thread, self._frame, self._has_counts = thread, frame, has_counts
        self._tip: Entry | None = None
        self._open: Entry | None = None  # the reply that more items may join
        self._uncounted: Entry | None = None
        self._early: tuple[Usage, int | None] | None = None  # a count that came before its reply
        self._usages: dict[Entry, Usage | None] = {}
        self._before_prompts: list[Entry | None] = []
        self._total: Json = {}
        self._last_count: tuple[str, Usage] | None = None

    def add(self, kind: str, payload: Json, at: int | None, is_copy: bool) -> None:
        if kind == "response_item":
            self._add_item(payload, at, is_copy)
        elif kind in ("token_count", "token_usage_record"):
            if (usage := self._new_usage(kind, payload)) and not is_copy:
                self._count(usage, at)
        elif kind == "turn_context":
            self._frame = self._frame | ({"model": payload["model"]} if payload.get("model") else {})
            self._frame |= {"reasoning": {"effort": payload["effort"]}} if payload.get("effort") else {}
        elif kind == "error":
            self._thread.error = as_text(payload.get("message")) or "an error"
        else:
            self._end_turn()
            if kind == "compacted":
                summary = _DIALECT.write_text(as_text(payload.get("message")))
                kept = [item for given in as_list(payload.get("replacement_history")) if (item := _api_item(given))]
                self._tip = self._thread.add(Entry(None, kept or summary, at))
            elif kind == "thread_rolled_back":
                for _ in range(min(as_count(payload.get("num_turns")) or 0, len(self._before_prompts))):
                    self._tip = self._before_prompts.pop()

    def _add_item(self, given: Json, at: int | None, is_copy: bool) -> None:
        if not (item := _api_item(given)):
            return
        message = _DIALECT.read_message(item)
        from_model = message.role == "assistant" and item["type"] not in ("agent_message", "compaction")
        if from_model and not is_copy:
            if not self._open or (self._open.results and not self._has_counts):
                self._start_reply(at)
            assert self._open
            self._open.messages.append(item)
            self._open.at = at
        elif message.role == "tool" and self._tip in self._usages:
            assert self._tip
            self._tip.results.append(item)
            self._tip.answered_at = at
        else:
            # Codex's own notes to the model are user messages too. They open with a tag or a heading.
            if message.role == "user" and not message.text.startswith(("<", "# AGENTS.md")):
                self._before_prompts.append(self._tip)
            self._open = None
            self._tip = self._thread.add(Entry(self._tip, [item], at))

    def _start_reply(self, at: int | None) -> None:
        self._tip = self._open = reply = self._thread.add(Entry(self._tip, [], at, frame=self._frame))
        self._usages[reply] = self._early and self._early[0]
        self._uncounted = None if self._early else reply
        self._early = self._thread.error = None

    def _new_usage(self, kind: str, payload: Json) -> Usage | None:
        """None for a count that is said again, as it is whenever the rate limits change."""
        counts = as_object(payload.get("usage"))
        if kind == "token_count":
            info = as_object(payload.get("info"))
            total, before = as_object(info.get("total_token_usage")), self._total
            if not info or (total and total == before):
                return None
            self._total = total
            added = {name: count - before.get(name, 0) for name, count in total.items() if as_count(count)}
            counts = as_object(info.get("last_token_usage")) or added
        usage = Usage(**{ours: as_count(counts.get(theirs)) for ours, theirs in _COUNTS.items()})  # type: ignore[arg-type]
        if not usage.input and not usage.output:
            return None
        # The newest versions write each count in both kinds of line.
        last, self._last_count = self._last_count, (kind, usage)
        if last and last[0] != kind and (last[1].input, last[1].output) == (usage.input, usage.output):
            self._last_count = None
            return None
        return usage

    def _count(self, usage: Usage, at: int | None) -> None:
        self._open = None
        if self._uncounted:
            self._usages[self._uncounted] = usage
            self._uncounted = None
        else:
            self._end_turn()
            self._early = usage, at

    def _end_turn(self) -> None:
        if self._early:  # a call whose reply is in no item, such as that which writes a summary
            self._start_reply(self._early[1])
        self._open = self._uncounted = None

    def finish(self) -> None:
        self._end_turn()
        for reply, usage in self._usages.items():
            reply.response = reply_body(_DIALECT, reply.messages, usage, model=reply.frame.get("model"))


def _api_item(given: Any) -> Json | None:
    item = {name: value for name, value in as_object(given).items() if value is not None and name not in _OWN_FIELDS}
    if not isinstance(item.get("type"), str) or item["type"] in _OWN_ITEMS:
        return None
    if "content" in as_object(item.get("output")):  # older versions wrap a tool's text
        item["output"] = item["output"]["content"]
    return item
