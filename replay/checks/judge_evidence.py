"""Finding a judge's quote in the run."""

import re
import unicodedata
from collections.abc import Sequence

from .judge_transcript import Passage

_FEWEST_BYTES = 8  # of letters and digits. Bytes, since a Chinese character says more than a Latin one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts with no spaces between words
_TOKEN = re.compile(rf"\d+(?:[.,]\d+)*|[^\W\d_{_UNSPACED}]+|\S")
_ESCAPE = re.compile(r"(?<![<\\])\\+(?:u([0-9a-fA-F]{4})|[nrt])")
# Quotation marks, Markdown and the transcript's own escapes do not count, and all dashes are one.
_SPELLING = str.maketrans(dict.fromkeys("\"'`“”„‘’«»「」*|\\", " ") | dict.fromkeys("‐‑‒–—−", "-"))
# Where a quote leaves something out, or runs on into the heading of another line.
_GAP = re.compile(
    r"\[?(?:\.{3,}|…)\]?|(?:\[step \d+\]|^)\s*(?:(?:system|user|plan|call|(?:failed )?result|answer|server|error)"
    r"(?:, continued)?:)?",
    re.IGNORECASE | re.MULTILINE,
)


class Evidence:
    """A run's text, to look quotes up in. Words and numbers match whole, so that 99 is not found in 999."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._texts = [_plain(passage.text) for passage in passages]

    def holds(self, text: str) -> bool:
        """Whether one passage has all of the text in one piece."""
        wanted = _plain(text)
        return any(wanted in held for held in self._texts)

    def steps_with(self, quote: str) -> list[int]:
        """The steps in which the quote ends."""
        *earlier, last = _fragments(quote) or [""]
        index, offset = 0, 0
        for fragment in earlier:
            while index < len(self._texts) and fragment not in self._texts[index][offset:]:
                index, offset = index + 1, 0
            if index == len(self._texts):
                return []
            offset = self._texts[index].index(fragment, offset) + len(fragment) - 1
        remaining = [self._texts[index][offset:], *self._texts[index + 1 :]] if self._texts else []
        return [passage.step for passage, text in zip(self._passages[index:], remaining, strict=True) if last in text]

    def is_trivial(self, quote: str) -> bool:
        """Whether it is so short that it could be found anywhere. A whole answer or call never is."""
        whole = {
            text
            for passage, text in zip(self._passages, self._texts, strict=True)
            if passage.kind in ("answer", "call")
        }
        for fragment in _fragments(quote):
            words = [token for token in fragment.split() if token.isalnum() or token[0].isdigit()]
            if len(words) > 1 and len("".join(words).encode()) >= _FEWEST_BYTES:
                return False
            if words and any(_trimmed(text) == fragment for text in whole):
                return False
        return True


def _fragments(quote: str) -> list[str]:
    fragments = (_trimmed(_plain(piece)) for piece in _GAP.split(quote))
    return [fragment for fragment in fragments if fragment.strip()]


def _plain(text: str) -> str:
    """Its words, numbers and signs, each between spaces."""
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins the halves of an escaped emoji
    text = unicodedata.normalize("NFKC", text).casefold().translate(_SPELLING)
    return f" {' '.join(_TOKEN.findall(text))} "


def _trimmed(plain: str) -> str:
    """Without the punctuation that a writer puts inside the quotation marks."""
    return f" {plain.strip(' .,;:!?。')} "
