"""What coding agents' logs have in common: one agent's history as a tree, of which each reply is a step."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ....wire.dialects import Dialect
from ....wire.jsontext import Json, as_text
from ..drafts import Draft, Supplied, run_id_of

# Takes a run's id, and its replies' ids and times. Says of each whether it is the run's own, and no copy of another's.
Claim = Callable[[str, list[tuple[str, int | None]]], list[bool]]

NO_RESULT = "The call was interrupted, and has no result."
_UNIQUE_ID_LENGTH = 24


@dataclass(eq=False)
class Entry:
    """Some messages, and the entry that they came after. With none, a new history starts, as after a compaction."""

    parent: "Entry | None"
    messages: list[Json]
    at: int | None  # when its last line was written
    response: Json | None = None  # if the messages are the reply to a call that this thread made
    frame: Json = field(default_factory=dict)  # that call's request, without its history
    results: list[Json] = field(default_factory=list)  # of the reply's calls
    answered_at: int | None = None  # when the last of those came
    stand_ins: dict[str, Json] = field(default_factory=dict)  # a result for each call that has none, by the call's id
    cost: float | None = None

    def history(self) -> list["Entry"]:
        """The entries that lead up to this one, and itself."""
        chain: list[Entry] = [self]
        while parent := chain[-1].parent:
            chain.append(parent)
        return chain[::-1]


@dataclass
class Thread:
    key: list[str]  # stays the same as the log grows
    name: str
    conversation: str
    parent_key: list[str] | None = None
    tags: Json = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)  # each after its parent
    sub_agent_keys: list[list[str]] = field(default_factory=list)
    line_times: list[int] = field(default_factory=list)
    error: str | None = None  # the provider's, if the thread ends with one

    @property
    def last(self) -> Entry | None:
        return self.entries[-1] if self.entries else None

    def add(self, entry: Entry) -> Entry:
        self.entries.append(entry)
        return entry

    def repeat(self, entries: list[Entry], after: Entry | None, at: int | None = None) -> Entry | None:
        """Adds them again as history alone. Their messages are shared, since a reader may fill those in later."""
        for entry in entries:
            after = self.add(
                Entry(after, entry.messages, at or entry.at, results=entry.results, stand_ins=entry.stand_ins)
            )
        return after


def draft_of(thread: Thread, dialect: Dialect, supplied: Supplied, claim: Claim) -> Draft | None:
    """None, if the thread made no model call of its own."""
    run_id = run_id_of(thread.key)
    replies = {entry: as_text(entry.response.get("id")) for entry in thread.entries if entry.response}
    named = [entry for entry, reply_id in replies.items() if reply_id]
    for entry, is_own in zip(named, claim(run_id, [(replies[entry], entry.at) for entry in named]), strict=True):
        if not is_own:
            entry.response = None
    first = next((entry for entry in thread.entries if entry.response is not None), None)
    if first is None:
        return None
    draft = Draft(
        None,
        supplied,
        run_id=run_id,
        at=_sent_at(first) or first.at,
        name=thread.name,
        conversation=thread.conversation,
        parent=run_id_of(thread.parent_key) if thread.parent_key else None,
        tags=thread.tags,
    )
    draft.sub_runs = [run_id_of(key) for key in thread.sub_agent_keys]
    draft.source_times = thread.line_times
    transcript = draft.transcript(dialect, first.frame)
    positions: dict[Entry | None, list[int]] = {None: []}
    sent = _sent_in_requests(thread)
    for entry in thread.entries:
        transcript.go_to(positions[entry.parent])
        if entry.response is None:
            transcript.add(entry.messages)
        else:
            sent_at = _sent_at(entry)
            ms = (entry.at - sent_at) / 1000 if entry.at and sent_at else None
            transcript.use(entry.frame)
            transcript.respond(entry.response, entry.messages, at=sent_at or entry.at, ms=ms, cost=entry.cost)
        transcript.add(entry.results)
        if entry in sent:  # no API takes a call without a result, so the agent too sent something in its place
            transcript.add(list(entry.stand_ins.values()))
        positions[entry] = transcript.position
    transcript.finish()
    if thread.error:
        draft.end(status="failed", failure="provider_error", detail=thread.error)
    return draft


def _sent_in_requests(thread: Thread) -> set[Entry | None]:
    sent: set[Entry | None] = set()
    for entry in reversed(thread.entries):
        if entry.response is not None or entry in sent:
            sent.add(entry.parent)
    return sent


def _sent_at(reply: Entry) -> int | None:
    """A log does not say when a request went out. It was soon after the last message that it holds was written."""
    before = reply.parent and (reply.parent.answered_at or reply.parent.at)
    return before if before and reply.at and before <= reply.at else None


def is_unique_id(reply_id: str) -> bool:
    """A provider's ids are long and random. Local servers and gateways can repeat their short ones."""
    return len(reply_id) >= _UNIQUE_ID_LENGTH


def folder_name(path: object) -> str | None:
    """The last part of a path that was written on any system."""
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2] or None if isinstance(path, str) else None
