"""The form that some texts share, such as a date's or a code's."""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from ..privacy import outline_of

_FEWEST_FOR_A_FORM = 3  # different texts
_SEPARATORS = set(string.punctuation) - set("\"'\\[]^")


class Form(NamedTuple):
    pattern: str  # for JSON Schema
    outline: str  # such as `0000-00-00`, for where no real value may be shown

    def fits(self, value: object) -> bool:
        return isinstance(value, str) and re.fullmatch(self.pattern, value) is not None


def form_of(texts: Sequence[str], fewest: int = _FEWEST_FOR_A_FORM) -> Form | None:
    """Cuts the texts at the punctuation that all have, and says what the parts in each place have in common."""
    texts = list(dict.fromkeys(texts))
    if len(texts) < fewest or any('"' in text or "\n" in text for text in texts):
        return None
    shared = "".join(
        sorted(mark for mark in _SEPARATORS if len({text.count(mark) for text in texts}) == 1 and mark in texts[0])
    )
    cut = [re.split(f"([{re.escape(shared)}] ?)", text) if shared else [text] for text in texts]
    if any(parts[1::2] != cut[0][1::2] for parts in cut):
        shared, cut = "", [[text] for text in texts]

    pattern = outline = ""
    for place, parts in enumerate(zip(*cut, strict=True)):
        piece = _literally(parts[0]) if place % 2 else _form_of_part(parts, shared)
        pattern, outline = pattern + piece.pattern, outline + piece.outline
    form = Form(f"^{pattern}$", outline)
    return form if outline != "…" and all(map(form.fits, texts)) else None


def _literally(separator: str) -> Form:
    return Form(re.sub(r"[.*+?(){}|$]", r"[\g<0>]", separator), separator)


def _form_of_part(parts: Sequence[str], separators: str) -> Form:
    if not any(parts):
        return Form("", "")
    # A hyphen stands last in a class, and a server that enforces the pattern must not let a quote through.
    excluded = '"' + separators.replace("-", "") + ("-" if "-" in separators else "")
    lengths = set(map(len, parts))
    for letters, sample in (("0-9", "0"), ("A-Z", "A"), ("A-Z0-9", "X")):
        if all(re.fullmatch(f"[{letters}]+", part) for part in parts):
            count = f"{{{len(parts[0])}}}" if len(lengths) == 1 else "+"
            outlines = set(map(outline_of, parts))
            return Form(f"[{letters}]{count}", outlines.pop() if len(outlines) == 1 else sample * max(lengths))
    if all(re.match("[A-ZÀ-Þ]", part) for part in parts):
        return Form(f"[A-ZÀ-Þ0-9][^{excluded}]*", "Aaaa")
    if all(part and part == part.lower() for part in parts):
        return Form(f"[^A-Z{excluded}]+", "aaaa")
    return Form(f"[^{excluded}]*", "…")
