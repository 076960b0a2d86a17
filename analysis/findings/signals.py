"""What can be seen in a single run. Each signal is an observation with its evidence, not a cause."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...runs.display.outline import prompt_of
from ...runs.display.wording import plural, shortened
from ...runs.labels import ended_cleanly
from ...runs.offered_tools import tools_of
from ...runs.run import Run
from ...runs.steps import Call
from ...store.ingest.growth import measure, result_reads
from ...wire.jsontext import readable
from ...wire.messages import ToolSpec
from ..costs.context import JUMP_CAUSE_SHARE, JUMP_SHARE, JUMP_TOKENS, LARGE_JUMP_TOKENS

_LOOP_CALLS = 3  # one repeat is a retry
_SHORTEST_TELLING_VALUE = 3
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")  # which people write in other ways


@dataclass(frozen=True)
class Finding:
    """One thing that can be seen to have gone wrong in a run, such as a tool's error or a repeated call."""

    kind: str
    step: int | None
    evidence: str
    subject: str | None = None  # the tool or the kind of ending, by which findings are grouped
    suggests: str | None = None
    command: str | None = None  # a replay that would test the suggestion
    call: str | None = None  # as STEP.POSITION: the call that it is about, or whose result caused it


def replay_command(run: Run, step: int, *flags: str) -> str:
    return shlex.join(["runback", "replay", run.run_id, "--from-step", str(step), "--until", "turn", *flags])


def ending(run: Run) -> Iterator[Finding]:
    """A label or a failed check is somebody's verdict, and says nothing of how the run went."""
    if not ended_cleanly(run):
        last = run.branch()[-1].number if run.steps else None
        yield Finding(
            "ending",
            last,
            f"the run ended as {run.failure}" + (f": {shortened(run.detail)}" if run.detail else ""),
            run.failure,
        )


def tool_errors(run: Run) -> Iterator[Finding]:
    alike: dict[tuple[str, str], list[Call]] = defaultdict(list)
    for made in run.tool_calls:
        if made.is_error:
            alike[made.call.name, made.result.text if made.result else "an exception"].append(made)
    for (name, said), (first, *more) in alike.items():
        again = f" (and {plural(len(more), 'more time')})" if more else ""
        evidence = f"{shortened(str(first.call))} gave {shortened(said)}{again}"
        yield Finding("tool_error", first.step, evidence, name, call=first.place)


def loops(run: Run) -> Iterator[Finding]:
    equal: dict[tuple[str, str], list[Call]] = defaultdict(list)
    for made in (made for step in run.branch() for made in step.calls):
        equal[made.call.key].append(made)
    for calls in equal.values():
        steps = list(dict.fromkeys(made.step for made in calls))
        if (
            len(steps) >= _LOOP_CALLS and len({made.result.text for made in calls if made.result}) == 1
        ):  # polling sees change
            evidence = (
                f"{shortened(str(calls[0].call))} repeats step {steps[0]}: {len(calls)} times in all, with one result"
            )
            repeat = next(made for made in calls if made.step == steps[1])
            yield Finding("loop", repeat.step, evidence, repeat.name, call=repeat.place)


def token_jumps(run: Run) -> Iterator[Finding]:
    grown = measure(run)
    reads = result_reads(run, grown)
    for step, growth in grown.items():
        added, read = growth.added or 0, growth.read or 0
        if step.follows and added >= max(JUMP_TOKENS, min(JUMP_SHARE * (read - added), LARGE_JUMP_TOKENS)):
            sizes: dict[str, list[int]] = defaultdict(list)
            for made in step.follows.calls:
                sizes[made.call.name].append(reads.get((made.step, made.position), {}).get("result_tokens", 0))
            causes = {name: sum(each) for name, each in sizes.items() if sum(each) >= JUMP_CAUSE_SHARE * added}
            evidence = f"the context grew from {read - added:,} to {read:,} tokens{' (estimated)' * (step.usage.context is None)}"
            largest = None
            if tool := max(causes, key=causes.__getitem__, default=None):
                of_tool = [made for made in step.follows.calls if made.name == tool]
                largest = of_tool[sizes[tool].index(max(sizes[tool]))].place
                results = "the result" if len(sizes[tool]) == 1 else f"{len(sizes[tool])} results"
                evidence += f"; about {causes[tool]:,} are {results} of {tool} at step {step.follows.number}"
            yield Finding("token_jump", step.number, evidence, tool, call=largest)


def bad_arguments(run: Run) -> Iterator[Finding]:
    """Only beside an error: models rightly make up dates, sums and codes all the time."""
    if not any(made.is_error for made in run.tool_calls):
        return
    seen: list[str] = []
    reported: set[str] = set()
    for step in run.branch():
        seen += (entry.text.casefold() for entry in prompt_of(step))
        for made in (made for made in step.calls if made.is_error):
            found = _argument_fault(run, made, tools_of(step), seen)
            if found and found.evidence not in reported:
                reported.add(found.evidence)
                yield found
        seen += (made.result.text.casefold() for made in step.calls if made.result)


def _argument_fault(run: Run, made: Call, tools: Mapping[str, ToolSpec], seen: list[str]) -> Finding | None:
    name, tool = made.call.name, tools.get(made.call.name)
    if tools and tool is None:
        return None
    known = [*seen, readable([tool.description, tool.schema]).casefold() if tool else ""]
    if tool and (fault := _schema_fault(tool, made.call.arguments)):
        kind, (parameter, evidence) = "schema_violation", fault
    elif unseen := next((leaf for leaf in _leaves(made.call.arguments) if not _appears(leaf[1], known)), None):
        kind, parameter, evidence = (
            "unseen_argument",
            unseen[0],
            f"{unseen[0]}={shortened(unseen[1])} appears nowhere earlier",
        )
    else:
        return None
    described = f"{name}.{parameter}" if tool and parameter in tool.schema.get("properties", {}) else name
    command = replay_command(run, made.step, "--describe", f"{described}=WHAT IT MUST BE")
    return Finding(
        kind,
        made.step,
        f"in the failed call to {name}, {evidence}",
        name,
        "the description may not say what it takes",
        command,
        made.place,
    )


def _appears(value: str, texts: list[str]) -> bool:
    spellings = {value.casefold(), readable([value])[2:-2].casefold()}
    return any(spelling in text for text in texts for spelling in spellings)


def _leaves(value: Any, parameter: str = "") -> Iterator[tuple[str, str]]:
    """Texts that read like a code or a name. Free text, dates and numbers are the model's to make up."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, parameter or key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, parameter)
    elif parameter and isinstance(value, str) and _is_telling(value):
        yield parameter, value


def _is_telling(value: str) -> bool:
    return len(value) >= _SHORTEST_TELLING_VALUE and value.count(" ") < 3 and not _DATE.fullmatch(value)


def _schema_fault(tool: ToolSpec, arguments: Any) -> tuple[str, str] | None:
    import jsonschema
    import referencing

    try:
        validator = jsonschema.Draft202012Validator(tool.schema, registry=referencing.Registry())
        error = next(validator.iter_errors(arguments), None)
    except Exception:  # a schema that cannot be checked is evidence of nothing
        return None
    if error is None:
        return None
    path = [str(key) for key in error.absolute_path]
    return path[0] if path else "", f"{'.'.join(path) or 'the arguments'} broke the schema: {shortened(error.message)}"
