from collections.abc import Iterable


class RunbackError(Exception):
    """Input that Runback cannot act on. The message names the cause and, where there is one, the next action."""


class NotFound(RunbackError):
    """No such run is stored."""


class BadRecord(ValueError):
    """Says what is wrong with one record. Whoever reads it adds where it is."""


def unknown(kind: str, name: str, known: Iterable[str]) -> RunbackError:
    import difflib

    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}." if names else "There are none."
    return RunbackError(f"There is no {kind} named {name!r}. {hint}")
