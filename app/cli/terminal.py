"""The terminal. Transcripts are other people's text, so everything printed passes through `plain`."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ...runs.display.json_text import json_in_parts
from ...runs.display.wording import visible

_UNWRAPPED = 100_000


def console(*, errors: bool = False) -> Console:
    """Output to a pipe is not wrapped, so that it can be searched."""
    stream = sys.stderr if errors else sys.stdout
    width = None if stream.isatty() or "COLUMNS" in os.environ else _UNWRAPPED
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def plain(text: object, style: str = "") -> Text:
    return Text(visible(str(text)), style)


def say(*pieces: Text | str, errors: bool = False) -> None:
    line = Text.assemble(*(piece if isinstance(piece, Text) else plain(piece) for piece in pieces))
    console(errors=errors).print(line, soft_wrap=True)


def note(text: str) -> None:
    say(plain(text, "dim"), errors=True)


def complain(message: str) -> None:
    say(plain("Error: ", "bold red"), message, errors=True)


def heading(text: str) -> None:
    say("\n", plain(text, "bold"))


def bar(value: float, most: float, width: int) -> Text:
    return plain(("█" * round(value / (most or 1) * width)).ljust(width), "cyan")


def labelled(label: str, text: Text, style: str = "dim", width: int = 10) -> None:
    """A label in the margin, and text that wraps beside it."""
    out = console()
    room = max(out.width - width - 2, 20)
    fits = text.plain.isprintable() and text.cell_len <= room  # wrapping is slow, and most texts are one short line
    for number, line in enumerate([text] if fits else text.wrap(out, room)):
        line.rstrip()
        out.print(Text.assemble("  ", plain(("" if number else label).ljust(width), style), line), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, whole: Sequence[str] = ()) -> None:
    """A header that starts with `>` is right-aligned. Columns in `whole` are never narrowed."""
    cells = [[cell if isinstance(cell, Text) else plain(cell) for cell in row] for row in rows]
    columns = [
        Column(
            plain(header.lstrip(">")),
            justify="right" if header.startswith(">") else "left",
            overflow="fold",
            no_wrap=header.startswith(">") or header in whole,
        )
        for header in headers
    ]
    shown = Table(*columns, box=None, header_style="bold", pad_edge=False)
    for row in cells:
        shown.add_row(*row)
    console().print(shown)


@contextmanager
def progress(description: str, *, is_counted: bool = True) -> Iterator[Callable[..., None]]:
    """A bar on standard error, where that is a terminal. Yields `advance(total=None)`."""
    if not sys.stderr.isatty():
        yield lambda total=None: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    count = [MofNCompleteColumn()] if is_counted else []
    columns = (TextColumn(description), BarColumn(), *count, TimeElapsedColumn())
    with Progress(*columns, console=console(errors=True), transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda total=None: bar.update(task, advance=1, total=total)


@contextmanager
def ending_tidily() -> Iterator[None]:
    """SIGTERM ends the block as Ctrl-C does, so that it leaves no half-written file of transcripts."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def print_json(value: Any) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.writelines(json_in_parts(value))
    sys.stdout.buffer.write(b"\n")
    sys.stdout.buffer.flush()
