"""Masks people's data on spans: in the fields that hold it, and wherever those values turn up again in the run."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

from ...wire.jsontext import loads, readable
from .personal_fields import PEOPLE, Kind, kind_of

_MOST_KNOWN = 20_000  # first words; a run that never ends must not grow
_MOST_PER_WORD = 256
_SHORTEST_VALUE, _LONGEST_VALUE = 4, 200  # a user id of 7 says nothing about another 7

_WORD = re.compile(r"[^\W_]+")
_CAPITALISED = r"[A-ZÀ-Þ][a-zß-ÿ]+(?:[-'’][A-Za-z][a-z]+)?"
_FULL_NAME = re.compile(rf"{_CAPITALISED}(?: {_CAPITALISED}){{0,3}}")
_ID_THAT_SPELLS_A_NAME = re.compile(r"([a-z]{2,})[._](?!card|account)([a-z]{2,})[._]?\d*")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = rf"\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|{_MONTH} {_DAY},? \d{{4}}|{_DAY} (?:of )?{_MONTH},? \d{{4}}"
_THEN = r"(?:\W{1,4}(?i:is|was|on|of|as|to|be|should|from|ending|in)\b){0,3}\W{1,6}"
_RELATIVES = "wife|husband|spouse|partner|friend|mother|father|son|daughter|brother|sister|companion|colleague"
# What people and models write in prose before a value is ever in a field. The first group is the value.
_INTRODUCED: dict[Kind, re.Pattern[str]] = {
    "name": re.compile(
        rf"\b(?i:named?|i am|i['’]m|this is|mrs?|ms|dr|{_RELATIVES}|{'|'.join(sorted(PEOPLE))})s?{_THEN}"
        rf"({_CAPITALISED}(?: {_CAPITALISED}){{1,2}})"
    ),
    "birth date": re.compile(rf"\b(?i:dob|born|birth ?(?:day|date)?)\b[^\d\n]{{0,40}}?({_DATE})"),
    "id": re.compile(rf"\b(?i:(?:user|customer|member|account|payment)[ _]?(?:id|number)){_THEN}([\w-]*\d[\w-]*)"),
}
_NOT_NAMES = frozenset(
    "service services support information details name names id account profile request agent experience total".split()
)
# Names that are everyday words too. In lower case they are taken for the word.
_EVERYDAY = frozenset("will may mark bill can an do he so to in on van de day long young brown white green".split())
# A field in a result that is not JSON, such as Python's `repr`, YAML or `key=value` lines.
_LABELLED = re.compile(r"""(?<![\w-])([A-Za-z][\w-]{1,40}+)['"]?[:=] ?['"]?([^'"\n,;{}()\[\]=:]{2,100}+)(?![=:])""")

_EMAIL = re.compile(r"(?<![\w.%+-])[\w.%+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+")
_CARD = re.compile(r"(?<![\w.-])[2-6]\d{3}(?:[ -]?\d){9,15}(?![\w-])")
_PHONE = re.compile(r"(?<![\w.+-])(?:\+\d(?:[ ().-]{0,2}\d){8,14}|\(?\d{3}\)?[ .-]\d{3}[.-]\d{4})(?![\w-])")
# Beside a known name, a capitalised word is the rest of that person's name, or a relative's.
_BESIDE_NAME = re.compile(rf"(?<=[a-z,] ){_CAPITALISED} (?=\[name\])|(?<=\[name\]) {_CAPITALISED}")
_NAMES_IN_A_ROW = re.compile(r"\[name\](?: ?\[name\])+")


class People:
    """The personal values that one run has shown so far."""

    def __init__(self) -> None:
        # By first word, so that masking takes one pass however many are known. Each holds {value: kind}.
        self._known: dict[str, dict[str, Kind]] = {}

    def see_data(self, value: Any, tool: str = "") -> None:
        self._walk(value, tool, "", masks=False)

    def see_result(self, text: str, tool: str = "") -> None:
        if (data := _as_json(text)) is not None:
            self.see_data(data, tool)
            return
        for field, value in _LABELLED.findall(text):
            if kind := kind_of(field, tool):
                self._learn(value, kind)

    def see_prose(self, text: str) -> None:
        for kind, pattern in _INTRODUCED.items():
            for value in pattern.findall(text):
                if kind != "name":
                    self._learn(value, kind)
                elif _NOT_NAMES.isdisjoint(value.lower().split()):
                    self._remember(value, kind)  # only whole: a guess must not blank out common words

    def mask_data(self, value: Any, tool: str = "") -> Any:
        self.see_data(value, tool)
        return self._walk(value, tool, "", masks=True)

    def mask_result(self, text: str, tool: str = "") -> str:
        if (data := _as_json(text)) is not None:
            return readable(self.mask_data(data, tool))
        self.see_result(text, tool)
        return self.mask_text(text)

    def mask_text(self, text: str) -> str:
        if " " in text:
            self.see_prose(text)
        if "@" in text:
            text = _EMAIL.sub("[email]", text)
        text = self._mask_known(text)
        text = _PHONE.sub("[phone]", _CARD.sub(_mask_card, text))
        if "[name]" in text:
            text = _NAMES_IN_A_ROW.sub("[name]", _BESIDE_NAME.sub("", text))
        return text

    def _walk(self, value: Any, field: str, within: str, *, masks: bool, kind: Kind | None = None) -> Any:
        """Learns the personal values in `value` or, with `masks`, gives it back without them."""
        if isinstance(value, dict):
            walked = {}
            for key, item in value.items():
                its_kind = kind_of(key, field) or _kind_by_company(key, value, is_argument=not within)
                item = self._walk(item, key, field or "?", masks=masks, kind=its_kind)
                if masks:
                    walked[self._mask_key(key, walked)] = item
            return walked
        if isinstance(value, list):
            return [self._walk(item, field, within, masks=masks, kind=kind) for item in value]
        if value is None or isinstance(value, bool) or value == "":
            return value
        if kind == "name" and not isinstance(value, str):  # `passengers: 2` is a count
            kind = "id" if abs(value) >= 1000 else None
        if kind:
            self._learn(str(value), kind)
            return f"[{kind}]"
        if isinstance(value, str) and (inner := _as_json(value)) is not None:
            walked = self._walk(inner, field, within, masks=masks)
            return value if walked == inner or not masks else readable(walked)
        if masks and (masked := self.mask_text(str(value))) != str(value):
            return masked
        return value

    def _mask_key(self, key: str, taken: dict[str, Any]) -> str:
        masked = self.mask_text(key)
        return f"{masked} {len(taken) + 1}" if masked in taken else masked

    def _learn(self, value: str, kind: Kind) -> None:
        value = value.strip()
        if len(value) > _LONGEST_VALUE:
            return
        if len(value) >= _SHORTEST_VALUE and (kind != "id" or not value.isalpha()):
            self._remember(value, kind)
        if kind == "name" and not any(map(str.isdigit, value)):
            for word in _WORD.findall(value):
                if len(word) > 1:
                    self._remember(word, kind)
        elif kind == "birth date":
            for spelling in _spellings_of_date(value):
                self._remember(spelling, kind)
        elif kind == "phone":
            self._remember(re.sub(r"\D", "", value), kind)
        elif kind == "id" and (spelled := _ID_THAT_SPELLS_A_NAME.fullmatch(value)):
            self._remember(f"{spelled[1]} {spelled[2]}", "name")

    def _remember(self, value: str, kind: Kind) -> None:
        if not (first := _WORD.search(value)):
            return
        word, value = first[0].lower(), value[first.start() :].lower()
        others = self._known.get(word, {})
        if value in others:
            return
        # Replaced and not changed in place, since another thread of the run may be reading it.
        self._known[word] = dict([*others.items(), (value, kind)][-_MOST_PER_WORD:])
        if len(self._known) > _MOST_KNOWN:
            with suppress(KeyError, RuntimeError):
                del self._known[next(iter(self._known))]

    def _mask_known(self, text: str) -> str:
        kept: list[str] = []
        done = 0
        for word in _WORD.finditer(text) if self._known else ():
            start = word.start()
            if start < done or not (candidates := self._known.get(word[0].lower())):
                continue
            value = max((value for value in candidates if _stands_at(value, text, start)), key=len, default="")
            if value and not _is_other_word(text[start : start + len(value)]):
                kept += (text[done:start], f"[{candidates[value]}]")
                done = start + len(value)
        return "".join([*kept, text[done:]])


def _kind_by_company(field: str, holder: dict[str, Any], *, is_argument: bool) -> Kind | None:
    """A bare `name` is a person's beside a birth date or the like, and in a call wherever it is spelled like one."""
    if field.lower() != "name":
        return None
    if any(kind_of(other, "") in ("birth date", "email", "phone") for other in holder):
        return "name"
    value = holder[field]
    return "name" if is_argument and isinstance(value, str) and _FULL_NAME.fullmatch(value) else None


def _stands_at(value: str, text: str, start: int) -> bool:
    end = start + len(value)
    return text[start:end].lower() == value and not text[end : end + 1].isalnum()


def _is_other_word(found: str) -> bool:
    """`will` is not Will, and the airport MIA is not Mia."""
    return found in _EVERYDAY or (len(found) <= 3 and found.isupper())


def _spellings_of_date(value: str) -> list[str]:
    try:
        day = date.fromisoformat(value[:10])
    except ValueError:
        return []
    numeric = [f"{day:%Y-%m-%d}", f"{day:%m/%d/%Y}", f"{day:%d/%m/%Y}", f"{day:%d.%m.%Y}"]
    return [*numeric, f"{day:%B} {day.day}, {day.year}", f"{day.day} {day:%B} {day.year}"]


def _as_json(text: str) -> Any:
    if not text.startswith(("{", "[")):
        return None
    try:
        return loads(text)
    except (ValueError, RecursionError):
        return None


def _mask_card(match: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(match[0]) if digit.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return match[0] if luhn % 10 else "[card]"
