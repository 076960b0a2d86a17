"""`replay`: one stored run, run again with an edit."""

from contextlib import suppress
from math import inf
from typing import Any, NamedTuple, Unpack

from ..runs.run import Run
from ..store import Store
from ..store.store import StoreLike
from ..wire.changes import Change
from ..wire.errors import RunbackError
from ..wire.jsontext import Json
from .engine.prepared import PreparedReplay
from .engine.trial import Replay, Trial
from .experiments.runner import Stop
from .experiments.tracking import Asked, Tracker
from .rerun.program import Command, Program
from .sending.connections import Connections
from .sending.pacing import CANCELLED, Cancelled, Throttle
from .spec import Spec, SpecKeywords
from .trials import play_trial, prepare_trials


class DryRun(NamedTuple):
    """A request that was built and not sent, with the ways in which it differs from the recorded one."""

    request: Json
    changes: list[Change]
    estimated_cost_usd: float | None  # were it to take the recorded steps, with no cache hits


def replay(
    run: str | Run,
    *,
    store: StoreLike = None,
    client: Any = None,
    base_url: str | None = None,
    key_env: str | None = None,
    command: Command | None = None,
    proxy: bool = False,
    timeout: float | None = None,
    tracker: Tracker | None = None,
    **keywords: Unpack[SpecKeywords],
) -> Replay:
    """Reruns a stored run and stores the result as a run of its own. No real tool runs unless `live` names it.

    `keywords` are the command's flags: `describe={"tool": "…"}`, `from_step=3`, `expect_text="…"`.

    With a `command`, your own program makes the requests. Runback answers its model calls and its functions under
    `@tracer.tool`, and cannot stop its other code. `proxy` is for a program that is not in Python, and `timeout` is
    how many seconds it may go without a model call. A `tracker` lets others follow the replay and cancel it.
    """
    program = Program.of(command, proxy, timeout)
    if program and tracker:
        raise RunbackError("A tracker follows the replay of a transcript, and not a program's.")
    throttle = Throttle(1)  # a program's live calls have no SDK to retry them, and a tracker cancels through it
    connections = Connections(client, base_url, throttle if program or tracker else None, key_env=key_env)
    prepared = _prepare(run, store, connections, Spec.of(keywords), program)
    if prepared.spec.extent.max_cost and prepared.limits.cost_usd is None:
        raise RunbackError(
            f"{prepared.requests.model} has no known price, so --max-cost cannot be enforced. Use --max-steps."
        )
    prepared.connect()
    return _play_tracked(prepared, Store(store), throttle, tracker) if tracker else play_trial(prepared)


def _play_tracked(prepared: PreparedReplay, store: Store, throttle: Throttle, tracker: Tracker) -> Replay:
    trial = Trial(prepared)
    trial.on_step = lambda run: tracker.advance(len(run.steps), 0, sum(step.cost_usd or 0 for step in run.steps))
    limit = prepared.limits.cost_usd or inf
    tracker.set_limit(limit, is_priced=prepared.estimated_cost_usd is not None)
    asked = Asked("replay", [prepared.run.run_id], {"spec": prepared.spec.to_json()})
    with tracker.running(store, asked, prepared.connections, throttle):
        played = None
        with suppress(Cancelled):
            played = throttle.unless_cancelled(trial.play)
        if played is None or played.cause == CANCELLED:
            tracker.conclude(Stop("cancelled", "it was cancelled"))
            raise RunbackError("The replay was cancelled.")
        tracker.advance(len(played.run.steps), 0, played.cost_usd or 0)
        is_over_limit = played.run.failure == "budget" and (played.cost_usd or 0) >= limit
        stop = Stop("max_cost", played.detail or "") if is_over_limit else None
        tracker.conclude(stop, {"run_id": played.run_id, "outcome": played.outcome})
    return played


def dry_run(
    run: str | Run,
    *,
    store: StoreLike = None,
    client: Any = None,
    base_url: str | None = None,
    key_env: str | None = None,
    **keywords: Unpack[SpecKeywords],
) -> DryRun:
    """The first request that `replay` would send, and each adaptation made. It needs no key and sends nothing."""
    prepared = _prepare(run, store, Connections(client, base_url, key_env=key_env), Spec.of(keywords), is_dry_run=True)
    requests = prepared.requests
    return DryRun(requests.request(requests.start), list(requests.changes), prepared.estimated_cost_usd)


def _prepare(
    run: str | Run,
    store: StoreLike,
    connections: Connections,
    spec: Spec,
    program: Program | None = None,
    *,
    is_dry_run: bool = False,
) -> PreparedReplay:
    opened = Store(store)
    prepared = prepare_trials(program, opened.load(run), spec, opened, connections, is_dry_run=is_dry_run)
    prepared.check_names(prepared.requests.tool_names)
    return prepared
