"""Expected and forbidden calls that no call could match. They would fail every replay, or pass every one."""

import difflib
from collections.abc import Collection, Iterable, Sequence

from ..wire.errors import RunbackError, unknown
from ..wire.jsontext import Json, as_object
from ..wire.messages import ToolCall
from .matching import may_match
from .offered_tools import offered_tools
from .records import CallPattern, Expectations
from .run import Run

# How alike two names must be for one to count as a slip of the other, where no definition lists the right ones.
_LIKE_A_TOOL = 0.9
_LIKE_A_PARAMETER = 0.8


def check_arguments(pattern: CallPattern, schemas: Sequence[Json], recorded: Iterable[ToolCall]) -> None:
    """`schemas` are those that the pattern's tool has had."""
    parameters = {name: about for schema in schemas for name, about in as_object(schema.get("properties")).items()}
    if parameters and not any(schema.get("additionalProperties") for schema in schemas):
        for name in pattern.arguments:
            if name not in parameters:
                raise unknown(f"parameter of {pattern.tool}", name, parameters)
    if any(may_match(pattern, call) for call in recorded):
        return
    for name, value in pattern.arguments.items():
        if type(value) is int and as_object(parameters.get(name)).get("type") == "string":
            raise RunbackError(f'The parameter {name} of {pattern.tool} is a string. Write {value} as "{value}".')


def check_against_run(checks: Expectations, run: Run) -> None:
    patterns = [*checks.expect_calls, *checks.forbid_calls]
    if not patterns:
        return
    offered = [tool.spec for tool in offered_tools(run)]
    calls = [made.call for made in (*run.tool_calls, *run.code_calls)]
    imported = run.imported_checks
    seen = [*calls, *(ToolCall("", one.tool, one.arguments) for one in imported.expect_calls + imported.forbid_calls)]
    names = {*(tool.name for tool in offered), *(call.name for call in seen), *run.writes}
    for pattern in patterns:
        # Many imports have no definitions, so the agent may have had tools that it never called.
        if pattern.tool not in names and (offered or _is_slip(pattern.tool, names, _LIKE_A_TOOL)):
            raise unknown("tool", pattern.tool, names)
        if schemas := [tool.schema for tool in offered if tool.name == pattern.tool]:
            check_arguments(pattern, schemas, calls)
            continue
        used = {name for call in seen if call.name == pattern.tool for name in as_object(call.arguments)}
        for name in pattern.arguments:
            if name not in used and _is_slip(name, used - pattern.arguments.keys(), _LIKE_A_PARAMETER):
                raise unknown(f"parameter of {pattern.tool}", name, used)


def _is_slip(name: str, known: Collection[str], likeness: float) -> bool:
    return bool(difflib.get_close_matches(name, list(known), n=1, cutoff=likeness))
