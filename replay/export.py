"""A run as a request to any API, as a script that sends it, as the HTTP exchanges that it was, or as a bundle."""

from collections.abc import Iterator
from typing import Unpack

from ..runs.records import Expectations
from ..runs.run import Run
from ..store import Selection, Store
from ..store.exporters import bundle
from ..store.proof import Proof
from ..store.store import Selector, StoreLike
from ..tracer.sdks import sdk_for
from ..wire.dialects import dialect_named
from ..wire.errors import RunbackError
from ..wire.jsontext import Json
from .engine.starts import first_step
from .experiments.proofs import proofs_of
from .sending.request_plan import RequestPlan
from .single import DryRun
from .spec import EditKeywords, Edits


def as_wire(run: str | Run, *, store: StoreLike = None) -> list[Json]:
    """One `{request, status, response}` for each HTTP attempt. A stream's response is its text."""
    return list(exchanges_of(Store(store).load(run)))


def exchanges_of(run: Run) -> Iterator[Json]:
    run.require_transcript()
    return (
        {
            "run_id": run.run_id,
            "api": step.api,
            "step": step.number,
            **({"model": step.sent.model} if step.sent and step.sent.model else {}),  # which the path named
            "request": attempt.request,
            "status": attempt.status,
            "response": attempt.response,
        }
        for step in run.steps
        for attempt in step.attempts
    )


def as_bundle(selection: Selector = None, *, proved: str | None = None, store: StoreLike = None) -> bytes:
    """The bytes of a bundle file that holds the selected runs, as cases for `test`.

    `proved` is the id of a comparison or a fix, whose pass rates the cases then carry. With no selection, the runs are
    then those that it tried.
    """
    opened = Store(store)
    return b"".join(bundle.export(opened, *choose_runs(opened, Selection.of(selection), proved)))


def choose_runs(store: Store, selection: Selection, proved: str | None) -> tuple[list[str], dict[str, Proof]]:
    """The runs to export, and the proofs of those that have one."""
    proofs = {} if proved is None else proofs_of(store, proved)
    run_ids = store.select(proofs if proofs and selection.is_everything else selection)
    if not run_ids:
        raise RunbackError("No run matches, so there is nothing to export.")
    if proofs and proofs.keys().isdisjoint(run_ids):
        raise RunbackError(f"Comparison {proved} tried none of these runs. Select none to export those that it did.")
    return run_ids, {run_id: proofs[run_id] for run_id in run_ids if run_id in proofs}


def as_request(
    run: str | Run,
    api: str | None = None,
    *,
    from_step: int | str | None = None,
    store: StoreLike = None,
    **edits: Unpack[EditKeywords],
) -> DryRun:
    """The run's last request, or that of `from_step`, for any API."""
    plan = plan_of(Store(store).load(run), api, from_step, Edits.of(edits), sends=False)
    return DryRun(plan.request(plan.start), list(plan.changes), None)


def as_script(
    run: str | Run, *, from_step: int | str | None = None, store: StoreLike = None, **edits: Unpack[EditKeywords]
) -> tuple[str, DryRun]:
    """A Python script that sends the run's last request, or that of `from_step`, with the provider's SDK alone.

    The transcript is in it only as literals.
    """
    return script_of(Store(store).load(run), from_step, Edits.of(edits))


def script_of(run: Run, from_step: int | str | None, edits: Edits) -> tuple[str, DryRun]:
    plan = plan_of(run, None, from_step, edits, sends=True)
    request = plan.target.unstreamed(plan.request(plan.start))
    purpose = f"Sends step {plan.from_step} of run {run.run_id} again."
    source = sdk_for(plan.target).script(plan.target, request, plan.headers, purpose)
    return source, DryRun(request, list(plan.changes), None)


def plan_of(run: Run, api: str | None, from_step: int | str | None, edits: Edits, *, sends: bool) -> RequestPlan:
    run.require_transcript()
    if not run.steps:
        raise RunbackError(f"Run {run.run_id} made no model call.")
    last = run.steps[-1].number + 1 if run.trailing else "last"
    start = first_step(run, last if from_step is None else from_step, Expectations(), (), focused=False)
    plan = RequestPlan(run, start, edits, sends=sends, target=dialect_named(api) if api else None)
    if api and plan.target.api != api:
        raise RunbackError(f"--as {api} and --model {edits.model} name different APIs.")
    if plan.target.provider != plan.source.provider and plan.model and not edits.model:
        plan.changes.add("incomplete", f"the model is still {plan.model}. Name one of {api} with --model.")
    return plan
