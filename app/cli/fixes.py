"""A fix's report in the terminal."""

import textwrap
from collections.abc import Callable, Sequence

from ...replay import Divergence
from ...replay.experiments.unknowns import Unknown
from ...replay.fixing.changes import diff_lines
from ...replay.fixing.result import CANDIDATE_HEADERS, PROOF_HEADERS, Fix
from .terminal import note, plain, say, table

_VERDICT_STYLES = {"fixed": "bold green", "harmful": "bold red", "unproven": "bold yellow"}
_DIFF_STYLES = {"@": "cyan", "-": "red", "+": "green"}
_CANDIDATES_SHOWN = 8


def advising_once() -> Callable[[Divergence], None]:
    """Gives each piece of advice once. It quotes no call, since the run may be a held-out one."""
    given: set[str] = set()

    def advise(found: Divergence) -> None:
        if found.remedy not in given:
            given.add(found.remedy)
            happened = Unknown(found.cause, found.diverged).what_happened
            note(f"Some trials have an unknown outcome: {happened}. {found.remedy}")

    return advise


def show_fix(result: Fix, commands: Sequence[str] = ()) -> None:
    say(plain(result.verdict, _VERDICT_STYLES[result.verdict]), f": {result.headline()}\n")
    for line in diff_lines(result.changes):
        say(plain(line, _DIFF_STYLES[line[0]]))
    if rows := result.proof_rows():
        say()
        table([header and f">{header}" for header in PROOF_HEADERS], rows)
    if result.verdict != "fixed" and (rows := result.candidate_rows(_CANDIDATES_SHOWN)):
        say("\nTrials that passed in the search:")
        table(CANDIDATE_HEADERS, rows)
    say("\n".join(["", *result.remarks()]))
    if commands:
        say("\nTo keep it fixed:")
        say(textwrap.indent("\n".join(commands), "  "))
