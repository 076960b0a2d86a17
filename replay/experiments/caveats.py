"""What a reader of a comparison must know about how it was run."""

from collections.abc import Iterator

from ...runs.display.wording import plural
from ..sending.request_plan import prompt_warning
from ..spec import Spec
from .sides import Case, Programs

ONLY_FAILED = "These runs all failed, so they can only improve. This does not show what the edit does to passing runs."
_SAME_ARMS = "Both sides are the same, since no edit was given, so this shows only how much reruns vary."
SAME_PROGRAM = f"{_SAME_ARMS} To test a change to the code, run the old code with --control-command."


def how_the_arms_differ(cases: list[Case], programs: Programs | None) -> Iterator[str]:
    control, edited = cases[0]
    if programs and _differ(programs):
        yield edited.mask.text(f"The control ran `{programs[0]}`, and the edited side `{programs[1]}`.")
    elif programs:
        yield edited.mask.text(f"Each trial ran `{programs[1]}`.")
    if control.connections is not edited.connections:
        yield "The two sides go to different servers, so any difference between those counts as the edit's."
    elif not _differ(programs) and all(case.control.spec.edits == case.edited.spec.edits for case in cases):
        yield SAME_PROGRAM if programs else _SAME_ARMS


def _differ(programs: Programs | None) -> bool:
    return programs is not None and programs[0] != programs[1]


def caveats_on(cases: list[Case], spec: Spec, programs: Programs | None) -> Iterator[str]:
    if _differ(programs) and (late := sum(case.edited.requests.start > 0 for case in cases)):
        yield (
            f"In {plural(late, 'run')} the first steps come from the recording, so what the change does to those "
            "is not tested. --from-step 1 tests it."
        )
    failed = [case for case in cases if case.run.status == "failed"]
    if not spec.checks and (implied := sum(bool(case.edited.spec.checks) for case in cases)):
        yield f"For {plural(implied, 'run')}, a pass means making the original's calls again. Answers are not checked."
    if passing := [case.run.run_id for case in failed if case.edited.standard.original_passes]:
        yield f"The original already passes its check in {plural(len(passing), 'failed run')}, such as {passing[0]}."
    guesses = {"--fixture": spec.sources.fixtures, "--borrow": spec.sources.borrow, "--user": spec.sources.user}
    if guessed := [flag for flag, used in guesses.items() if used]:
        yield f"Trials may rest on guesses: {' and '.join(guessed)} supplied what the recording lacks."
    if spec.checks.judge:
        yield "Outcomes are a model's opinion, from --judge."
    if warning := prompt_warning([case.edited.requests for case in cases]):
        yield warning
    yield from adaptations(cases)
    if len(failed) == len(cases) and (spec.edits or _differ(programs)):
        yield ONLY_FAILED


def adaptations(cases: list[Case]) -> list[str]:
    """Each changed parameter or header, and one change of each other kind. The control's count too."""
    control: dict[str, str] = {}
    edited: dict[str, str] = {}
    for case in cases:
        for details, prepared in zip((control, edited), case, strict=True):
            for change in prepared.requests.changes:
                is_a_setting = change.kind.endswith(("_parameter", "_header"))
                details.setdefault(change.detail if is_a_setting else change.kind, change.detail)
    said = [f"Changed: {detail}." for detail in edited.values()]
    return said + [f"Changed in the control: {detail}." for key, detail in control.items() if key not in edited]
