"""Claude Code's session logs.

Each line names the one that it follows, so a rewind makes a branch. One reply is spread over lines that share
`message.id`, and tool results can stand between them. A sub-agent's lines are in the session's file or in their own.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ....wire.dialects import DIALECTS
from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_count, as_list, as_number, as_object, as_text, dumps
from .. import raw_requests, unsupported
from ..drafts import Draft, Supplied, microseconds
from .threads import NO_RESULT, Claim, Entry, Thread, draft_of, folder_name, is_unique_id

NAME = "claude-code"
_DIALECT = DIALECTS["anthropic"]
_NO_PROMPT = "Claude Code's logs hold no system prompt. To replay with one, pass --system @FILE to replay."
_COUNTED_EARLY = (
    "Claude Code logged some replies before their tokens were all counted, so output tokens and costs are too low."
)
_MOST_BYTES_IN_A_TOKEN = 12  # about three times the usual


def recognises(line: Any) -> bool:
    fields = as_object(line)
    if not isinstance(fields.get("type"), str) or not fields.keys() & {"sessionId", "leafUuid", "messageId"}:
        return False
    if fields.keys() & {"traceId", "role", "messages"}:
        return False
    if fields.keys() >= {"uuid", "parentUuid"}:
        return True
    # Its other lines, such as a title, are of ever new kinds. But a chat's own records can have those ids too.
    return not (raw_requests.is_message(fields) or raw_requests.is_request(fields) or raw_requests.is_exchange(fields))


def read(lines: Iterable[Json], supplied: Supplied, claim: Claim) -> Iterator[Draft]:
    log = _Log()
    for line in lines:
        log.add(line)
    for thread in log.threads():
        if draft := draft_of(thread, _DIALECT, supplied, claim):
            draft.notes.append(_NO_PROMPT)
            if any(entry.response and entry in log.counted_early for entry in thread.entries):
                draft.notes.append(_COUNTED_EARLY)
            yield draft


@dataclass
class _Reply:
    entry: Entry
    tip: Entry  # the newest entry that goes on from it without another reply
    is_copy: bool
    message: Json = field(default_factory=dict)
    blocks: list[Json] = field(default_factory=list)
    results: dict[str, Json] = field(default_factory=dict)


class _Log:
    def __init__(self) -> None:
        self._threads: dict[tuple[str, ...], Thread] = {}
        self._places: dict[tuple[str, str], tuple[Thread, Entry | None]] = {}  # by session and line
        self._replies: dict[tuple[int, str], _Reply] = {}  # by thread and message id
        self._callers: dict[tuple[int, str], _Reply] = {}  # by thread and call id
        self._reply_at: dict[Entry | None, _Reply] = {}  # by its tip
        self._previous: tuple[str, Thread] | None = None
        self._preserved: dict[str, list[str]] = {}  # the lines that a compaction keeps, by the one that they follow
        self.counted_early: set[Entry] = set()

    def add(self, line: Json) -> None:
        uuid, session = line.get("uuid"), line.get("sessionId")
        if not isinstance(uuid, str) or not isinstance(session, str) or (session, uuid) in self._places:
            return
        thread, parent = self._place_of(line, session)
        at, message = microseconds(line.get("timestamp")), as_object(line.get("message"))
        if at:
            thread.line_times.append(at)
        if "parts" in message:
            raise BadRecord(f"it is {unsupported.QWEN_CODE}")
        queued = as_object(line.get("attachment"))
        if line.get("type") == "assistant" and message:
            parent = self._add_reply(line, message, thread, parent, at)
        elif line.get("type") == "user" and message:
            parent = self._add_user(message.get("content"), thread, parent, at)
            if agent := as_text(as_object(line.get("toolUseResult")).get("agentId")):
                thread.sub_agent_keys.append([NAME, session, agent])
        elif queued.get("type") == "queued_command":  # typed while the agent worked
            parent = self._add_user(queued.get("prompt"), thread, parent, at)
        self._preserved |= _preserved_lines(as_object(line.get("compactMetadata")))
        if preserved := self._preserved.pop(uuid, None):
            parent = self._carry_over(session, preserved, thread, parent, at)
        self._places[session, uuid] = thread, parent
        self._previous = uuid, thread

    def _carry_over(
        self, session: str, lines: list[str], thread: Thread, anchor: Entry | None, at: int | None
    ) -> Entry | None:
        """The messages that a compaction keeps beside its summary are sent again, but not written again."""
        known = [uuid for uuid in lines if (session, uuid) in self._places]
        if not known:
            return anchor
        (_, head), (_, tail) = self._places[session, known[0]], self._places[session, known[-1]]
        history = tail.history() if tail else []
        kept = history[history.index(head) :] if head and head in history else []
        last = thread.repeat(kept, anchor, at)
        self._places[session, known[-1]] = thread, last  # the next line names either this one or the anchor
        return last

    def _place_of(self, line: Json, session: str) -> tuple[Thread, Entry | None]:
        """The line's thread, and the entry that it comes after."""
        thread = self._thread(line, session, self._agent_of(line, session))
        parent_id = as_text(line.get("parentUuid"))
        parent_thread, parent = self._places.get((session, parent_id), (None, None))
        if parent_thread is thread:
            return thread, parent
        if not thread.entries:
            self._inherit(thread, parent_id)
        if "parentUuid" in line and line["parentUuid"] is None:  # a first line, or a compaction
            return thread, None
        return thread, thread.last  # the line that it names is damaged, or in another thread

    def _agent_of(self, line: Json, session: str) -> str | None:
        """The sub-agent that wrote it, if one did."""
        if line.get("isSidechain") is not True:
            return None
        if agent := as_text(line.get("agentId")):
            return agent
        # Version 1 does not name its sub-agents, so the id of each one's first line stands for it.
        earlier = self._places.get((session, as_text(line.get("parentUuid"))))
        earlier = earlier or self._places.get((session, as_text(line.get("logicalParentUuid"))))
        if earlier and earlier[0].parent_key:
            _, _, agent = earlier[0].key
            return agent
        return line["uuid"]

    def _inherit(self, thread: Thread, parent_id: str) -> None:
        """A resumed session can begin with lines that still carry the id of the one before. They are its history."""
        if self._previous is None:
            return
        previous_id, previous_thread = self._previous
        if previous_id == parent_id and previous_thread.last:
            thread.repeat(previous_thread.last.history(), None)

    def _thread(self, line: Json, session: str, agent: str | None) -> Thread:
        key = (NAME, session, agent) if agent else (NAME, session)
        if key not in self._threads:
            tags = {"project": folder_name(line.get("cwd")), "branch": line.get("gitBranch") or None}
            parent_key = [NAME, session] if agent else None
            self._threads[key] = Thread(list(key), f"{NAME}/sub-agent" if agent else NAME, session, parent_key, tags)
        thread = self._threads[key]
        if agent and (kind := as_text(line.get("attributionAgent"))):
            thread.name = f"{NAME}/{kind}"
        return thread

    def _add_reply(
        self, line: Json, message: Json, thread: Thread, parent: Entry | None, at: int | None
    ) -> Entry | None:
        blocks = _blocks(message.get("content"))
        if message.get("model") == "<synthetic>":  # written by Claude Code, and not by a model
            if line.get("isApiErrorMessage"):
                thread.error = " ".join(as_text(block.get("text")) for block in blocks) or "an API error"
                return parent
            return thread.add(Entry(parent, [{"role": "assistant", "content": blocks}], at))
        thread.error = None
        reply_id = as_text(message.get("id")) or line["uuid"]
        key = id(thread), reply_id
        if not is_unique_id(reply_id) and _is_another_reply(self._replies.get(key), message):
            self._replies[id(thread), line["uuid"]] = self._replies.pop(key)
        if not (reply := self._replies.get(key)):
            entry = thread.add(Entry(parent, [], at))
            reply = self._replies[key] = self._reply_at[entry] = _Reply(entry, entry, "forkedFrom" in line)
        stated = {name: value for name, value in message.items() if value is not None}
        if _output_tokens(stated) < _output_tokens(reply.message):  # the count only grows while a reply streams
            stated["usage"] = reply.message["usage"]
        reply.message |= stated
        reply.blocks += [block for block in blocks if block not in reply.blocks]
        reply.entry.at = at or reply.entry.at
        if (cost := as_number(line.get("costUSD"))) is not None:
            reply.entry.cost = cost
        for block in blocks:
            if block.get("type") == "tool_use":
                self._callers[id(thread), as_text(block.get("id"))] = reply
        return reply.tip

    def _add_user(self, content: Any, thread: Thread, parent: Entry | None, at: int | None) -> Entry | None:
        others: list[Json] = []
        for block in _blocks(content):
            call_id = as_text(block.get("tool_use_id"))
            if block.get("type") == "tool_result" and (caller := self._callers.get((id(thread), call_id))):
                caller.results.setdefault(call_id, block)
                caller.entry.answered_at = at
                parent = caller.tip
            else:
                others.append(block)
        if not others:
            return parent
        said = {"role": "user", "content": content if isinstance(content, str) else others}
        entry = thread.add(Entry(parent, [said], at))
        if reply := self._reply_at.pop(parent, None):
            reply.tip = entry
            self._reply_at[entry] = reply
        return entry

    def threads(self) -> Iterable[Thread]:
        for reply in self._replies.values():
            entry, message = reply.entry, reply.message
            call_ids = [as_text(block.get("id")) for block in reply.blocks if block.get("type") == "tool_use"]
            if reply.blocks:
                entry.messages.append({"role": "assistant", "content": reply.blocks})
            if results := [reply.results[call_id] for call_id in call_ids if call_id in reply.results]:
                entry.results.append({"role": "user", "content": results})
            for call_id in call_ids:
                if call_id not in reply.results:
                    block = {"type": "tool_result", "tool_use_id": call_id, "content": NO_RESULT, "is_error": True}
                    entry.stand_ins[call_id] = {"role": "user", "content": [block]}
            if _is_counted_early(reply):
                self.counted_early.add(entry)
            if not reply.is_copy:
                # Many versions write a line before the stream has said why it stopped.
                stop_reason = message.get("stop_reason") or ("tool_use" if call_ids else "end_turn")
                entry.response = message | {"content": reply.blocks, "stop_reason": stop_reason}
                entry.frame = {"model": message["model"]} if message.get("model") else {}
        return self._threads.values()


def _preserved_lines(compaction: Json) -> dict[str, list[str]]:
    listed, segment = as_object(compaction.get("preservedMessages")), as_object(compaction.get("preservedSegment"))
    anchor = as_text((listed or segment).get("anchorUuid"))
    lines = as_list(listed.get("uuids")) or [segment.get("headUuid"), segment.get("tailUuid")]
    return {anchor: list(map(as_text, lines))} if anchor else {}


def _output_tokens(message: Json) -> int:
    return as_count(as_object(message.get("usage")).get("output_tokens")) or 0


def _is_another_reply(known: _Reply | None, message: Json) -> bool:
    """The lines of one reply agree on how many tokens the model read, once they state that."""
    before, now = (_DIALECT.read_reply(one | {"content": []}) for one in (known.message if known else {}, message))
    return bool(before and now and before.usage.input and now.usage.input and before.usage.input != now.usage.input)


def _is_counted_early(reply: _Reply) -> bool:
    """Whether its lines have the count from the start of the stream, which is far too small for what it says."""
    if reply.message.get("stop_reason") or not reply.message.get("usage"):
        return False
    size = sum(len(dumps(block.get("text") or block.get("thinking") or block.get("input"))) for block in reply.blocks)
    return size > _output_tokens(reply.message) * _MOST_BYTES_IN_A_TOKEN


def _blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return [block for block in as_list(content) if isinstance(block, dict)]
