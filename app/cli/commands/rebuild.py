"""`runback rebuild`."""

from ....runs.display.wording import plural
from ....store import Store
from ..app import JsonOption, command
from ..terminal import print_json, progress, say


@command("rebuild", "Keep")
def rebuild(as_json: JsonOption = False) -> None:
    """Derive every row of the views again from the records, with today's prices and rules."""
    shown = 0
    with progress("Rebuilding runs") as advance:

        def show(done: int, total: int) -> None:
            nonlocal shown
            for _ in range(shown, done):
                advance(total)
            shown = done

        count = Store().rebuild(show)
    if as_json:
        print_json({"runs": count})
    else:
        say(f"Rebuilt {plural(count, 'run')}.")
