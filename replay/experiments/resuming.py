"""What must be equal for a comparison to go on from stored trials."""

import hashlib
import sys
from importlib.metadata import version
from typing import Any

from ...store import Store
from ...wire.changes import Changes
from ..engine.prepared import Setup
from .fingerprints import Opaque, fingerprint

_LENDING_RUNS = """SELECT DISTINCT run_id FROM tool_calls c JOIN runs USING (run_id)
                   WHERE list_contains(?, c.name) AND origin <> 'replay' AND has_transcript ORDER BY run_id"""


def surroundings(control: Setup, edited: Setup, store: Store) -> str:
    """What all trials depend on besides their requests and checks. Raises `Opaque`, naming code that has no fingerprint."""
    sources, answers = edited.options.sources, edited.answers
    code: list[tuple[str, Any]] = [("a --check function", function) for function in edited.functions]
    code += [(f"the fixture of {name}", fixture) for name, fixture in sources.fixture.items()]
    code += [(f"the live tool {name}", answers.tools[name].function) for name in sorted(answers.live)]
    described = []
    for name, value in code:
        try:
            described.append((name, fingerprint(value)))
        except Opaque:
            raise Opaque(name) from None
    lending = store.portable_query(_LENDING_RUNS, [list(sources.borrow)]) if sources.borrow else []
    places = [setup.connections.places() for setup in (control, edited)]
    live = [answers.tools[name].spec for name in sorted(answers.live)]
    return _digest((version("runback"), sys.version_info[:2], described, live, lending, places))


def key(control: Setup, edited: Setup, trials: int, shared: str) -> str:
    """Equal for equal experiments. The number of trials is part of it: adding trials until a verdict shows is cheating."""
    run, options, checks = edited.run, edited.options, edited.options.checks
    # The first request shows what the edits come to. Their text and tools are here too, for the later ones.
    arms = [
        (setup.options.edits.summary(), setup.script.request(setup.script.start), setup.script.headers)
        for setup in (control, edited)
    ]
    tools = [definition.written(edited.script.target, Changes()) for definition, _ in options.edits.loaded_tools]
    recording = (run.run_id, len(run.steps), run.checks, run.marked_step)
    extent = (edited.script.from_step, edited.until, edited.limits.steps, options.bounds.user, trials)
    judging = (edited.expectations, sorted(edited.writes), checks.expect_same_writes, checks.judge)
    sources = (sorted(options.sources.borrow), sorted(options.sources.live))
    return _digest((arms, tools, recording, extent, judging, sources, shared))


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
