"""`runback why`."""

from typing import Annotated

import typer
from rich.text import Text

from .... import analysis
from ....analysis.costs.spending import plain as as_json
from ....analysis.findings.diagnosis import NOTHING
from ....runs.display.wording import count, plural, shortened
from ....store import Selection
from ....wire.jsontext import Json
from .. import options
from ..app import JsonOption, command, group
from ..options import Many
from ..terminal import labelled, note, plain, print_json, progress, say, table

_CURVE_ROWS, _TABLE_ROWS, _GROUP_ROWS = 12, 8, 20


@command("why", "Explain")
def why(
    selection: Selection = group(options.selection),
    writes: Annotated[Many, typer.Option(metavar="TOOL", help="A tool that changes something.")] = None,
    json: JsonOption = False,
) -> None:
    """What can be seen to have gone wrong: in one run, or grouped over a selection's failures."""
    if selection.runs and len(selection.runs) == 1:
        found = analysis.why(selection.runs[0], writes=writes or ())
        return (
            print_json({"run_id": found.run_id, "findings": list(map(vars, found.findings))})
            if json
            else _show_findings(found)
        )
    with progress("Reading failed runs") as advance:
        groups = as_json(analysis.failures(selection, writes=writes or (), on_run=advance))
    if json:
        return print_json({"groups": groups})
    if not groups:
        return say(f"No failed run is selected: {NOTHING}.")
    rows = ([count(g["runs"]), f"{g['share']:.0%}", _with_example(g)] for g in groups[:_GROUP_ROWS])
    table([">runs", ">share", "finding, and an example"], rows)
    more = f"{plural(len(groups) - _GROUP_ROWS, 'smaller group')} in --json. " * (len(groups) > _GROUP_ROWS)
    note(
        f"{more}These are observations, not causes, and a run can be in several groups. Read one with: runback why RUN"
    )


def _with_example(group: Json) -> Text:
    finding = ": ".join(filter(None, (group["kind"], group["subject"])))
    return plain(finding, "yellow") + plain(f"\n{group['example']}  ", "dim") + plain(shortened(group["evidence"], 110))


def _show_findings(found: analysis.Why) -> None:
    if not found.findings:
        say(f"Run {found.run_id}: {NOTHING}.")
    for finding in found.findings:
        say(plain(f"Step {finding.step}  " if finding.step else "", "bold"), plain(finding.kind, "yellow"))
        for label, text in (("evidence", finding.evidence), ("suggests", finding.suggests)):
            if text:
                labelled(label, plain(text))
        if finding.command:
            say(plain("  test it   ", "dim"), finding.command)
