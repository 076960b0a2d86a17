"""Asking before anything is erased."""

import sys

from ...wire.errors import RunbackError


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RunbackError("Not confirmed, so nothing was changed. Pass --yes to go on without being asked.")
