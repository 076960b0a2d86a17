"""A system prompt with a blank for each per-run value. docs/versions.md gives the rules, and how often they err.

A value is found by its place or its shape wherever that is possible, since those are the same in every run. Looking for a
run's own values comes last, and is narrow: a word that one customer happens to use must not blank a rule for that run alone.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from .blocks import as_words, is_per_run_label, without_blocks
from .words import (
    BLANK,
    COMMON,
    CONTEXT,
    FETCHED,
    MONTH,
    PERSON,
    PRESENT,
    RULE,
    TIER,
    UNSPACED,
    WEEKDAY,
    any_of,
    pattern,
)

_LONGEST_SENTENCE = 2000  # characters; a longer one is data, and is left as it is
_QUESTION_READ = 2000
_SHORTEST_QUOTE = 20  # a shorter first message could be in the prompt by chance
_LONGEST_VALUE = 12  # words

_SENTENCE_END = re.compile(
    r"(?<=[.!?;]\s)(?<!\b[A-Z]\.\s)(?<!\b(?:Mr|Ms|Dr|St|Jr)\.\s)(?<!Mrs\.\s)(?<!\b\d\.\s)(?<!\b\d\d\.\s)(?<![ap]\.m\.\s)"
    r"|(?<=[。！？；])|(?<=\s\|\s)"
)
_LABELLED = re.compile(r"([^:：=]{1,50}?)((?::[*_]{0,2}\s|：|\s?=)\s*)(\S.*?)([.;|。]?\s*)$")
_NEXT_FIELD = re.compile(r"(?<=,\s)(?=[\w ]{1,30}(?::\s|=))")
_LIST_ITEM = re.compile(r"\s*([-*•]|\d+[.)])\s")

_DAY = r"(?<![\da-z])\d{1,2}(?:st|nd|rd|th|er|\.)?"
_CLOCK = (
    r"(?<![\da-z])(?:\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[ap]\.?m\b)?|\d{1,2}\s?[ap]m\b)"
    r"(?:Z|\s?[+-]\d\d:?\d\d|\s(?-i:[A-Z]{1,3}[TC])\b)?"
)
_DATE = pattern(
    rf"(?:{WEEKDAY},?\s+)?(?:"
    r"(?<![\da-z])\d{4}[-/.]\d\d?[-/.]\d\d?(?:T[\d:]+(?:\.\d+)?(?:Z|[+-][\d:]+)?)?|(?<![\da-z])\d\d?[-/.]\d\d?[-/.]\d{4}\b|(?<![\da-z])\d\d?/\d\d?/\d\d\b"
    rf"|{_DAY}\s(?:of\s|de\s)?{MONTH}(?:,?\s(?:de\s)?\d{{4}})?|{MONTH}\.?\s+{_DAY}\b(?:,?\s\d{{4}})?"
    r"|(?:\d{4}[年년]\s?)?\d\d?[月월]\s?\d\d?[日일]"
    rf")(?:,?\s(?:at\s)?{_CLOCK})?"
)
_DEADLINE = pattern(any_of("before after until till by through effective") + r"\s$")
_TIME_OF_DAY = pattern(
    rf"{_CLOCK}|{WEEKDAY}|{MONTH}\s\d{{4}}|\b20\d\d\b|星期.|.曜日|.요일|" + any_of("morning afternoon evening night")
)
_IDENTIFIER = re.compile(
    r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"  # an e-mail address
    r"|(?<![\w.])\+\d[\d ()-]{7,18}\d|\b\d{1,3}(?:\.\d{1,3}){3}\b|#\d{3,}\b"  # a telephone, IP or order number
    r"|(?a:#?(?<![\w-])(?=[\w-]{0,60}[A-Za-z])(?=(?:[A-Za-z_-]{0,30}\d){4})(?!\d+-?[a-z]+\b)[\w-]{6,}+)"
)
_NUMBERED = pattern(
    rf"((?:{PERSON}|{any_of('id order ticket case account session request booking invoice number')})(?:\sis)?\s)"
    r"#?(?=[\w-]{0,40}\d)[\w-]{3,}"
)

_WORD = rf"(?!{COMMON}|(?-i:[a-z]{{4,}}ly)\b)(?:(?:Mrs?|Ms|Dr|St|\w)\.(?=\s\w)|[^\s.,;:!?()。，、{BLANK}]+)"
_NAME = rf"{_WORD}(?:\s(?:(?:de|van der|van den|van)\s)?{_WORD}){{0,3}}(?=\s*(?:$|[.,;:!?(。，{BLANK}])|\s{COMMON}|\s[a-z]{{4,}}ly\b)"
_BEFORE_NAME = (
    any_of("""helping assisting serving (?:talking|speaking|chatting|working)_(?:to|with) on_behalf_of
        (?:logged|signed)_in_as (?:conversation|chat|call|session)_(?:is_)?with (?:assistant|agent)_(?:to|of)
        (?<!your_)name_is address_(?:them|him|her)_as greet (?:lives|located|based)_in (?:calling|writing|contacted_us)_from
        (?:request|message|call|question)_(?:comes|came|is)_from (?<!you_are_)(?:is_called|is_named) heter
        hilfst helfen sprichst_mit sprechen_mit heißt aidez aides parlez_(?:à|avec) parles_(?:à|avec) s'appelle
        ayudando_a hablando_con atendiendo_a se_llama ajudando falando_com aiutando helpt spreekt_met
        помогаете помогаешь (?:говорите|говоришь|общаетесь)_с зовут تساعد""")
    + rf"|\b(?:the|this|current|today's)\s{PERSON}\s(?:is\s(?:called|named)|named|is(?=\s(?-i:[^a-z])))"
    + rf"|^(?:the|this)\s(?:current\s)?{PERSON}\sis(?=(?:\s\w+){{2,4}}(?:[.,]|\sfrom\b))(?!\s\w+(?:ing|ed|ly)\b)"
)
_NAMED = pattern(
    rf"((?:{_BEFORE_NAME})\s(?:(?:the\s|a\s)?{PERSON},?\s(?:named\s)?)?)({_NAME})"
    rf"(?:(,?\s(?:from|in|aus|de|uit|из)\s){_NAME})?"
)
_NAMED_WITHOUT_SPACES = re.compile(
    r"(?<=正在帮助|正在协助|的名字是|的姓名是|お客様は|お名前は)[^，。,.]{1,20}|(?<=客户是|用户是)[^，。、,.]{1,20}"
    r"|(?<=正在为)[^，。]{1,20}(?=提供|服务)|[^、。はのを]{1,30}(?<!客)(?<!皆)(?=様|さん)|\S{2,8}(?=\s?고객님|님)"
)
# A sentence that describes the one person whom the run is about.
_FACT = pattern(
    rf"^\W*(?:(?:the|this)\s(?:current\s)?{PERSON}(?:'s\b|,|\s(?:is|has|was|lives|joined|placed|works)\b)"
    rf"|(?:he|she|they)(?:'s|'re|\s(?:is|are|has|have|lives?|joined))\b|(?:his|her|their)\s)"
    rf"|^(?=[^,]{{1,40}}\sis\san?\s{TIER})"
)
_PARTICULAR = re.compile(
    rf"(?i:{TIER})|(?<!\w)[$€£¥]?\d[\d,.]*(?<![,.])|\b(?!(?:The|This|He|She|They|His|Her|Their)\b)[^\W\d_a-zà-ÿа-я][\w'’-]*"
)
# Two to four capitalised words, or words in another script than the sentence's, with the place that may follow them.
_CAPITALISED = r"(?!(?:The|You|Your)\b)[A-ZÀ-ÞА-Я](?:['’][A-Z])?[a-zß-ɏа-я]+(?:-?[A-Z][a-z]+)?\b"
_FULL_NAME = rf"{_CAPITALISED}(?:\s(?:(?:da|de|van|von|der)\s){{0,2}}{_CAPITALISED}){{1,3}}"
_PLACE = rf"(?:(\s(?:from|in|of|aus|de|i)\s){_CAPITALISED}(?:\s{_CAPITALISED})?)?"
_PROPER_NAME = re.compile(
    rf"(?:(?<=[\w,]\s){_FULL_NAME}|^{_FULL_NAME}(?=,|\s(?:is|has|was|from|[a-z]+(?:s|ed))\b)){_PLACE}"
)
_OTHER_SCRIPT = re.compile(r"(?<=\s)[^\W\d\x00-\u036f]+(?=[\s.,]|$)|^[^\W\d\x00-\u036f]+(?=\s)")
_MEMBER = pattern(rf"\ban?\s{TIER}(?=(?:[\s-]tier)?\s{PERSON}\W*$)")
_STATED = pattern(r"(?:\b(?:is|are)\s|[:：=])[^:：=]{1,40}$")
_BLANKS = re.compile(rf"{BLANK}(?:[\s,.-]{{0,3}}{BLANK})+")
_INTRODUCED = pattern(
    rf"({any_of('my_name_is i_am i.m this_is ich_bin ich_heiße je_suis soy me_llamo меня_зовут')}\s|我是|我叫)({_NAME})"
)
_CAPITALISED_NAME = re.compile(r"(?:[^\W\d_a-z]\S*\s?)+")


class _Sentence(NamedTuple):
    text: str
    is_rule: bool = False
    is_fact: bool = False
    names: tuple[str, ...] = ()  # that were blanked in it, and may be used again
    label: str = ""  # if it is a `Label: value` line whose value was kept
    stated: str = ""  # in lower case, the part in which a common word can be a run's value


class _Prompt(NamedTuple):
    """All that does not depend on the run, so that it is worked out once for the runs that share a prompt."""

    sentences: list[_Sentence]
    text: str
    lowered: str
    names: tuple[str, ...]
    labels: set[str]  # of its `Label: value` lines
    stated: str  # in lower case, the parts in which a common word can be a run's value


def template_of(prompt: str, tags: Mapping[str, str], question: str) -> str:
    """`question` is the run's first message."""
    question = question.strip()
    if len(question) >= _SHORTEST_QUOTE:
        prompt = prompt.replace(question, BLANK)
    read = _read(prompt)
    anywhere, as_stated = _own_values(read.names, tags, question[:_QUESTION_READ])
    anywhere = [value for value in anywhere if value.lower() in read.lowered]
    as_stated = [value for value in as_stated if value.lower() in read.stated]
    labels = {as_words(key).lower() for key, value in tags.items() if value.lower() in read.stated} & read.labels
    if not (anywhere or as_stated or labels):
        return read.text
    return _with_blanks(prompt, tuple(anywhere), tuple(as_stated), frozenset(labels))


@lru_cache(maxsize=64)
def _with_blanks(prompt: str, anywhere: tuple[str, ...], as_stated: tuple[str, ...], labels: frozenset[str]) -> str:
    values = list(anywhere), list(as_stated), set(labels)
    return _joined([_without_own_values(sentence, *values) for sentence in _read(prompt).sentences])


def _joined(texts: list[str]) -> str:
    return _BLANKS.sub(BLANK, "".join(texts)).strip()


# By place and shape


@lru_cache(maxsize=64)
def _read(prompt: str) -> _Prompt:
    sentences: list[_Sentence] = []
    is_in_context = False
    for line in without_blocks(prompt).splitlines():
        text = line.strip()
        if text.startswith("#") or text.endswith((":", ":**")):
            is_in_context = _heads_context(text)
        elif not text:
            is_in_context = is_in_context and not any(BLANK in sentence.text for sentence in sentences[-2:])
        elif is_in_context and _is_context_line(text):
            sentences.append(_Sentence(f"{BLANK}\n"))
            continue
        sentences += _read_line(line)
        sentences.append(_Sentence("\n"))
    whole = _joined([sentence.text for sentence in sentences])
    return _Prompt(
        sentences,
        whole,
        whole.lower(),
        tuple(name for sentence in sentences for name in sentence.names),
        {sentence.label for sentence in sentences},
        "\n".join(sentence.stated for sentence in sentences),
    )


@lru_cache(maxsize=1024)
def _heads_context(heading: str) -> bool:
    """Such as `## Customer details` or `Recent orders:`, but not `## Modify order`."""
    about = "current recent known relevant past previous open about the this info information details data facts"
    words = as_words(heading)
    rest = re.sub(any_of(about), "", FETCHED.sub("", CONTEXT.sub("", words)), flags=re.IGNORECASE)
    return not rest.strip() and bool(CONTEXT.search(words) or FETCHED.search(words))


def _is_context_line(line: str) -> bool:
    is_field = _LIST_ITEM.match(line) or _LABELLED.match(line)
    return bool(is_field) and len(line.split()) <= _LONGEST_VALUE and not RULE.search(line)


@lru_cache(maxsize=4096)
def _read_line(line: str) -> tuple[_Sentence, ...]:
    parts = (part for sentence in _SENTENCE_END.split(line) for part in _NEXT_FIELD.split(sentence))
    return tuple(_read_sentence(part) for part in parts if part)


@lru_cache(maxsize=4096)
def _read_sentence(text: str) -> _Sentence:
    if len(text) > _LONGEST_SENTENCE:
        return _Sentence(text, is_rule=True)
    if field := _LABELLED.match(text):
        label, separator, value, end = field.groups()
        if is_per_run_label(label) and len(label.split()) <= 5 and _is_plain_value(value):
            names = (value,) if re.search(rf"(?i){PERSON}$|name$", as_words(label)) else ()
            return _Sentence(label + separator + BLANK + end, is_fact=True, names=names)

    text = _without_dates(text)
    text = _NUMBERED.sub(rf"\1{BLANK}", _IDENTIFIER.sub(BLANK, text))
    named = list(_NAMED.finditer(text))
    text = _NAMED.sub(lambda found: found[1] + BLANK + (found[3] + BLANK if found[3] else ""), text)
    text = _NAMED_WITHOUT_SPACES.sub(BLANK, text)
    is_rule = bool(RULE.search(text))
    is_described = bool(_FACT.search(text))
    is_fact = not is_rule and (is_described or bool(named))
    if not is_rule:
        text = _MEMBER.sub(f"a {BLANK}", text)
    if is_fact:
        start = 0 if is_described else text.index(BLANK)
        text = text[:start] + _PARTICULAR.sub(BLANK, text[start:])
    names = tuple(found[2] for found in named)
    if is_rule:
        return _Sentence(text, is_rule=True, names=names)
    text = _without_proper_names(text)
    label = as_words(field[1]).lower() if field else ""
    stated = text if is_fact else "".join(_STATED.findall(text))
    return _Sentence(text, is_fact=is_fact, names=names, label=label, stated=stated.lower())


def _without_proper_names(text: str) -> str:
    """In a whole sentence, since a heading's words are capitalised too. Who the agent is stays."""
    is_sentence = text.rstrip().endswith((".", "!")) and re.search(r"\b[a-z]{2,}\b", text)
    if not is_sentence or re.match(r"\W*You(?: are|'re) (?![a-z]+ing\b)|\W*Your name", text):
        return text
    if len(re.findall(r"\b[A-Za-z]+\b", text)) >= len(_OTHER_SCRIPT.findall(text)):
        text = _OTHER_SCRIPT.sub(BLANK, text)
    return _PROPER_NAME.sub(lambda found: BLANK + (found[1] + BLANK if found[1] else ""), text)


def _is_plain_value(value: str) -> bool:
    words = value.split()
    if len(words) <= 3 and _CAPITALISED_NAME.fullmatch(value):  # May and Max are names too
        return True
    is_prose = len(re.findall(COMMON, value)) >= 2
    return len(words) <= _LONGEST_VALUE and not is_prose and not RULE.search(_without_dates(value))


def _without_dates(text: str) -> str:
    """A deadline or opening hours are rules, and stay."""
    is_present = bool(PRESENT.search(text))

    def blank(date: re.Match[str]) -> str:
        is_deadline = not is_present and _DEADLINE.search(text[max(date.start() - 12, 0) : date.start()])
        return date[0] if is_deadline else BLANK

    blanked = _DATE.sub(blank, text)
    if is_present and not RULE.search(blanked):
        return _TIME_OF_DAY.sub(BLANK, blanked)
    return blanked


# By the run's own values


def _own_values(in_prompt: tuple[str, ...], tags: Mapping[str, str], question: str) -> tuple[list[str], list[str]]:
    """Those that are distinctive enough to blank anywhere, and common words, which must be stated as a value."""
    names = list(in_prompt)
    for introduction, name in _INTRODUCED.findall(question):
        if "name" in introduction.lower() or not name[0].islower():  # as "calling" is, in "I'm calling Acme"
            names.append(name)
    names += [value for key, value in tags.items() if _is_name(key, value)]
    first_names = [name.split()[0] for name in names if " " in name and not name[0].islower()]
    anywhere = {name for name in names + first_names if len(name) > 2 or not name.isascii()} - {BLANK}
    return sorted(anywhere, key=lambda name: (-len(name), name)), sorted(filter(None, set(tags.values()) - anywhere))


def _is_name(key: str, value: str) -> bool:
    if not value.strip() or value.isdigit() or re.fullmatch(TIER, value, re.IGNORECASE):
        return False
    if re.search(rf"(?i){PERSON}|\b(name|city|company|org|id)\b", as_words(key)):
        return not re.search(r"(?i)\b(type|kind|role|status|agent)\b", as_words(key))
    return " " in value or not value.isascii()


def _without_own_values(sentence: _Sentence, anywhere: list[str], as_stated: list[str], labels: set[str]) -> str:
    text = sentence.text
    lowered = text.lower()
    for value in (value for value in anywhere if value.lower() in lowered):
        is_common_word = value.isascii() and value.isalpha()  # as Mark and Will are
        text = _occurrences(value, any_case=not is_common_word).sub(BLANK, text)
    if sentence.is_rule:
        return text
    if sentence.label in labels and (field := _LABELLED.match(text)):
        return field[1] + field[2] + BLANK + field[4]
    for value in (value for value in as_stated if value.lower() in sentence.stated):
        found = _occurrences(value, any_case=True)
        if sentence.is_fact:
            text = found.sub(BLANK, text)
        else:
            text = re.sub(
                rf"(?i)(\b(?:is|are)\s(?:in\s|on\s(?:the\s)?)?|[:：=]\s?){found.pattern}(?=\s?\w*\W*$)",
                rf"\1{BLANK}",
                text,
            )
    return text


def _occurrences(value: str, *, any_case: bool) -> re.Pattern[str]:
    letter = rf"[^\W{UNSPACED}가-힣]"  # Korean joins its particles to a name
    return re.compile(rf"(?<!{letter}){re.escape(value)}(?!{letter})", re.IGNORECASE if any_case else 0)
