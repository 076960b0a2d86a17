"""What a bundle says of a run beside its records: the pass rate that it was proved at, and how it was judged."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..runs.records import Count, Expectations

_Trials = Annotated[int, Meta(ge=1, le=1_000_000)]


class Counts(Struct, frozen=True):
    passed: Count
    trials: _Trials

    def __post_init__(self) -> None:
        if self.passed > self.trials:
            raise ValueError("more trials passed than were run")

    @property
    def is_fixed(self) -> bool:
        """By the majority of its trials, as in a comparison's report."""
        return 2 * self.passed > self.trials


class Alike(Counts, frozen=True):
    runs: _Trials  # that had these counts


class Proof(Counts, frozen=True, omit_defaults=True):
    """Plain data: a bundle may come from a stranger, so nothing that it names is ever loaded or called."""

    experiment: str
    all_runs: list[Alike]  # of the experiment, exported or not
    from_step: Count
    until: Literal["step", "turn", "end"]
    # With none of the checks below, the run's stored ones apply.
    expectations: Expectations = Expectations()
    expect_same_writes: bool = False
    writes: list[str] = []
    check: list[str] = []  # this and the judge must be given again
    judge: str | None = None
