"""The two kinds of trial: Runback's own loop, or the user's program."""

from typing import Any

from ..runs.records import ExperimentPlan
from ..runs.run import Run
from ..store import Store
from .caching.trial_cache import TrialCache
from .engine.prepared import PreparedReplay
from .engine.trial import Replay, Trial
from .rerun.program import Program
from .sending.connections import Connections
from .spec import Spec


def prepare_trials(
    program: Program | None, run: Run, spec: Spec, store: Store, connections: Connections, **options: Any
) -> PreparedReplay:
    """`options` are those of `PreparedReplay`."""
    if program is None:
        return PreparedReplay(run, spec, store, connections, **options)
    from .rerun.prepared import PreparedRerun  # a rerun's libraries are slow to import

    return PreparedRerun(program, run, spec, store, connections, **options)


def play_trial(
    prepared: PreparedReplay,
    label: str | None = None,
    plan: ExperimentPlan | None = None,
    *,
    cache: TrialCache | None = None,
) -> Replay:
    """`label` is the trial's place in an experiment, and `plan` is stored with it."""
    if not prepared.runs_a_program:
        return Trial(prepared, label, plan, cache).play()
    from .rerun.prepared import PreparedRerun
    from .rerun.trial import Rerun

    assert isinstance(prepared, PreparedRerun)
    return Rerun(prepared, label, plan).play()
