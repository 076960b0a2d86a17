"""The rows behind the views, derived from a run."""

import json
from typing import NamedTuple

import msgspec

from ...runs.display.outline import question_among, question_of
from ...runs.records import Figures, Label, now
from ...runs.run import Run
from ...runs.steps import Call, Step, elapsed_ms
from ...wire.jsontext import Json, dumps, loads
from ..contents import Contents
from . import growth

_QUESTION_LENGTH = 300
_NO_TEXT = {
    "reply_digest",
    "continues",
    "plan",
    "text",
    "error",
    "arguments",
    "result",
    "question",
    "follow_up",
    "detail",
    "reason",
    "expectations",
}


class Rows(NamedTuple):
    run: Json
    steps: list[Json]
    calls: list[Json]
    messages: list[Json]
    labels: list[Json]

    def without_text(self) -> "Rows":
        def blank(row: Json) -> Json:
            return {key: None if key in _NO_TEXT else value for key, value in row.items()}

        return Rows(
            blank(self.run),
            list(map(blank, self.steps)),
            list(map(blank, self.calls)),
            [],
            list(map(blank, self.labels)),
        )

    def figures(self) -> Figures:
        bare = self.without_text()
        return Figures(run=self.run["run_id"], summary=bare.run, steps=bare.steps, calls=bare.calls)


def derive(run: Run, stored_bytes: int = 0, *, omitted_characters: int = 0) -> Rows:
    """`omitted_characters` were cut out of each request's history, if the run is an excerpt."""
    about = {
        "run_id": run.run_id,
        "name": run.name,
        "origin": run.origin,
        "parent_id": run.parent_id,
        "replay_of": run.replay_of,
        "conversation_id": run.conversation_id,
        "trace_id": run.trace_id,
        "status": run.status,
        "failure": run.failure,
        "detail": run.detail,
        "started_at": run.started_at,
        "tags": run.tags,
        "marked_step": run.marked_step,
        "note": run.note,
        "outcome": run.replay and run.replay.outcome,
        "trial": run.replay and run.replay.trial,
        "cause": run.replay and run.replay.cause,
        "stored_bytes": stored_bytes,
        "has_transcript": run.figures is None,
    }
    labels = [label_row(label) for label in run.labels]
    if run.figures:
        return Rows(
            _without_negative_duration(run.figures.summary | about),
            list(map(_without_negative_duration, run.figures.steps)),
            list(map(_without_negative_duration, run.figures.calls)),
            [],
            labels,
        )

    branch = run.branch()
    turns = {step: turn for turn, step in enumerate(branch, 1)}
    grown = growth.measure(run, omitted_characters)
    reads = growth.result_reads(run, grown)
    steps = [_step_row(run, step, turns.get(step), grown.get(step)) for step in run.steps]
    calls = [_call_row(run, call) | reads.get((call.step, call.position), {}) for call in run.tool_calls]
    main = steps[run.steps.index(branch[-1])] if branch else {}
    messages, question = _message_rows(run, branch)
    summary = about | totals([] if run.missing_records > run.incomplete_records or run.needs_upgrade else steps)
    summary |= {
        "api": main.get("api"),
        "provider": main.get("provider"),
        "model": next((row["model"] for row in reversed(steps) if row["turn"] and row["answered"]), main.get("model")),
        "duration_ms": elapsed_ms(run.started_at, run.ended_at),
        "steps": len(steps),
        "tool_calls": len(calls),
        "question": question,
        "follow_up": _follow_up(branch, question),
        "tools_version": run.tools_version,
        "prompt_version": run.prompt_version,
        "updated_at": run.ended_at or run.started_at or run.imported_at or now(),
    }
    if run.stated_cost is not None:
        summary["cost_usd"] = run.stated_cost
    return Rows(summary, steps, calls, messages, labels)


def derive_stored(run_id: str, stored: Contents) -> tuple[Run, Rows]:
    run = stored.run(run_id)
    try:
        return run, derive(run, stored.size)
    except Exception as error:  # one run that cannot be read must not stop every later fold; its records are kept
        run = stored.run_without_steps(run_id, error)
        return run, derive(run, stored.size)


def totals(steps: list[Json]) -> Json:
    """Over the steps that were answered. A sum with an unknown part is unknown."""
    summed = {
        name: [row.get(name) for row in steps if row["answered"]]
        for name in ("input_tokens", "output_tokens", "cost_usd")
    }
    return {name: sum(filter(None, parts)) if parts and None not in parts else None for name, parts in summed.items()}


def _step_row(run: Run, step: Step, turn: int | None, grown: growth.Growth | None) -> Json:
    reply, usage, charge = step.reply, step.usage, step.charge
    return {
        "run_id": run.run_id,
        "step": step.number,
        "follows": step.follows and step.follows.number,
        "turn": turn,
        "fidelity": step.fidelity,
        "api": step.api,
        "provider": step.provider,
        "model": step.model,
        "started_at": step.started_at,
        "duration_ms": step.duration_ms,
        "attempts": len(step.attempts),
        "plan": reply and reply.message.plan,
        "text": reply.message.text or None if reply and not reply.message.calls else None,
        "finish_reason": reply and reply.finish_reason,
        "error": step.error or ("the stream was left early" if reply and reply.stop == "left" else None),
        "input_tokens": usage.input,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "output_tokens": usage.output,
        "context_tokens": usage.context,
        "cache_write_1h_tokens": usage.cache_write_1h,
        "response_id": reply and reply.id,
        "answered": reply is not None,
        "reply_digest": growth.reply_digest(step),
        "continues": step.continued_reply,
        **_growth_fields(step, grown),
        "cost_usd": charge.total,
        "input_cost_usd": charge.input,
        "uncached_cost_usd": charge.uncached,
    }


def _growth_fields(step: Step, grown: growth.Growth | None) -> Json:
    if grown is None:
        return {"read_tokens": step.usage.context, "written_tokens": step.usage.output}
    rate = grown.read / sum(grown.size) if grown.read is not None and any(grown.size) else None
    written, before = step.usage.output, step.follows.started_at if step.follows else None
    if written is None and step.reply:
        written = round(growth.characters(step.reply.message) / growth.CHARACTERS_PER_TOKEN)
    return {
        "read_tokens": grown.read,
        "written_tokens": written,
        "added_tokens": grown.added,
        "system_tokens": None if rate is None else round(grown.size.system * rate),
        "tools_tokens": None if rate is None else round(grown.size.tools * rate),
        "history_characters": grown.size.history,
        "prefix": grown.prefix,
        "prefix_change": grown.prefix_change,
        "idle_ms": elapsed_ms(before, step.started_at),
    }


def _without_negative_duration(row: Json) -> Json:
    """A duration below zero was measured across a clock that was stepped back, so the true one is unknown."""
    return row | {"duration_ms": None} if (row.get("duration_ms") or 0) < 0 else row


def _call_row(run: Run, call: Call) -> Json:
    row = {
        "run_id": run.run_id,
        "step": call.step,
        "position": call.position,
        "name": call.call.name,
        "arguments": dumps(call.call.arguments).decode(),
        "result": _result_as_json(call),
        "result_bytes": call.result and len(call.result.text.encode("utf-8", "replace")),
        "is_error": call.is_error,
        "duration_ms": call.ran and call.ran.ms,
        "source": call.source,
        "lender_id": call.ran and call.ran.lender,
    }
    return _without_negative_duration(row)


def _result_as_json(call: Call) -> str | None:
    """Always JSON that a database can read, since one row that it cannot would fail a whole query."""
    if call.result is None:
        return None
    try:
        return msgspec.json.encode(call.result_json).decode()
    except UnicodeEncodeError:  # half of a surrogate pair
        whole = json.dumps(call.result_json, ensure_ascii=False).encode("utf-8", "replace")
        return dumps(loads(whole)).decode()
    except RecursionError:
        return dumps(call.result.text.encode("utf-8", "replace").decode()).decode()


def label_row(label: Label) -> Json:
    return {
        "run_id": label.run,
        "name": label.name,
        "given_by": label.given_by,
        "author": label.author,
        "passed": label.passed,
        "score": label.score,
        "category": label.category,
        "step": label.step,
        "reason": label.reason,
        "expectations": dumps(label.expectations).decode() if label.expectations else None,
        "fingerprint": label.fingerprint,
        "sample": label.sample,
        "labelled_at": label.at or None,
    }


def _follow_up(branch: list[Step], question: str | None) -> str | None:
    """A later turn of a conversation resends the first `question`, and has one of its own."""
    asked = question_of(branch[0])[:_QUESTION_LENGTH] if branch else ""
    return asked if asked and asked != question else None


def _message_rows(run: Run, branch: list[Step]) -> tuple[list[Json], str | None]:
    rows: list[Json] = []
    opening: list[str] = []  # what the user said before the model first replied to it
    is_answered = False
    if not branch:
        return rows, None
    dialect, pieces = branch[-1].dialect, branch[-1].attempts[-1].pieces
    for position, raw in enumerate(run.messages, 1):
        message, piece = pieces.read(dialect, raw), pieces.number_of(raw)
        body = None if piece else dumps(raw).decode()
        rows.append({"run_id": run.run_id, "position": position, "role": message.role, "piece": piece, "body": body})
        is_answered |= bool(opening) and message.role == "assistant"
        if not is_answered and message.role == "user" and message.text:
            opening.append(message.text)
    return rows, question_among(opening)[:_QUESTION_LENGTH] or None
