"""`runback diff`."""

from ....runs.display.difference import diff
from ....runs.display.outline import Entry
from ....store import Store
from ....wire.jsontext import Json
from ..app import FullOption, JsonOption, RunArgument, command
from ..terminal import print_json
from ..transcripts import show_difference


@command("diff", "Why")
def diff_runs(left: RunArgument, right: RunArgument, full: FullOption = False, as_json: JsonOption = False) -> None:
    """Show two runs side by side, from their first difference.

    Examples:
        runback diff 1mbaq81mmk last
    """
    store = Store()
    first, second = store.load(left), store.load(right)
    found = diff(first, second)
    if as_json:
        sides = {"left": list(map(_entry, found.left)), "right": list(map(_entry, found.right))}
        return print_json({"step": found.step, "settings": [setting._asdict() for setting in found.settings], **sides})
    titles = (f"{first.run_id} ({first.status})", f"{second.run_id} ({second.status})")
    show_difference(found, titles, full=full)


def _entry(entry: Entry) -> Json:
    return {"step": entry.step, "kind": entry.kind, "text": entry.text}
