"""`replay`: one stored run, run again with an edit."""

from typing import Any, NamedTuple, Unpack

from ..runs.run import Run
from ..store import Store
from ..store.store import StoreLike
from ..wire.changes import Change
from ..wire.errors import RunbackError
from ..wire.jsontext import Json
from .engine.prepared import PreparedReplay
from .engine.trial import Replay
from .rerun.program import Command, Program
from .sending.connections import Connections
from .sending.pacing import Throttle
from .spec import Spec, SpecKeywords
from .trials import play_trial, prepare_trials


class DryRun(NamedTuple):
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
    **keywords: Unpack[SpecKeywords],
) -> Replay:
    """Reruns a stored run and stores the result as a run of its own. No real tool runs unless `live` names it.

    `keywords` are the command's flags: `describe={"tool": "…"}`, `from_step=3`, `expect_text="…"`.

    With a `command`, your own program makes the requests. Runback answers its model calls and its functions under
    `@tracer.tool`, and cannot stop its other code. `proxy` is for a program that is not in Python, and `timeout` is
    how many seconds it may go without a model call.
    """
    program = Program.of(command, proxy, timeout)
    throttle = Throttle(1) if program else None  # its live calls have no SDK to retry them
    prepared = _prepare(
        run, store, Connections(client, base_url, throttle, key_env=key_env), Spec.of(keywords), program
    )
    if prepared.spec.extent.max_cost and prepared.limits.cost_usd is None:
        raise RunbackError(
            f"{prepared.requests.model} has no known price, so --max-cost cannot be enforced. Use --max-steps."
        )
    prepared.connect()
    return play_trial(prepared)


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
    prepared = _prepare(run, store, Connections(client, base_url, key_env=key_env), Spec.of(keywords))
    requests = prepared.requests
    return DryRun(requests.request(requests.start), list(requests.changes), prepared.estimated_cost_usd)


def _prepare(
    run: str | Run, store: StoreLike, connections: Connections, spec: Spec, program: Program | None = None
) -> PreparedReplay:
    opened = Store(store)
    prepared = prepare_trials(program, opened.load(run), spec, opened, connections)
    prepared.check_names(prepared.requests.tool_names)
    return prepared
