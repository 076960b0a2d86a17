"""Which of a Codex rollout's items make one reply.

Nothing marks where a reply ends but its token count, which older versions write before its items and newer ones after.
"""

from typing import Any

import msgspec

from ....wire.dialects import DIALECTS
from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_count, as_list, as_object, as_text, readable
from ....wire.reply import Usage
from ..drafts import reply_body
from .threads import NO_RESULT, Entry, Thread

DIALECT = DIALECTS["openai-responses"]
_OWN_ITEMS = ("ghost_snapshot", "other", "context_compaction", "compaction_trigger")  # never sent to the API
_OWN_FIELDS = ("internal_chat_message_metadata_passthrough", "metadata", "end_turn")
_RESULT_KINDS = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
}
_COUNTS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cached_input_tokens",
    "cache_write": "cache_write_input_tokens",
    "reasoning": "reasoning_output_tokens",
}


class Replies:
    """Sorts a rollout's items into replies, and gives each its token count."""

    KINDS = frozenset(
        "response_item turn_context compacted token_count token_usage_record task_started turn_aborted "
        "thread_rolled_back thread_settings_applied error".split()
    )

    def __init__(self, thread: Thread, frame: Json, *, has_counts: bool, has_base: bool) -> None:
        """With `has_base`, the thread goes on from a history in another file."""
        self._thread, self._frame, self._has_counts = thread, frame, has_counts
        self._has_base = has_base
        self._tip: Entry | None = None
        self._copied: Entry | None = None  # the last reply that is another thread's
        self._callers: dict[str, Entry] = {}  # of the calls that have no result yet, by their ids
        self._tier: str | None = None
        self._tiers: dict[Entry, str | None] = {}
        self._open: Entry | None = None  # the reply that more items may join
        self._uncounted: Entry | None = None
        self._early: tuple[Usage, int | None] | None = None  # a count that came before its reply
        self._usages: dict[Entry, Usage | None] = {}
        self._before_prompts: list[Entry | None] = []
        self._total: dict[str, int] = {}
        self._last_count: tuple[str, Usage] | None = None

    def add(self, kind: str, payload: Json, at: int | None, is_copy: bool) -> None:
        if kind == "response_item":
            self._add_item(payload, at, is_copy)
        elif kind in ("token_count", "token_usage_record"):
            repeats_base = self._has_base and kind == "token_count" and not self._usages
            if (usage := self._new_usage(kind, payload)) and not is_copy and not repeats_base:
                self._count(usage, at)
        elif kind == "turn_context":
            self._frame = self._frame | ({"model": payload["model"]} if payload.get("model") else {})
            self._frame |= {"reasoning": {"effort": payload["effort"]}} if payload.get("effort") else {}
        elif kind == "thread_settings_applied":
            self._tier = as_text(as_object(payload.get("thread_settings")).get("service_tier")) or None
        elif kind == "error":
            self._thread.error = as_text(payload.get("message")) or "an error"
        else:
            self._end_turn()
            if kind == "compacted":
                summary = DIALECT.write_text(as_text(payload.get("message")))
                kept = [item for given in as_list(payload.get("replacement_history")) if (item := _api_item(given))]
                self._tip = self._thread.add(Entry(None, kept or summary, at))
            elif kind == "thread_rolled_back":
                for _ in range(min(as_count(payload.get("num_turns")) or 0, len(self._before_prompts))):
                    self._tip = self._before_prompts.pop()

    def _add_item(self, given: Json, at: int | None, is_copy: bool) -> None:
        if not (item := _api_item(given)):
            return
        message = DIALECT.read_message(item)
        call_id, is_result = as_text(item.get("call_id")), item["type"].endswith("_output")
        if is_result and (caller := self._callers.pop(call_id, None)):  # even where a note of Codex's came between
            caller.stand_ins.pop(call_id, None)
            caller.results.append(item)
            caller.answered_at = at
        elif message.role == "assistant" and not is_result and item["type"] not in ("agent_message", "compaction"):
            reply = self._copied_reply(at) if is_copy else self._own_reply(at)
            reply.messages.append(item)
            reply.at = at
            if call_id:
                self._callers[call_id] = reply
                if kind := _RESULT_KINDS.get(item["type"]):
                    reply.stand_ins[call_id] = {"type": kind, "call_id": call_id, "output": NO_RESULT}
        else:
            # Codex's own notes to the model are user messages too. They open with a tag or a heading.
            if message.role == "user" and not message.text.startswith(("<", "# AGENTS.md")):
                self._before_prompts.append(self._tip)
            self._open = None
            self._tip = self._thread.add(Entry(self._tip, [item], at))

    def _own_reply(self, at: int | None) -> Entry:
        if self._open and (self._has_counts or not self._open.results):
            return self._open
        return self._start_reply(at)

    def _copied_reply(self, at: int | None) -> Entry:
        if not self._copied or self._copied is not self._tip or self._copied.results:
            self._tip = self._copied = self._thread.add(Entry(self._tip, [], at))
        return self._copied

    def _start_reply(self, at: int | None) -> Entry:
        self._tip = self._open = reply = self._thread.add(Entry(self._tip, [], at, frame=self._frame))
        self._usages[reply] = self._early and self._early[0]
        self._uncounted = None if self._early else reply
        self._early = self._thread.error = None
        self._tiers[reply] = self._tier
        return reply

    def _new_usage(self, kind: str, payload: Json) -> Usage | None:
        """None for a count that is said again, as it is whenever the rate limits change."""
        counts = _counts(payload.get("usage"))
        if kind == "token_count":
            info = as_object(payload.get("info"))
            total, before = _counts(info.get("total_token_usage")), self._total
            if not info or (total and total == before):
                return None
            self._total = total
            added = {name: count - before.get(name, 0) for name, count in total.items()}
            counts = _counts(info.get("last_token_usage")) or added
        usage = Usage(**{name: as_count(count) for name, count in counts.items()})  # type: ignore[arg-type]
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
            reply.response = reply_body(DIALECT, reply.messages, usage, model=reply.frame.get("model"))
            if tier := self._tiers[reply]:  # it sets the price. It stays out of the request, so no replay pays for it.
                reply.response["service_tier"] = tier


def _counts(given: Any) -> dict[str, int]:
    """Under the names that `Usage` has."""
    stated = {ours: count for ours, theirs in _COUNTS.items() if (count := as_object(given).get(theirs)) is not None}
    try:
        return msgspec.convert(stated, dict[str, int], strict=False)
    except msgspec.ValidationError:
        raise BadRecord(f"one of its token counts is not a whole number: {stated!r:.120}") from None


def _api_item(given: Any) -> Json | None:
    item = {name: value for name, value in as_object(given).items() if value is not None and name not in _OWN_FIELDS}
    if not isinstance(item.get("type"), str) or item["type"] in _OWN_ITEMS:
        return None
    if item["type"] == "local_shell_call":  # Codex answers it as it does a function's call
        call_id, arguments = item.get("call_id") or item.get("id"), readable(as_object(item.get("action")))
        return {"type": "function_call", "call_id": call_id, "name": "local_shell", "arguments": arguments}
    if "content" in as_object(item.get("output")):  # older versions wrap a tool's text
        item["output"] = item["output"]["content"]
    return item
