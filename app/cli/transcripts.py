"""Runs, differences and replays, drawn in the terminal."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import zip_longest

from rich import box
from rich.table import Column, Table
from rich.text import Text

from ...runs.display import agents
from ...runs.display.difference import Difference, from_difference
from ...runs.display.outline import Entry, trailing_of, turn_of
from ...runs.display.wording import (
    count,
    dollars,
    duration,
    expectations_in_words,
    facts,
    label_in_words,
    local_time,
    plural,
    tokens,
)
from ...runs.run import Run
from ...runs.steps import Step
from ...store.ingest.rows import derive
from ...wire.changes import Change
from ...wire.jsontext import Json
from .terminal import bar, console, labelled, plain, say

STATUS_STYLES = {
    "ok": "green",
    "passed": "green",
    "failed": "red",
    "error": "red",
    "diverged": "yellow",
    "running": "cyan",
}
_ENTRY_STYLES = {"system": "dim", "thinking": "dim italic", "plan": "cyan", "call": "bold", "result": "dim"}
_GUESSED = ("fixture", "borrowed", "edited")
_FOLDED_CHARACTERS, _FOLDED_LINES = 500, 8
_SIDE_BY_SIDE_WIDTH = 200
_SIDE_BY_SIDE_ROWS = 30
_BAR_WIDTH = 40
_AGENTS_SHOWN = 10
RELATED_SHOWN = 10


def status(state: str, failure: str | None = None) -> Text:
    return plain(f"{state}: {failure}" if failure else state, STATUS_STYLES.get(state, "dim"))


def _folded(text: str, full: bool) -> Text:
    kept = text if full else "\n".join(text[:_FOLDED_CHARACTERS].split("\n")[:_FOLDED_LINES])
    more = plain(f" … {plural(len(text) - len(kept), 'more character')}", "dim italic") if kept != text else ""
    return Text.assemble(plain(kept), more)


def _entry_text(entry: Entry, full: bool) -> Text:
    text = _folded(entry.text, full or entry.kind in ("plan", "error"))
    text.style = "red" if entry.is_error else _ENTRY_STYLES.get(entry.kind, "")
    if entry.kind == "result" and entry.call and (source := entry.call.source):
        text.append_text(plain(f"  [{source}]", "not dim yellow" if source in _GUESSED else "not dim green"))
    return text


def _entries(entries: Iterable[Entry], full: bool) -> None:
    for entry in entries:
        numbered = entry.kind == "call" and entry.call and entry.step
        label = f"call {entry.step}.{entry.call.position}" if numbered and entry.call else entry.kind
        labelled("error" if entry.is_error else label, _entry_text(entry, full), "red" if entry.is_error else "dim")


def show_run(run: Run, *, full: bool = False, related: Iterable[Json] = ()) -> None:
    """The steps in order and the ending last, as a stack trace is read."""
    rows = derive(run)
    summary = rows.run
    say(plain(f"Run {run.run_id}  ", "bold"), f"{run.name}  " if run.name else "", status(run.status, run.failure))
    started = run.started_at and local_time(datetime.fromtimestamp(run.started_at / 1e6, UTC))
    spent = (tokens(summary["input_tokens"], summary["output_tokens"]), dollars(summary["cost_usd"]))
    model = summary["api"] and f"{summary['api']}:{summary['model'] or '(no model named)'}"
    say(
        plain(
            facts(model, plural(summary["steps"], "step"), *spent, duration(summary["duration_ms"]), started or None),
            "dim",
        )
    )
    about = {
        "tags": ", ".join(f"{key}={value}" for key, value in run.tags.items()),
        "versions": facts(
            run.tools_version and f"tools {run.tools_version}", run.prompt_version and f"prompt {run.prompt_version}"
        ),
        "parent": run.parent_id,
        "replay of": run.replay_of and facts(run.replay_of, run.replay and f"from its step {run.replay.from_step}"),
        "edits": "\n".join(run.edits),
        "changed": run.replay and "\n".join(change.detail for change in run.replay.changes),
        "part of": run.conversation_id and f"conversation {run.conversation_id}",
    }
    for label, value in about.items():
        if value:
            labelled(label, _folded(value, full))
    has_agents = len(run.agents) > 1
    if has_agents:
        _agent_list(run, full)

    for step, row in zip(run.steps or [None] * len(rows.steps), rows.steps, strict=True):
        if step and step in run.agents.hand_offs:
            _hand_off(run, step, full)
        if step and step.follows is None and step.root.continued_reply:
            say()
            labelled("note", plain("The provider held earlier turns for this step that are not in the store."))
        if step and (prompt := agents.prompt_at(run.agents, step)):
            say()
            _entries(prompt, full)
        _step_heading(row, run, run.agents.at(step).number if step and has_agents else None)
        _entries(turn_of(step) if step else (), full)
    if trailing := trailing_of(run):
        say()
        _entries(trailing, full)
    say()
    _ending(run, related)


def _agent_list(run: Run, full: bool) -> None:
    listed = list(agents.titles(run.agents).items())
    for agent, title in listed if full else listed[:_AGENTS_SHOWN]:
        labelled(f"agent {agent.number}", plain(facts(agents.summary(agent), title)))
    if len(listed) > _AGENTS_SHOWN and not full:
        labelled("", plain(f"… {plural(len(listed) - _AGENTS_SHOWN, 'more agent')}; --full lists them.", "dim"))


def _hand_off(run: Run, step: Step, full: bool) -> None:
    change = agents.takeover(run.agents, run.agents.hand_offs[step])
    say("\n", plain("Hand-off  ", "bold magenta"), plain(change.heading, "magenta"))
    prompt = agents.new_prompt(run.agents, step, whole=full)
    for label, text in (("model", change.model_change), ("tools", change.tools_change), ("system", prompt)):
        if text:
            labelled(label, _folded(text, full))


def _step_heading(row: Json, run: Run, agent: int | None) -> None:
    follows = row["follows"] or 0
    said = facts(
        f"agent {agent}" if agent else None,
        row["finish_reason"] or (None if row["error"] else "no reply"),
        tokens(row["input_tokens"], row["output_tokens"]),
        row["cache_read_tokens"] and f"{count(row['cache_read_tokens'])} cached",
        f"{count(row['context_tokens'])} read" if row["context_tokens"] not in (None, row["input_tokens"]) else None,
        dollars(row["cost_usd"]),
        duration(row["duration_ms"]),
        plural(row["attempts"], "attempt") if row["attempts"] > 1 else None,
        "masked" if row["fidelity"] == "masked" else None,
        None if follows == row["step"] - 1 else f"follows step {follows}" if follows else "a new branch",
    )
    pointer = "marked" if run.mark and run.mark.step == row["step"] else "went wrong here"
    say(
        "\n",
        plain(f"Step {row['step']}  ", "bold"),
        plain(said, "dim"),
        plain(f"  ◀ {pointer}" if row["step"] == run.marked_step else "", "yellow"),
    )


def _ending(run: Run, related: Iterable[Json]) -> None:
    say(status(run.status, run.failure), f"  {run.detail}" if run.detail else "")
    if run.figures:
        labelled("note", plain("Its transcript was not kept, only its figures."))
    lines = [("label", label_in_words(label)) for label in run.labels]
    lines += expectations_in_words(run.checks)
    others = list(related)
    if len(others) > RELATED_SHOWN:
        lines.append(("related", f"Only the newest {RELATED_SHOWN} of its sub-runs and replays are listed."))
    for other in others[-RELATED_SHOWN:]:
        kind = "replay" if other["replay_of"] else "sub-run"
        lines.append((kind, facts(other["run_id"], other["name"], other["outcome"] or other["status"])))
    for label, text in lines:
        labelled(label, _folded(text, False))


def show_difference(difference: Difference, titles: tuple[str, str], *, full: bool = False) -> None:
    out, offsets = console(), difference.offsets
    columns = [Column(plain(title), ratio=1, overflow="fold") for title in titles]
    shown = Table(*columns, box=box.MINIMAL, show_edge=False, pad_edge=False, width=min(out.width, _SIDE_BY_SIDE_WIDTH))
    for setting in difference.settings:
        sides = from_difference(*("(none)" if side is None else side for side in setting[1:]))
        shown.add_row(*(Text.assemble(plain(f"{setting.name}: ", "yellow"), _folded(side, full)) for side in sides))
    if difference.settings:
        shown.add_section()

    def cell(entry: Entry | None, offset: int) -> Text:
        if entry is None:
            return Text()
        step = f"{entry.step + offset} " if entry.step else ""
        return Text.assemble(plain(f"{step}{entry.kind}  ", "dim"), _entry_text(entry, full))

    pairs = list(zip_longest(difference.left, difference.right))
    for pair in pairs if full else pairs[:_SIDE_BY_SIDE_ROWS]:
        shown.add_row(*map(cell, pair, offsets))
    if not pairs:
        say("The transcripts are the same.")
    else:
        where = f" is at step {difference.step + offsets[0]}" if difference.step else ""
        say(plain(f"The first difference{where}", "bold"), f", after {plural(len(difference.shared), 'equal line')}.")
    if difference.caveat:
        say(plain(difference.caveat, "yellow"))
    if shown.row_count:
        out.print(shown)
    if len(pairs) > _SIDE_BY_SIDE_ROWS and not full:
        say(plain(f"… {plural(len(pairs) - _SIDE_BY_SIDE_ROWS, 'more line')}; --full shows them.", "dim"))


def show_changes(changes: Iterable[Change], *, errors: bool = False) -> None:
    for change in changes:
        say(plain("changed  ", "yellow"), change.detail, errors=errors)


def show_curve(run: Run) -> None:
    counts = [(step.number, step.usage.context, step.usage.output) for step in run.branch()]
    widest = max((read or 0 for _, read, _ in counts), default=0)
    for number, read, written in counts:
        drawn = bar(read or 0, widest, _BAR_WIDTH)
        say(f"  step {number:<3} ", drawn, f" {count(read):>7} tokens read, {count(written)} written")
