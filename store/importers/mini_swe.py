"""mini-swe-agent's trajectories. Only their messages are the conversation: `info` and each `extra` are its own notes."""

from pathlib import Path
from typing import Any

from ...wire.dialects import DIALECTS, Dialect
from ...wire.jsontext import Json, as_number, as_object, as_text
from ...wire.messages import Message, ToolCall, pair
from ...wire.paths import with_value
from ...wire.reply import Failure, Reply
from .drafts import Draft, Supplied, bare_model, nearest_dialect, reply_body, run_id_of

_CHAT, _RESPONSES = DIALECTS["openai"], DIALECTS["openai-responses"]
_LIMITS = ("LimitsExceeded", "TimeExceeded")


def recognises(fields: Json) -> bool:
    is_named = as_text(fields.get("trajectory_format")).startswith("mini-swe-agent")
    return is_named or (isinstance(fields.get("messages"), list) and "model_stats" in as_object(fields.get("info")))


def is_side_file(path: Path) -> bool:
    """Whether it is the list of patches that a batch saves beside its trajectories."""
    return path.name == "preds.json" and any(path.parent.glob("*/*.traj.json"))


def read(trajectory: Json, supplied: Supplied) -> Draft:
    info = as_object(trajectory.get("info"))
    config = as_object(as_object(info.get("config")).get("model"))
    messages = [message for message in trajectory["messages"] if message.get("role") != "exit"]
    source = _RESPONSES if any(message.get("object") == "response" for message in messages) else _CHAT
    replies = [_reply(message, source) for message in messages]
    model = bare_model(config.get("model_name") or next((reply.model for reply in replies if reply), None))
    # A name that still has a router's prefix was sent to that router, which speaks OpenAI's API.
    dialect = source if source is _RESPONSES or "/" in (model or "") else nearest_dialect(model, supplied)

    started = next(filter(None, map(_sent_at, messages)), None)
    # It is saved again after every step, so the id comes from its beginning alone.
    first_reply = next((number for number, reply in enumerate(replies) if reply), len(messages))
    has_reply_id = any(reply and reply.id for reply in replies[: first_reply + 1])
    opening = [model, messages[: first_reply + 1] if has_reply_id else messages]
    tags = {"task": trajectory.get("instance_id"), "exit_status": info.get("exit_status") or None}
    draft = Draft(opening, supplied, at=started, name="mini-swe-agent", tags=tags)
    draft.former_id = run_id_of(trajectory)

    frame: Json = {"model": model} if model else {}
    for name, value in as_object(config.get("model_kwargs")).items():
        if name in dialect.parameters and name != "parallel_tool_calls":  # that is refused without tools
            frame = with_value(frame, dialect.parameters[name][0], value)
    if messages and messages[0].get("role") == "system":
        frame = dialect.with_system(frame, source.read_message(messages[0]).text)
        messages, replies = messages[1:], replies[1:]
    transcript = draft.transcript(dialect, frame)
    transcript.add(dialect.history(frame))

    calls: list[ToolCall] = []
    waiting: list[Message] = []
    for raw, reply in zip(messages, replies, strict=True):
        is_models = raw.get("role") == "assistant" or raw.get("object") == "response"
        if reply or is_models:
            transcript.add(_written(waiting, calls, dialect))
            said = reply.message if reply and raw.get("role") != "assistant" else source.read_message(raw)
            turn, waiting, calls = dialect.write_message(said), [], said.calls
            known = {"id": reply.id, "model": reply.model, "finish_reason": reply.finish_reason} if reply else {}
            response = reply_body(dialect, turn, reply and reply.usage, reply and reply.stop, **known)
            cost = as_number(as_object(raw.get("extra")).get("cost")) or (reply and reply.usage.cost) or None
            # A reply in the wrong format was paid for, but only the complaint about it joined the history.
            transcript.respond(response, turn if is_models else [], at=_sent_at(raw), cost=cost)
        if not is_models:
            waiting.append(source.read_message(raw))
    transcript.add(_written(waiting, calls, dialect))
    transcript.finish()
    _conclude(draft, info, as_object(as_object(info.get("config")).get("agent")))
    return draft


def _response(message: Json) -> Json:
    return (
        message if message.get("object") == "response" else as_object(as_object(message.get("extra")).get("response"))
    )


def _reply(message: Json, source: Dialect) -> Reply | None:
    return source.read_reply(response) if (response := _response(message)) else None


def _sent_at(message: Json) -> int | None:
    response = _response(message)
    seconds = as_number(response.get("created") or response.get("created_at"))
    return int(seconds * 1e6) if seconds and 0 < seconds < 2**33 else None


def _written(messages: list[Message], calls: list[ToolCall], dialect: Dialect) -> list[Json]:
    results = pair(calls, [result for message in messages for result in message.results])
    answers = [(call, result) for call, result in zip(calls, results, strict=True) if result]
    written = dialect.write_answers(answers) if answers else []
    return written + [raw for message in messages if not message.results for raw in dialect.write_message(message)]


def _conclude(draft: Draft, info: Json, limits: Json) -> None:
    stats: Any = as_object(info.get("model_stats"))
    status, cost = as_text(info.get("exit_status")), as_number(stats.get("instance_cost")) or None
    if not status:  # it is still running
        return
    if status == "Submitted":
        draft.end(status="ok", cost=cost)
        return
    failure: Failure = "exception"
    if status in _LIMITS:
        is_out_of_steps = 0 < (as_number(limits.get("step_limit")) or 0) <= (as_number(stats.get("api_calls")) or 0)
        failure = "step_cap" if is_out_of_steps else "budget"
    draft.end(status="failed", failure=failure, detail=status, cost=cost)
