"""A run as it is read back: how it went, and the branches that its steps form."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..wire.errors import RunbackError
from ..wire.messages import Message
from ..wire.reply import Failure
from .agents import Agents
from .display.outline import run_html
from .records import MARK, Expectations, Figures, Label, Origin, ReplayNote, Status
from .steps import Call, CodeCall, Step
from .stored_edits import edits_in_words, edits_of
from .versions.setup import Setup, setup_of


@dataclass(eq=False, repr=False)
class Run:
    """One recorded, imported or replayed run. `Store.load` returns one, and a check function is given one."""

    run_id: str
    name: str | None = None
    origin: Origin = "recorded"
    parent_id: str | None = None
    replay_of: str | None = None
    conversation_id: str | None = None
    trace_id: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    started_at: int | None = None
    ended_at: int | None = None
    imported_at: int | None = None
    replay_api: str | None = None
    stated_cost: float | None = None
    status: Status = "unknown"
    failure: Failure | str | None = None
    detail: str | None = None
    steps: list[Step] = field(default_factory=list)
    trailing: list[Any] = field(default_factory=list)  # messages after the last reply, never sent
    code_calls: list[CodeCall] = field(default_factory=list)  # made by code that the model wrote
    writes: set[str] = field(default_factory=set)  # the tools that are declared to change something
    labels: list[Label] = field(default_factory=list)  # those in force, which decide the next six fields
    marked_step: int | None = None
    note: str | None = None
    checks: Expectations = field(default_factory=Expectations)
    checks_are_imported: bool = False  # and so about the whole run, even if a step is marked
    added_checks: Expectations = field(default_factory=Expectations)  # the part of imported ones that a person added
    added_at_step: int | None = None  # that part is about this step's turn
    replay: ReplayNote | None = None
    figures: Figures | None = None  # all that is left of the steps once the transcript has been dropped
    missing_records: int = 0  # requests and replies that were dropped, have not arrived, or lack some of their text
    incomplete_records: int = 0  # those of them that only lack text, so their tokens and cost are known
    is_open: bool = False  # its process may still add to it
    keep: str = "all"
    needs_upgrade: str | None = None  # what only a newer Runback can read of its steps or its ending

    def __repr__(self) -> str:
        return f"<Run {self.run_id} {self.name!r}: {self.failure or self.status}, {len(self.steps)} steps>"

    def _repr_html_(self) -> str:
        return run_html(self)

    def step(self, number: int) -> Step:
        """The step of this number, counted from 1."""
        if found := next((step for step in self.steps if step.number == number), None):
            return found
        if self.needs_upgrade:
            raise RunbackError(f"Step {number} of run {self.run_id} cannot be read: {self.needs_upgrade}.")
        held = f"its steps are 1 to {self.steps[-1].number}" if self.steps else "it made no model call"
        raise RunbackError(f"Run {self.run_id} has no step {number}: {held}.")

    def branch(self, through: int | None = None) -> list[Step]:
        """The longest chain of steps that follow one another, or the longest through one step. Later wins a tie."""
        wanted = None if through is None else self.step(through)
        depths: dict[Step | None, int] = {None: 0}
        eligible: dict[Step, tuple[bool, int, int]] = {}  # with each one's rank as the end of the chain
        for step in self.steps:
            depth = depths[step] = depths[step.follows] + 1
            if wanted is None or step is wanted or step.follows in eligible:
                eligible[step] = not step.is_compaction, depth, step.number
        tip = max(eligible, key=eligible.__getitem__, default=None)
        chain: list[Step] = []
        while tip:
            chain.append(tip)
            tip = tip.follows
        return chain[::-1]

    @property
    def messages(self) -> list[Any]:
        """The final message array, as the API spells it."""
        if not (branch := self.branch()):
            return []
        last = branch[-1]
        sent = last.dialect.history(last.whole_request(strict=False))
        return sent + (last.reply.echo if last.reply else []) + self.trailing

    @property
    def transcript(self) -> list[Message]:
        """`messages` in a form that is the same for every API."""
        branch = self.branch()
        return list(map(branch[-1].read, self.messages)) if branch else []

    @property
    def tool_calls(self) -> list[Call]:
        """Every tool call, in order."""
        return [call for step in self.steps for call in step.calls]

    @property
    def text(self) -> str:
        """What the model said last."""
        return next((step.reply.message.text for step in reversed(self.branch()) if step.reply), "")

    @property
    def unit(self) -> Hashable:
        """Equal for runs that are not independent: turns of one conversation, or trials of one benchmark task."""
        task = (self.name, self.tags["task"]) if "task" in self.tags else None
        return self.conversation_id or task or self.replay_of or self.parent_id or self.run_id

    @cached_property
    def agents(self) -> Agents:
        """Its steps grouped by system prompt, and the hand-offs between them."""
        return Agents(self.steps)

    @cached_property
    def setup(self) -> Setup:
        """The tools and the prompt that its versions stand for. Empty once the transcript has been dropped."""
        return setup_of(self.steps, self.branch(), self.agents, self.tags)

    @property
    def tools_version(self) -> str | None:
        """A short id, equal for runs whose agents had the same tools. `None` if it was offered none."""
        return self.figures.summary.get("tools_version") if self.figures else self.setup.tools_version

    @property
    def prompt_version(self) -> str | None:
        """A short id, equal for runs whose system prompts differ only in per-run text, such as a date or a name."""
        return self.figures.summary.get("prompt_version") if self.figures else self.setup.prompt_version

    @property
    def mark(self) -> Label | None:
        """The label that a person gave it with `runback mark`."""
        return next((label for label in self.labels if (label.name, label.given_by) == (MARK, "person")), None)

    @property
    def imported_checks(self) -> Expectations:
        """What the file that it came from says should have happened, whatever was marked since."""
        stated = (label.expectations for label in self.labels if label.given_by == "import" and label.expectations)
        return next(stated, Expectations())

    @property
    def edits(self) -> list[str]:
        """What a replay was asked to change, a line for each edit."""
        return edits_in_words(edits_of(self.replay)) if self.replay else []

    def require_transcript(self) -> None:
        if self.needs_upgrade and not self.steps:
            raise RunbackError(f"Run {self.run_id} cannot be read: {self.needs_upgrade}.")
        if self.figures:
            raise RunbackError(
                f'Run {self.run_id} has only its figures: its transcript was dropped by keep="failed", '
                "RUNBACK_MAX_BYTES or prune."
            )
