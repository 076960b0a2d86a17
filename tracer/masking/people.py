"""Masks people's data on spans: in the fields that hold it, and wherever those values turn up again in the run."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Any

import msgspec

from ...wire.jsontext import loads, readable
from .personal_fields import PEOPLE, Kind, kind_of
from .windows import WINDOW, matches, parts

_MOST_KNOWN = 200_000  # a run that never ends must not grow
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
_LABEL_BACKWARDS = re.compile(r"""[:=]['"]?([\w-]{2,41})""")
_VALUE_OF_LABEL = re.compile(r"""['"]?[:=] ?['"]?([^'"\n,;{}()\[\]=:]{2,100}+)(?![=:])""")

_EMAIL = re.compile(r"(?<![\w.%+-])[\w.%+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+")
_CARD = re.compile(r"(?<![\w.-])[2-6]\d{3}(?:[ -]?\d){9,15}(?![\w-])")
_PHONE = re.compile(r"(?<![\w.+-])(?:\+\d(?:[ ().-]{0,2}\d){8,14}|\(?\d{3}\)?[ .-]\d{3}[.-]\d{4})(?![\w-])")
# Beside a known name, a capitalised word is the rest of that person's name, or a relative's.
_BESIDE_NAME = re.compile(rf"(?<=[a-z,] ){_CAPITALISED} (?=\[name\])|(?<=\[name\]) {_CAPITALISED}")
_NAMES_IN_A_ROW = re.compile(r"\[name\](?: ?\[name\])+")

_read_members = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw]).decode


class People:
    """The personal values that one run has shown so far."""

    def __init__(self) -> None:
        # By first word, so that masking takes one pass however many are known. Each holds {value: kind}.
        self._known: dict[str, dict[str, Kind]] = {}
        self._count = 0

    def see_data(self, value: Any, tool: str = "") -> None:
        self._see(value, tool, is_argument=True)

    def see_result(self, text: str, tool: str = "") -> None:
        if (data := _as_json_in_parts(text)) is not None:
            self._see(data, tool, is_argument=False)
            return
        for part in parts(text):
            # Searched backwards from each colon, which is far quicker than trying a label at every word.
            for label in {found[::-1] for found in set(_LABEL_BACKWARDS.findall(part[::-1]))}:
                if kind := kind_of(label, tool):
                    self._see_values(part, label, kind)

    def _see_values(self, text: str, label: str, kind: Kind) -> None:
        start = text.find(label)
        while start >= 0:
            end = start + len(label)
            if value := _VALUE_OF_LABEL.match(text, end):
                self._learn(value[1], kind)
                end = value.end()
            start = text.find(label, end)

    def see_prose(self, text: str) -> None:
        for kind, pattern in _INTRODUCED.items():
            for match in matches(pattern, text):
                value = match[1]
                if kind != "name":
                    self._learn(value, kind)
                elif _NOT_NAMES.isdisjoint(value.lower().split()):
                    self._remember(value, kind)  # only whole: a guess must not blank out common words

    def mask_data(self, value: Any, tool: str = "") -> Any:
        self.see_data(value, tool)
        return self._mask(value, tool, is_argument=True)

    def mask_result(self, text: str, tool: str = "") -> str:
        self.see_result(text, tool)
        if (data := _as_json(text)) is not None:
            return readable(self._mask(data, tool, is_argument=False))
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

    def _see(self, value: Any, field: str, *, is_argument: bool, kind: Kind | None = None) -> None:
        """`kind` is that of the field which holds `value`. A result can be megabytes, so this does little else."""
        if type(value) is msgspec.Raw:
            value = _members_if_long(value) or loads(bytes(value))
        if type(value) is dict:
            for key, kind in _kinds_of_fields(value, field, is_argument=is_argument).items():
                self._see(value[key], key, is_argument=False, kind=kind)
        elif type(value) is list:
            for item in value:
                self._see(item, field, is_argument=is_argument, kind=kind)
        elif kind := _kind_of_value(value, kind):
            self._learn(str(value), kind)
        elif type(value) is str and (inner := _as_json_in_parts(value)) is not None:
            self._see(inner, field, is_argument=False)

    def _mask(self, value: Any, field: str, *, is_argument: bool, kind: Kind | None = None) -> Any:
        if type(value) is dict:
            kinds, masked = _kinds_of_fields(value, field, is_argument=is_argument), dict[str, Any]()
            for key, item in value.items():
                masked[self._mask_key(key, masked)] = self._mask(item, key, is_argument=False, kind=kinds.get(key))
            return masked
        if type(value) is list:
            return [self._mask(item, field, is_argument=is_argument, kind=kind) for item in value]
        if kind := _kind_of_value(value, kind):
            return f"[{kind}]"
        if type(value) is str and (inner := _as_json(value)) is not None:
            masked_inner = self._mask(inner, field, is_argument=False)
            return value if masked_inner == inner else readable(masked_inner)
        if type(value) in (str, int) and (text := self.mask_text(str(value))) != str(value):
            return text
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
        values = self._known.setdefault(word, {})
        if value not in values:
            values[value] = kind
            self._count += 1
        if self._count > _MOST_KNOWN:  # the older half goes
            newer = list(self._known.items())[len(self._known) // 2 + 1 :]
            self._known, self._count = dict(newer), sum(len(values) for _, values in newer)

    def _mask_known(self, text: str) -> str:
        kept: list[str] = []
        done = 0
        for word in _WORD.finditer(text) if self._known else ():
            start = word.start()
            if start < done or not (candidates := self._known.get(word[0].lower())):
                continue
            value = max((value for value in tuple(candidates) if _stands_at(value, text, start)), key=len, default="")
            if value and not _is_other_word(text[start : start + len(value)]):
                kept += (text[done:start], f"[{candidates[value]}]")
                done = start + len(value)
        return "".join([*kept, text[done:]])


def _kinds_of_fields(holder: dict[str, Any], within: str, *, is_argument: bool) -> dict[str, Kind | None]:
    """The fields that are personal, and those with more inside them."""
    kinds: dict[str, Kind | None] = {key: None for key, item in holder.items() if _has_parts(item)}
    kinds |= _personal_fields(tuple(holder), within)
    # In a call, a bare `name` is a person's wherever it is spelled like one.
    if is_argument and isinstance(name := holder.get("name"), str) and _FULL_NAME.fullmatch(name):
        kinds["name"] = "name"
    return kinds


@lru_cache(maxsize=1024)  # the rows of a result all have the same fields
def _personal_fields(fields: tuple[str, ...], within: str) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {field: kind for field in fields if (kind := kind_of(field, within))}
    if not {"birth date", "email", "phone"}.isdisjoint(kinds.values()):
        kinds |= {field: "name" for field in fields if field.lower() == "name"}
    return kinds


def _has_parts(value: Any) -> bool:
    return value.startswith(("{", "[")) if type(value) is str else type(value) in (dict, list, msgspec.Raw)


def _kind_of_value(value: Any, of_field: Kind | None) -> Kind | None:
    if of_field is None or value is None or value == "" or isinstance(value, bool):
        return None
    if of_field == "name" and not isinstance(value, str):  # `passengers: 2` is a count, and `user: 4711` an id
        return "id" if abs(value) >= 1000 else None
    return of_field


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


def _as_json_in_parts(text: str) -> Any:
    """As `_as_json`, but the members of a long text stay unparsed. Parsing megabytes at once would stop every thread."""
    return (_members_if_long(text) or _as_json(text)) if _has_parts(text) else None


def _members_if_long(json_text: str | msgspec.Raw) -> Any:
    if len(json_text) > WINDOW:
        with suppress(ValueError, RecursionError):
            return _read_members(json_text)
    return None


def _mask_card(match: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(match[0]) if digit.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return match[0] if luhn % 10 else "[card]"
