"""The library's advice is for the command line. A page names its own controls in place of flags."""

import re
from dataclasses import replace

from ...replay.experiments.unknowns import Unknown
from ...replay.work import Work
from ...runs.display.wording import dollars, plural
from .background import SERVER_STOPPED

_CONTROLS = {
    "--until turn": "“Until it answers the user”",
    "--until step": "“Until one step is done”",
    "--until end": "“Until the end”",
    "--user recorded": "“Send the recorded user's messages”",
    "--until": "“Until”",
    "--from-step": "“Live from”",
    "--max-cost": "“Spending limit”",
    "--trials": "“Trials”",
    "--model": "“Model”",
    "--describe": "“Description”",
    "--schema": "“Limit its parameters”",
    "--system-append": "“Add to the end”",
    "--system-replace": "“Replace this text”",
    "--system": "a whole new prompt",
    "--fixture": "a typed result",
    "--borrow": "“Borrow”",
    "--expect-call": "“It must call”",
    "--forbid-call": "“It must not call”",
    "--expect-text": "“Its answer must contain”",
    "--expect-own-calls": "“A passing run must make its own calls again”",
    "--judge": "“Question for a judge”",
    "--proposer": "“Proposer”",
    "--candidates": "“Your own edits”",
    "--margin": "“Margin”",
    "--label": "“Label”",
    "--sample": "“Sample to review”",
    "--failed": "the filter “Failed”",
    "--since": "the filter “Since”",
    "--agent": "an `agent` under “Other edits”",
    "--result": "the `result` under “Other edits”",
    "--name": "the filter “Name”",
}
# A flag, perhaps after a verb and before the form of its value, such as `TOOL=JSON` or `…`.
_CONTROL = re.compile(
    rf"(?P<verb>\b(?:[Pp]ass|[Aa]dd) )?(?<![\w-])(?P<flag>{'|'.join(_CONTROLS)})(?![\w-])"
    r"(?: (?P<number>\d)| (?:\S*=JSON|API:NAME|FILE|TOOL|…))?"
)
_ONLY_IN_A_TERMINAL = re.compile(
    r"(?<![\w-])(--(check|live|impl|writes|expect-same-writes|tools|set|drop-tool|user(?! recorded)|base-url"
    r"|key-env|control-[a-z-]+|max-calls|max-steps|concurrency|fresh|json|require|replays|again|ok)(?![\w-])"
    r"|-- COMMAND|runback (export|show|runs|mark|scan|why|fix|compare|replay|demo)|[Rr]un the (same )?command)"
)
# For a sentence that the page cannot follow: what to say in its place, by the first of these that it holds.
_INSTEAD = {
    "--base-url": "Type API:NAME as the model to send it to that provider, or start the server with `runback serve --base-url URL`.",
    "--key-env": "Set the key in the environment of `runback serve`, and start it again.",
    "--fixture": "To go on, type a result for that tool in the form, or tick “Borrow” there.",
    "--user": "Choose “Until it answers the user”, or tick “Send the recorded user's messages”.",
    "send the request without": "To leave that field out, give it as null in `set`, under “Other edits”.",
    "--set ": "To change that field, give it in `set`, under “Other edits”.",
    "--tools": "Tools can be given as `tools`, under “Other edits”.",
    "runback scan": "To find the runs that went wrong, press “Scan these runs” on the list of runs.",
    "runback mark": "Fill in a check on the form, or mark the run on its page.",
    "--check": "Fill in a check on the form.",
}
_SENTENCE_END = re.compile(r"(?<=[.?]) (?=[A-Z`]|--)")

# What a message quotes, such as a call's arguments, is somebody's text and no advice.
_QUOTED = re.compile(r"""\"(?:[^"\\\n]|\\.)*"|(?<!\w)'(?:[^'\\\n]|\\.)*'(?!\w)|\0""")
_SET_ASIDE = re.compile(r"\0(\d+)\0")

_REMEDIES = {
    "user turn": _INSTEAD["--user"],
    "hand-off": "Judge the hand-off itself with “Until one step is done”, or start after it with “Live from”.",
    "masked value": "Use a check that leaves the masked value out, or type a result for the call that holds it.",
    "HTTP 429": "Try those trials again in a while.",
}
_STOPS = {
    "cancelled": "It was cancelled.",
    SERVER_STOPPED: "The server was stopped.",
    "max_cost": "It reached its spending limit.",
    "interrupted": "Its command was interrupted.",
    "crashed": "The process that ran it ended without warning.",
    "provider_refused": "The provider refused its calls.",
    "errors": "Its trials kept ending in an error.",
    "ruled_out": "So many trials had no known outcome that the rest could not give a verdict.",
    "failed": "It ended in an error.",
}
_NO_REASON = (
    "Some of its trials are missing, and no reason is on record. "
    "They may have been forgotten, or it may still run on another machine."
)
_STOPS_IN_BRIEF = {
    "max_cost": "spending limit",
    "max_calls": "limit on calls",
    "ruled_out": "unknown outcomes",
    "failed": "an error",
    "unknown": "",
}


def for_page(said: object) -> str:
    quotes: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        quotes.append(found[0])
        return f"\0{len(quotes) - 1}\0"

    reworded = _reworded(_QUOTED.sub(set_aside, str(said)))
    return _SET_ASIDE.sub(lambda found: quotes[int(found[1])], reworded)


def _reworded(said: str) -> str:
    """The first sentence gives the cause, so it stays even where it names a flag that no page has."""
    lines, hints = [], []
    for line in said.split("\n"):
        if line.startswith(" "):  # it quotes a run
            lines.append(line)
            continue
        kept = []
        for sentence in _SENTENCE_END.split(line):
            usable = _usable_start(sentence)
            if usable is None and not lines and not kept:
                usable = sentence
            if usable is not None:
                kept.append(with_controls(usable))
            else:
                hints += [hint for words, hint in _INSTEAD.items() if words in sentence][:1]
        if kept:
            lines.append(" ".join(kept))
    return "\n".join([*lines, *dict.fromkeys(hints)])


def with_controls(said: str) -> str:
    """For words that give no advice, so that nothing is left out."""
    return _CONTROL.sub(_as_control, said)


def _usable_start(sentence: str) -> str | None:
    """The sentence, without any last choices that only a terminal has."""
    found = _ONLY_IN_A_TERMINAL.search(sentence)
    if found is None:
        return sentence
    cut = max(sentence.rfind(joint, 0, found.start()) for joint in (", or ", "; "))
    return f"{sentence[:cut]}." if cut > 0 else None


def _as_control(found: re.Match[str]) -> str:
    words = _CONTROLS[found["flag"]]
    if found["verb"]:
        words = f"use {words}"
    if found["number"]:
        words = f"{words} at {found['number']}"
    return words[0].upper() + words[1:] if found.start() == 0 else words


def with_page_remedy(unknown: Unknown) -> Unknown:
    remedy = _REMEDIES.get(unknown.cause)
    if unknown.cause.startswith("tool "):
        remedy = "Press “Edit again”, and under that tool type a result or tick “Borrow”."
    return replace(unknown, found_remedy=remedy) if remedy else unknown


def why_it_stopped(work: Work) -> str:
    note = work.note
    if note and note.limit_usd and work.stop == "max_cost":
        return f"It reached its spending limit of {dollars(note.limit_usd)}."
    if note and work.stop == "max_calls":
        return f"It reached its limit of {plural(note.limit_calls or 0, 'model call')}."
    return _STOPS.get(work.stop or "", _NO_REASON)


def stop_in_brief(work: Work) -> str:
    return _STOPS_IN_BRIEF.get(work.stop or "", work.stop or "")
