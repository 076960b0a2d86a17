"""The commands to run after a comparison of failed runs alone."""

import re
import shlex
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import typer

from ...replay.experiments.batch import Batch
from ...replay.experiments.regressions import regression_check
from ...replay.experiments.verdicts import Comparison
from ...replay.rerun.program import Program
from ...replay.spec import Spec
from ...wire.errors import RunbackError
from . import options
from .programs import ProgramKeywords

_WHERE_TRIALS_RUN = ("store", "base_url", "key_env", "control_model", "control_base_url", "control_key_env")
_LIMITS = ("max_cost", "max_steps", "concurrency", "no_prompt_cache")
_PASSWORD = re.compile(r"(://[^/:]*:).*(?=@)|([?&]password=)[^&]*")


class NextStep(NamedTuple):
    purpose: str
    command: str | None = None


def next_steps(
    context: typer.Context, result: Comparison, spec: Spec, endpoint: options.Endpoint, program: ProgramKeywords
) -> list[NextStep]:
    """Empty unless the edit may have helped."""
    if result.verdict in ("worse", "none") or not result.edited.passed:
        return []
    steps = [_check_the_rest(context, result, spec, endpoint, Program.of(**program))]
    if result.verdict == "better":
        export = ["export", "--as", "bundle", "--proved", result.id, "-o", f"cases/{result.id}.json"]
        command = _command([*export, *as_typed(context, ["store"])])
        steps.append(NextStep("To keep these runs as cases for `runback test`:", command))
    return steps


def _check_the_rest(
    context: typer.Context, result: Comparison, spec: Spec, endpoint: options.Endpoint, program: Program | None
) -> NextStep:
    model = spec.edits.model or context.params["control_model"]
    batch = Batch({"spec": replace(spec, edits=replace(spec.edits, model=model)), **endpoint}, program=program)
    try:
        check = regression_check(batch, list(batch.store.load_all(run.run_id for run in result.runs)))
    except RunbackError as error:
        return NextStep(f"The edit cannot be checked on passing runs. {error}")
    panels = ["Edit", "Results", "Program", *(["Check"] if check.keeps_checks else [])]
    typed = as_typed(context, [*_WHERE_TRIALS_RUN, *_LIMITS], panels)
    if program:
        typed += ["--", *program.command]
    return NextStep(f"To check it on {check.summary}:", _command(["compare", *check.flags, *typed]))


def as_typed(context: typer.Context, names: Collection[str], panels: Collection[str] = ()) -> list[str]:
    """These options as they were given, so that `@prompt.txt` stays a file's name. An address loses its password."""
    words = []
    for option in context.command.params:
        value = context.params.get(option.name or "")
        is_wanted = option.name in names or getattr(option, "rich_help_panel", None) in panels
        if not is_wanted or value is None or value == option.default:
            continue
        if option.name in _WHERE_TRIALS_RUN:
            value = _PASSWORD.sub(r"\1\2PASSWORD", value)
        for item in value if isinstance(value, list | tuple) else [value]:
            words += [option.opts[0]] if item is True else [option.opts[0], str(item)]
    return words


def _command(words: list[str]) -> str:
    return shlex.join(["runback", *words])
