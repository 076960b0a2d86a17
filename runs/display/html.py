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
    def line(tag: str, cells: Iterable[object]) -> str:
        texts = (shortened(cell, _LONGEST_CELL, keep_lines=True) if isinstance(cell, str) else cell for cell in cells)
        return (
            "<tr>"
            + "".join(
                f'<{tag} style="{_CELL}{";white-space:nowrap" * (len(str(text)) < 20)}">{_text(text)}</{tag}>'
                for text in texts
            )
            + "</tr>"
        )

    return _block(
        f"<table><thead>{line('th', headers)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )
