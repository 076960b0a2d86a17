"""`runback why`."""

from typing import Annotated

import typer
from rich.text import Text

from .... import analysis
from ....analysis.findings.contrast import Group
from ....analysis.findings.differences import Difference
from ....analysis.findings.observing import NOTHING
from ....runs.display.wording import count, percent, plural, shortened
from ....store import Selection
from .. import common_options
from ..app import JsonOption, SearchHalfOption, command, group
from ..common_options import Many
from ..terminal import labelled, note, plain, print_json, progress, say, table

_DIFFERENCES_SHOWN, _GROUPS_SHOWN = 8, 12


@command("why", "Why")
def why(
    selection: Selection = group(common_options.selection),
    writes: Annotated[
        Many, typer.Option(metavar="TOOL", help="A tool that changes something, besides those declared so.")
    ] = None,
    search_half: SearchHalfOption = False,
    json: JsonOption = False,
) -> None:
    """Show what went wrong in a run, or what failed runs have in common.

    With one RUN, it lists what can be seen in that run. Otherwise it compares the selected failed runs with the other
    runs of the same name. No model is called.

    Examples:
        runback why last
        runback why --failed --name support
    """
    if selection.runs and len(selection.runs) == 1 and not search_half:
        found = analysis.why(selection.runs[0], writes=writes or ())
        return print_json(found.to_json()) if json else _show_findings(found)
    with progress("Reading runs") as advance:
        result = analysis.contrast(selection, writes=writes or (), search_half=search_half, on_run=advance)
    return print_json(result.to_json()) if json else show_contrast(result, "show" if search_half else "why")


def show_contrast(result: analysis.Contrast, next_command: str) -> None:
    if not result.failed:
        say("No failed run is selected, so there is nothing to explain.")
        note("Most failures raise no error. To find those, see: runback scan --help")
        return
    say(result.headline())
    if shown := result.differences[:_DIFFERENCES_SHOWN]:
        has_several_names = len(result.names) > 1
        rows = [
            [percent(one.failed_share), percent(one.other_share), _feature(one, with_name=has_several_names)]
            for one in shown
        ]
        say()
        table([">failed", ">others", "what sets the failed runs apart"], rows)
    groups = result.groups[:_GROUPS_SHOWN]
    say()
    rows = [[count(one.runs), percent(one.share), percent(one.other_share), _with_example(one)] for one in groups]
    table([">runs", ">failed", ">others", "what went wrong, and an example"], rows)
    left_out = len(result.differences) - len(shown) + len(result.groups) - len(groups)
    more = f"--json has {plural(left_out, 'weaker row')}. " if left_out else ""
    note(
        f"{more}These are observations, not causes, and a run can be in several rows. Read one with: runback {next_command} RUN"
    )


def _feature(difference: Difference, *, with_name: bool) -> Text:
    feature = plain(difference.feature, "yellow")
    return feature + plain(f"  in {difference.name or 'runs with no name'}", "dim") if with_name else feature


def _with_example(group: Group) -> Text:
    example = plain(f"\n{group.example}  ", "dim") + plain(shortened(group.evidence, 110))
    if group.is_ordinary:
        return plain(f"{group.title} (about as common in runs that did not fail)", "dim")
    return plain(group.title, "yellow") + example


def _show_findings(found: analysis.Why) -> None:
    if not found.findings:
        say(f"Run {found.run_id}: {NOTHING}. To read it: runback show {found.run_id}")
    for finding in found.findings:
        say(plain(f"Step {finding.step}  " if finding.step else "", "bold"), plain(finding.kind, "yellow"))
        lines = {"evidence": finding.evidence, "others": found.base_rate(finding), "suggests": finding.suggests}
        for label, text in lines.items():
            if text:
                labelled(label, plain(text))
        if finding.command:
            say(plain("  test it   ", "dim"), finding.command)
