"""What a check is, what it is given, and what it answers."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from ...runs.matching import Made
from ...runs.records import CallPattern, Expectations
from ...runs.run import Run
from ...wire.messages import ToolCall
from ..sending.model_client import ModelClient
from ..spec import Checks

MASKED_VALUE = "masked value"  # a cause of an unknown outcome


@dataclass(frozen=True)
class Judgement:
    outcome: Literal["passed", "failed", "unknown"]
    reason: str | None = None
    step: int | None = None  # where it failed
    cause: str | None = None  # of an unknown outcome, in a form that equal causes share
    is_error: bool = False  # it is unknown because the check broke, which says nothing of the run
    opinion_of: str | None = None  # the model that judged
    costs: tuple[float | None, ...] = ()  # of each model call that it took
    expectations: Expectations | None = None  # of a failure: what should have happened, at `step` if there is one
    place: str | None = None  # the file and line where a check broke


PASSED = Judgement("passed")


def failed(reason: str, step: int | None = None) -> Judgement:
    return Judgement("failed", reason, step)


def hidden_by_a_mask(what: str) -> Judgement:
    reason = f"a masked value hides {what}.\nPass a check that leaves that value out."
    return Judgement("unknown", reason, cause=MASKED_VALUE)


@dataclass(frozen=True)
class Context:
    """What the checks of one run are made from."""

    given: Checks
    expectations: Expectations  # the given ones, or the stored ones that apply
    acceptable: Sequence[CallPattern] | None  # the calls that are right now or later; none if no call is expected
    writes: Collection[str]  # the tools that change something
    original_calls: Sequence[ToolCall] | None  # in the steps that are judged; none if the run has no original
    later_calls: Sequence[ToolCall]  # the original's, after those steps
    model_client: Callable[[str, str], ModelClient]  # for a role and a model's name
    needs_evidence: bool = False  # a judge's verdict counts only with a quote from the run


class Check:
    """Follows one run, live or stored, and judges it. A subclass overrides `of` and what else it needs.

    A `see` method returns why the run has failed, which ends a trial before any tool runs, or `None`.
    """

    asks_a_model = False  # so it is asked only if all other checks pass
    expectations: Expectations | None = None  # what it asks for, as data that can be stored with a run that fails it

    @classmethod
    def of(cls, context: Context) -> Sequence["Check"]:
        """New checks of this kind, as many as the context asks for."""
        raise NotImplementedError

    @property
    def is_waiting(self) -> bool:
        """Whether it needs more of the run before it could pass."""
        return True

    def see_call(self, made: Made, step: int) -> str | None:
        return None

    def see_unanswerable(self, made: Made, *, may_be_recorded: bool) -> str | None:
        """A call in a replay that has no result. It `may_be_recorded` if only a masked value hides its result."""
        return None

    def see_answer(self, text: str, stored: str) -> None:
        """An answer as the model gave it, and as the store would keep it."""

    def conclude(self, run: Callable[[], Run]) -> Judgement:
        """Once the run has ended. The run is built only for a check that calls for it."""
        return PASSED
