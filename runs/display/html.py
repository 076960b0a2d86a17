"""HTML for notebooks. Everything given is text, and is escaped; the classes keep MathJax from reading `$` in it."""

from collections.abc import Iterable, Sequence
from html import escape

from .wording import shortened

_CELL = "text-align:left;vertical-align:top;white-space:pre-wrap;overflow-wrap:anywhere;padding:2px 10px"
_LONGEST_CELL = 2000


def _text(value: object) -> str:
    return escape("" if value is None else str(value)).encode("utf-8", "replace").decode()


def _block(inner: str) -> str:
    return f'<div class="tex2jax_ignore mathjax_ignore">{inner}</div>'


def paragraphs(lines: Iterable[object], title: str | None = None) -> str:
    heading = f"<p><b>{_text(title)}</b></p>" if title else ""
    return _block(
        heading + "".join(f'<p style="margin:0.3em 0;white-space:pre-wrap">{_text(line)}</p>' for line in lines)
    )


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(_row("td", row) for row in rows)
    return _block(f"<table><thead>{_row('th', headers)}</thead><tbody>{body}</tbody></table>")


def _row(tag: str, values: Iterable[object]) -> str:
    return f"<tr>{''.join(_cell(tag, value) for value in values)}</tr>"


def _cell(tag: str, value: object) -> str:
    if isinstance(value, str):
        value = shortened(value, _LONGEST_CELL, keep_lines=True)
    style = f"{_CELL};white-space:nowrap" if len(str(value)) < 20 else _CELL
    return f'<{tag} style="{style}">{_text(value)}</{tag}>'
