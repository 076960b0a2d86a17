"""Harbor's Agent Trajectory Interchange Format, in and out."""

from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import msgspec

from ...runs.run import Run
from ...runs.steps import Step
from ...wire.changes import Changes
from ...wire.definitions import read_definitions
from ...wire.dialects import DIALECTS
from ...wire.errors import BadRecord
from ...wire.jsontext import Json, as_count, as_list, as_number, as_object, as_text, readable
from ...wire.messages import Media, Message, Opaque, Plan, Text, Thinking, ToolCall, ToolResult, describe, pair
from ...wire.reply import Usage
from ...wire.turns import turn_key
from .drafts import Draft, Supplied, bare_model, microseconds, nearest_dialect

_NO_RESULT = "[the trajectory holds no result of its own for this call]"


def read_atif(trajectory: Json, supplied: Supplied) -> Draft:
    if not as_text(trajectory["schema_version"]).startswith("ATIF-v1."):
        raise BadRecord(f"it is {trajectory['schema_version']}, and Runback reads ATIF-v1")
    agent, steps = as_object(trajectory.get("agent")), trajectory["steps"]
    for number, step in enumerate(steps, 1):
        if step["source"] not in ("system", "user", "agent"):
            raise BadRecord(f"step {number} has the source {step['source']!r}, which is none of system, user, agent")
    model = bare_model(agent.get("model_name") or next((s["model_name"] for s in steps if s.get("model_name")), None))
    started = next(filter(None, (microseconds(step.get("timestamp")) for step in steps)), None)
    draft = Draft(trajectory, supplied, at=started, name=agent.get("name"), conversation=trajectory.get("session_id"))
    dialect = nearest_dialect(model, supplied)
    frame: Json = {"model": model} if model else {}
    if defined := agent.get("tool_definitions"):
        tools = read_definitions(defined, "tool_definitions")
        frame = dialect.with_tools(frame, [tool.written(dialect, Changes()) for tool in tools])
    opening = next((index for index, step in enumerate(steps) if step["source"] != "system"), len(steps))
    frame = dialect.with_system(frame, "\n\n".join(_text(step.get("message")) for step in steps[:opening]))
    transcript = draft.transcript(dialect, frame)
    transcript.add(dialect.history(frame))

    for step in steps[opening:]:
        said, calls = Text(_text(step.get("message"))), [_call(call) for call in as_list(step.get("tool_calls"))]
        if step["source"] != "agent":
            role = "system" if step["source"] == "system" and dialect.takes_later_system else "user"
            transcript.add(dialect.write_message(Message(role, (said,))) if said.text else [])
        else:
            thought = [Thinking(text)] if (text := as_text(step.get("reasoning_content"))) else []
            turn = dialect.write_message(Message("assistant", (*thought, said, *calls)))
            if step.get("is_copied_context"):  # another trajectory made this call
                transcript.add(turn)
            else:
                metrics = as_object(step.get("metrics"))
                facts = {
                    "at": microseconds(step.get("timestamp")),
                    "cost": as_number(_figure(metrics, "cost_usd")),
                }
                transcript.reply(turn, _usage(metrics), model=bare_model(step.get("model_name")), **facts)
        results, others = _observed(step, calls)
        if calls and (any(results) or step is not steps[-1]):
            answers = [
                (call, result or ToolResult.of(call.id, _NO_RESULT))
                for call, result in zip(calls, results, strict=True)
            ]
            transcript.add(dialect.write_answers(answers))
        for text in others:
            transcript.add(dialect.write_text(text))
    transcript.finish()
    ours = as_object(as_object(trajectory.get("extra")).get("runback"))
    if ours.get("status") in ("ok", "failed"):
        draft.end(status=ours["status"], failure="check" if ours["status"] == "failed" else None)
    return draft


def _call(call: Json) -> ToolCall:
    return ToolCall.from_text(as_text(call.get("tool_call_id")), call["function_name"], call.get("arguments"))


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return readable(content or "")
    # An image is a path beside the trajectory, and a file does not choose what Runback reads.
    return "\n".join(as_text(part.get("text")) or f"[{part.get('type')}]" for part in map(as_object, content))


def _observed(step: Json, calls: list[ToolCall]) -> tuple[list[ToolResult | None], list[str]]:
    """The calls' results, and whatever else the agent was shown. Results without an id go to the calls in order."""
    observed = [
        seen for seen in as_list(as_object(step.get("observation")).get("results")) if seen.get("content") is not None
    ]
    named = {call.id for call in calls}
    results = pair(
        calls,
        [
            ToolResult.of(seen["source_call_id"], _text(seen["content"]))
            for seen in observed
            if seen.get("source_call_id") in named
        ],
    )
    others = [_text(seen["content"]) for seen in observed if seen.get("source_call_id") not in named]
    for index, call in enumerate(calls):
        if results[index] is None and others:
            results[index] = ToolResult.of(call.id, others.pop(0))
    return results, [text for text in others if text]


def _figure(metrics: Json, name: str) -> float | None:
    """A number in quotes is read as that number."""
    try:
        return msgspec.convert(metrics.get(name), float | None, strict=False)
    except msgspec.ValidationError:
        raise BadRecord(f"its {name} is {metrics[name]!r:.40}, which is not a number") from None


def _usage(metrics: Json) -> Usage:
    read = as_count(_figure(metrics, "prompt_tokens"))
    return Usage(
        input=read,
        context=read,
        output=as_count(_figure(metrics, "completion_tokens")),
        cache_read=as_count(_figure(metrics, "cached_tokens")),
        cache_write=as_count(_figure(as_object(metrics.get("extra")), "cache_creation_input_tokens")),
    )


def write_atif(run: Run) -> Json:
    """The run's main branch."""
    run.require_transcript()
    branch = run.branch()
    body = branch[-1].whole_request(strict=False) if branch else {}
    dialect = branch[-1].dialect if branch else DIALECTS["openai"]
    steps: list[Json] = [{"source": "system", "message": system}] if (system := dialect.system(body)) else []
    groups = [
        (from_model, list(group)) for from_model, group in groupby(run.transcript, lambda m: m.role == "assistant")
    ]
    unplaced = [step for step in branch if step.reply]
    for index, (from_model, messages) in enumerate(groups):
        if not from_model:
            for message in messages:
                if said := [describe(part) for part in message.parts if isinstance(part, Text | Media | Opaque)]:
                    steps.append(
                        {"source": "system" if message.role == "system" else "user", "message": "\n\n".join(said)}
                    )
            continue
        turn = Message.joined(messages)
        made_by = next(
            (step for step in unplaced if step.reply and turn_key(step.reply.message) == turn_key(turn)), None
        )
        unplaced = unplaced[unplaced.index(made_by) + 1 :] if made_by else unplaced
        following = groups[index + 1][1] if index + 1 < len(groups) else []
        steps.append(_agent_step(turn, [result for message in following for result in message.results], made_by))

    agent: Json = {
        "name": run.name or "agent",
        "version": "unknown",
        "model_name": branch[-1].model if branch else None,
    }
    agent["tool_definitions"] = [DIALECTS["openai"].write_tool(tool, Changes()) for tool in dialect.tools(body)] or None
    measured = [step["metrics"] for step in steps if "metrics" in step]
    totals = {
        f"total_{name}": sum(metrics[name] for metrics in measured)
        for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")
        if measured and all(name in metrics for metrics in measured)
    }
    return {
        "schema_version": "ATIF-v1.6",
        "session_id": run.run_id,
        "agent": _given(agent),
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": totals | {"total_steps": len(steps)},
        "extra": {"runback": _given({"status": run.status, "failure": run.failure, "tags": run.tags})},
    }


def _agent_step(turn: Message, results: list[ToolResult], made_by: Step | None) -> Json:
    said = [*(part.text for part in turn.parts if isinstance(part, Plan)), turn.text]
    observed = [
        {"source_call_id": result.call_id, "content": result.text} for result in pair(turn.calls, results) if result
    ]
    step: Json = {
        "source": "agent",
        "message": "\n\n".join(filter(None, said)),
        "reasoning_content": "\n".join(part.text for part in turn.parts if isinstance(part, Thinking)) or None,
        "tool_calls": [
            {
                "tool_call_id": call.id,
                "function_name": call.name,
                "arguments": call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments},
            }
            for call in turn.calls
        ]
        or None,
        "observation": {"results": observed} if observed else None,
    }
    if made_by is None:
        return _given(step | {"is_copied_context": True})
    usage, at = made_by.usage, made_by.started_at
    metrics = {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "cached_tokens": usage.cache_read,
        "cost_usd": made_by.cost_usd,
        "extra": {"cache_creation_input_tokens": usage.cache_write} if usage.cache_write else None,
    }
    timestamp = datetime.fromtimestamp(at / 1e6, UTC).isoformat() if at else None
    return _given(step | {"timestamp": timestamp, "model_name": made_by.model, "metrics": _given(metrics) or None})


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
