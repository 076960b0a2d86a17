"""What a scan's labels are called."""

import hashlib
import re
from functools import partial

from ...runs.display.wording import pattern_in_words
from ...runs.records import CallPattern
from ..checks.functions import function_name
from ..checks.judge import parse_judge
from ..spec.checks import CheckFunction, Checks
from ..spec.keywords import Keywords
from .versions import version_of

STORED = "expectations"  # the label of a scan with no check of its own
_LONGEST_SLUG = 40
_VAGUE_NAMES = ("check", "main")


def default_label(checks: Checks) -> str:
    """A function's name, or the flag and its value. Different calls, texts and questions get different names."""
    names = [_of_function(check) for check in checks.check]
    names += [f"expect-{_of_call(pattern)}" for pattern in checks.expect_call]
    names += [f"forbid-{_of_call(pattern)}" for pattern in checks.forbid_call]
    names += [f"says-{_slug(text)}" for text in checks.expect_text]
    if checks.expect_same_writes:
        names.append("same-writes")
    if checks.judge:
        names.append(_slug(parse_judge(checks.judge)[1]))
    return "+".join(names) or STORED


def author(checks: Checks) -> str:
    """Of a label that no model gave."""
    names = [check if isinstance(check, str) else function_name(check) for check in checks.check]
    flags = dict.fromkeys(flag for flag, _ in checks.flags() if flag not in ("--check", "--writes", "--judge"))
    return ", ".join([*names, *flags]) or "stored expectations"


def _of_function(check: str | CheckFunction) -> str:
    if isinstance(check, str):
        module, _, name = check.rpartition(":")
        module = module.removesuffix(".py")
    else:
        module, name = getattr(check, "__module__", None) or "", function_name(check)
    if name == "<lambda>":
        return f"check-{_short_version(check)}"
    if isinstance(check, partial):
        return f"{name}-{_short_version(check)}"
    module = re.split(r"[./\\]", module)[-1]
    return f"{module}.{name}" if name in _VAGUE_NAMES and module not in ("", "__main__") else name


def _short_version(check: str | CheckFunction) -> str:
    """For a function with no name of its own, which would otherwise replace the labels of another."""
    return version_of(Checks.read(Keywords({"check": check})))[:6]


def _of_call(pattern: CallPattern) -> str:
    return _slug(pattern_in_words(pattern), is_exact=not pattern.arguments)


def _slug(text: str, *, is_exact: bool = True) -> str:
    """Its words. Where those do not say all, a short hash follows."""
    words = "-".join(re.findall(r"\w+", text.lower()))
    has_signs = re.search(r"[^\w\s?!.,:;'’\"-]", text)  # `> 100` is not `< 100`, nor is $5 €5
    if is_exact and not has_signs and 0 < len(words) <= _LONGEST_SLUG:
        return words
    if len(words) > _LONGEST_SLUG:
        words = words[:_LONGEST_SLUG].rpartition("-")[0]
    digest = hashlib.sha256(ascii(text).encode()).hexdigest()[:4]
    return f"{words}-{digest}".lstrip("-")
