"""`replay`: one stored run, run again with an edit."""

from typing import Any, NamedTuple

from ..runs.run import Run
from ..store import Store
from ..store.store import StoreLike
from ..wire.changes import Change
from ..wire.errors import RunbackError
from ..wire.jsontext import Json
from .engine.prepared import Options, Setup
from .engine.trial import Replay, Trial
from .experiments.batch import trial_cost
from .sending.connections import Connections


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
    **options: Any,
) -> Replay:
    """Reruns a stored run and stores the result as a run of its own. No real tool runs unless `live` names it.

    `options` are the command's flags as keywords: `describe={"tool": "…"}`, `from_step=3`, `expect_text="…"`.
    """
    setup = _prepare(run, store, Connections(client, base_url, key_env=key_env), options)
    if setup.options.bounds.max_cost and setup.limits.cost_usd is None:
        raise RunbackError(f"{setup.script.model} has no known price, so --max-cost cannot be kept. Use --max-steps.")
    setup.connect()
    return Trial(setup).play()


def dry_run(
    run: str | Run,
    *,
    store: StoreLike = None,
    client: Any = None,
    base_url: str | None = None,
    key_env: str | None = None,
    **options: Any,
) -> DryRun:
    """The first request that `replay` would send, and each adaptation made. It needs no key and sends nothing."""
    script = (setup := _prepare(run, store, Connections(client, base_url, key_env=key_env), options)).script
    return DryRun(script.request(script.start), list(script.changes), trial_cost(setup))


def _prepare(run: str | Run, store: StoreLike, connections: Connections, options: Json) -> Setup:
    chosen, opened = Options.of(options), Store(store)
    setup = Setup(opened.load(run), chosen, opened, connections)
    setup.check_names(setup.script.tool_names)
    return setup
