"""What must be equal for a comparison to go on from stored trials."""

import hashlib
import sys
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from ...wire.changes import Changes
from ..engine.prepared import PreparedReplay
from .fingerprints import Opaque, fingerprint


def surroundings(control: PreparedReplay, edited: PreparedReplay) -> str:
    """What all trials depend on besides their requests and checks. Raises `Opaque`, naming code that has no fingerprint."""
    if edited.runs_a_program:  # its source, or anything that it reads, may have changed
        raise Opaque("the program")
    sources, tools = edited.spec.sources, edited.results.live.toolbox.tools
    code: list[tuple[str, Any]] = [("a --check function", function) for function in edited.spec.checks.functions]
    code += [(f"the fixture of {name}", fixture) for name, fixture in sources.fixtures.items()]
    code += [(f"the live tool {name}", tools[name].function) for name in sorted(tools)]
    described = []
    for name, value in code:
        try:
            described.append((name, fingerprint(value)))
        except Opaque:
            raise Opaque(name) from None
    lending = sorted({run_id for run_ids in edited.borrowed.lenders.values() for run_id in run_ids})
    places = [prepared.connections.places() for prepared in (control, edited)]
    live = [tools[name].spec for name in sorted(tools)]
    return digest((version("runback"), sys.version_info[:2], described, live, lending, places))


def key(control: PreparedReplay, edited: PreparedReplay, trials: int, shared: str) -> str:
    """Equal for equal experiments. The number of trials is part of it: adding trials until a verdict shows is cheating."""
    run, spec = edited.run, edited.spec
    # The first request shows what the edits come to. Their text and tools are here too, for the later ones.
    arms = [
        (prepared.spec.edits.to_json(), prepared.requests.request(prepared.requests.start), prepared.requests.headers)
        for prepared in (control, edited)
    ]
    tools = [definition.written(edited.requests.target, Changes()) for definition, _ in spec.edits.loaded_tools]
    recording = (run.run_id, len(run.steps), run.checks, run.marked_step)
    extent = (edited.requests.from_step, edited.until, edited.limits.steps, spec.sources.user, trials)
    checks = replace(spec.checks, check=(), writes=())  # functions count by their code, in `shared`
    judging = (edited.standard.expectations, sorted(edited.writes), checks)
    sources = (sorted(spec.sources.borrow), sorted(spec.sources.live))
    return digest((arms, tools, recording, extent, judging, sources, shared))


def digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
