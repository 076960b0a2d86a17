"""Blanks the JSON and XML blocks of a prompt that hold one run's context. Examples and settings stay."""

import json
import re

from .words import BLANK, CONTEXT, FETCHED, FIXED_LABEL, PER_RUN_LABEL, RULE

_OPENING_TAG = re.compile(r"<([A-Za-z][\w.-]{0,40})(\s[^<>]{0,500})?>")
_JSON_START = re.compile(r"""\{\s*["'}]|\[\s*[{"'\]]""")
_JSON_PART = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[][{}]""")
_KEY = re.compile(r"""["']([\w -]{1,40})["']\s*:""")
_INTRODUCTION_LENGTH = 120


def as_words(name: str) -> str:
    """`customerName`, `customer_name` and `**Customer name**` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.sub(r"[\W_]+", " ", spaced).strip()


def is_per_run_label(label: str) -> bool:
    words = as_words(label)
    return bool(PER_RUN_LABEL.search(words)) and not RULE.search(words) and not FIXED_LABEL.search(words)


def without_blocks(prompt: str) -> str:
    return _without_json(_without_elements(prompt))


def _without_elements(prompt: str) -> str:
    kept: list[str] = []
    done = 0
    closings = dict.fromkeys(re.findall(r"</([\w.-]+)>", prompt), 0)  # where each name was last closed
    for tag in _OPENING_TAG.finditer(prompt):
        name = tag[1]
        if tag.start() < done:
            continue
        if tag[0].endswith("/>"):
            if _names_context(name):
                kept += [prompt[done : tag.start()], f"<{name} {BLANK}/>"]
                done = tag.end()
            continue
        end = closings.get(name, -1)
        if end < 0 or tag.end() <= end:  # never closed, or inside an element of the same name
            continue
        end = closings[name] = prompt.find(f"</{name}>", tag.end())
        if end >= 0 and _holds_context(name, prompt[tag.end() : end]):
            kept += [prompt[done : tag.start()], f"<{name}>{BLANK}"]
            done = end
    return "".join(kept) + prompt[done:]


def _names_context(name: str) -> bool:
    words = as_words(name)
    return is_per_run_label(name) or (bool(CONTEXT.search(words)) and not RULE.search(words))


def _holds_context(name: str, content: str) -> bool:
    words = as_words(name)
    if FETCHED.search(words) and not RULE.search(words):
        return True
    # Many prompts put their standing instructions in <context>.
    is_instruction = RULE.search(content.replace("_", " ")) or re.search(r"\b[Yy]our?\b", content)
    return _names_context(name) and not is_instruction


def _without_json(prompt: str) -> str:
    kept: list[str] = []
    done = position = 0
    while opening := _JSON_START.search(prompt, position):
        start = opening.start()
        end = _end_of_value(prompt, start)
        if end is None:
            break
        before = prompt[max(position, start - _INTRODUCTION_LENGTH) : start]
        if _is_context(_last_sentence(before), prompt[start:end]):
            kept += [prompt[done:start], BLANK, *_rules_in(prompt[start:end])]
            done = end
        position = end
    return "".join(kept) + prompt[done:]


def _end_of_value(text: str, start: int) -> int | None:
    """By its brackets, since a block is as often Python's `str(dict)` as JSON."""
    depth = 0
    for part in _JSON_PART.finditer(text, start):
        if part[0] in ("{", "["):
            depth += 1
        elif part[0] in ("}", "]"):
            depth -= 1
        if depth == 0:
            return part.end()
    return None


def _last_sentence(text: str) -> str:
    before_fence = re.sub(r"```\w*\s*$", "", text).rstrip()
    return as_words(re.split(r"\n|\.\s", before_fence)[-1])


def _is_context(introduction: str, block: str) -> bool:
    if RULE.search(introduction) or re.search(r"(?i)\b(output|return|like|e g|such as|call|tools?)\b", introduction):
        return False
    if CONTEXT.search(introduction) or FETCHED.search(introduction) or is_per_run_label(introduction):
        return True
    keys = _KEY.findall(block)
    per_run = [key for key in keys if is_per_run_label(key)]
    return bool(keys) and len(per_run) * 2 >= len(keys)


def _rules_in(block: str) -> list[str]:
    """A limit that is passed among the context, such as `"max_refund": 50`, is still a rule."""
    fields = re.findall(r"""["']([\w -]{1,40})["']\s*:\s*(\d[\d.]*)""", block)
    return sorted({f" {json.dumps(key)}={number}" for key, number in fields if RULE.search(as_words(key).lower())})
