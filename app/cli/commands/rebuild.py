"""`runback rebuild`."""

from ....runs.display.wording import plural
from ....store import Store
from ..app import JsonOption, command
from ..terminal import print_json, progress, say


@command("rebuild", "Store")
def rebuild(as_json: JsonOption = False) -> None:
    """Recompute the figures of every run, with today's prices.

    The rows of every view are made again from the stored records.
    """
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
