"""Results of tau-bench and tau2-bench: the reward is the status, and the task's expected writes are the checks."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from ...runs.records import CallPattern, Expectations
from ...wire.changes import Changes
from ...wire.definitions import read_definitions
from ...wire.dialects import DIALECTS
from ...wire.errors import BadRecord
from ...wire.jsontext import Json, as_count, as_list, as_number, as_object, as_text, readable
from ...wire.messages import Message, Text, ToolCall, ToolResult, pair
from ...wire.paths import with_value
from ...wire.reply import Failure, Usage
from .drafts import Draft, Supplied, bare_model, microseconds, nearest_dialect
from .raw_requests import with_usual_role

# The benchmarks' tools that change their database, which is what a reward checks.
_WRITES = re.compile(r"(book|cancel|update|modify|exchange|return|send|enable|disable|refuel|resume|suspend)_")
_FAILURES: dict[str, Failure] = {"max_steps": "step_cap", "too_many_errors": "exception", "agent_error": "exception"}


def read_tau(result: Json, supplied: Supplied) -> Draft:
    messages, info = result["traj"], as_object(result.get("info"))
    if not isinstance(messages, list) or not all(
        isinstance(message, dict) and "role" in message for message in messages
    ):
        raise BadRecord("its `traj` is not a list of messages")
    messages, dialect = list(map(with_usual_role, messages)), DIALECTS["openai"]
    actions = as_list(as_object(info.get("task")).get("actions"))
    expected = [CallPattern(action["name"], as_object(action.get("kwargs"))) for action in actions]
    called = (call["function"]["name"] for message in messages for call in as_list(message.get("tool_calls")))
    domain = re.match(r"# (\w+) agent policy", as_text(messages[0].get("content")) if messages else "", re.IGNORECASE)
    writes = _writes(called, expected, supplied)
    name = f"tau-bench-{domain[1].lower()}" if domain else "tau-bench"
    draft = Draft(result, supplied, name=name, tags=_tags(result, result.get("reward")), writes=writes)
    transcript = draft.transcript(dialect, {})
    for message in messages:
        if message["role"] == "assistant":
            transcript.reply([message])
        else:
            transcript.add([message])
    transcript.finish()
    ran_out = "reward_info" in info and info["reward_info"] is None  # only an episode that ends by itself is scored
    failure: Failure | None = None
    if info.get("error"):
        failure = "exception"
    elif ran_out:
        failure = "step_cap"
    _conclude(draft, result.get("reward"), failure, as_text(info.get("error")))
    if "task" in info:
        draft.expect(_checks(expected, writes), "tau-bench")
    return draft


def read_tau2(simulation: Json, results: Json, tasks: dict[str, Json], supplied: Supplied) -> Draft:
    info = as_object(results.get("info"))
    agent, environment = as_object(info.get("agent_info")), as_object(info.get("environment_info"))
    # In telecom the user has tools too. The agent never sees those calls.
    messages = [
        message
        for message in map(with_usual_role, simulation["messages"])
        if message.get("requestor") != "user" and not (message["role"] == "user" and message.get("tool_calls"))
    ]
    task = tasks.get(str(simulation.get("task_id")))
    expected = [
        CallPattern(action["name"], _compared(action))
        for action in as_list(as_object(as_object(task).get("evaluation_criteria")).get("actions"))
        if action.get("requestor", "assistant") == "assistant"
    ]
    writes = _writes(
        (call["name"] for message in messages for call in as_list(message.get("tool_calls"))), expected, supplied
    )
    reward, domain = as_object(simulation.get("reward_info")).get("reward"), environment.get("domain_name")
    started, model = microseconds(simulation.get("start_time")), bare_model(agent.get("llm"))
    tags = _tags(simulation, reward) | {"domain": domain}
    draft = Draft(simulation, supplied, at=started, name=f"tau2-{domain or 'bench'}", tags=tags, writes=writes)

    dialect = nearest_dialect(model, supplied)
    settings = {key: value for key, value in as_object(agent.get("llm_args")).items() if key in dialect.parameters}
    frame: Json = {"model": model} if model else {}
    for key, value in settings.items():
        frame = with_value(frame, dialect.parameters[key][0], value)
    if defined := environment.get("tool_defs"):
        listed = [_definition(tool) for tool in (defined.values() if isinstance(defined, dict) else defined)]
        tools = read_definitions(listed, "tool_defs")
        frame = dialect.with_tools(frame, [tool.written(dialect, Changes()) for tool in tools])
    frame = dialect.with_system(frame, as_text(environment.get("policy")))
    transcript = draft.transcript(dialect, frame)
    transcript.add(dialect.history(frame))

    calls: list[ToolCall] = []
    previous = started
    for role, group in groupby(messages, lambda message: message["role"]):
        listed = list(group)
        if role == "tool":
            given = [
                ToolResult.of(result["id"], readable(result.get("content") or ""), result.get("error"))
                for result in listed
            ]
            answers = [(call, result) for call, result in zip(calls, pair(calls, given), strict=True) if result]
            transcript.add(dialect.write_answers(answers) if answers else [])
            for position, result in enumerate(pair(calls, given), 1):
                if result and result.flagged:
                    draft.tool_ran(position, is_error=True)
        for message in listed:
            finished = microseconds(message.get("timestamp"))
            if role != "tool":
                calls = [
                    ToolCall(call["id"], call["name"], call["arguments"]) for call in as_list(message.get("tool_calls"))
                ]
                speaker = role if role in ("assistant", "system") else "user"
                written = dialect.write_message(Message(speaker, (Text(as_text(message.get("content"))), *calls)))
                if role != "assistant" or (message is messages[0] and not message.get("usage")):  # a scripted greeting
                    transcript.add(written)
                else:
                    ms = (finished - previous) / 1000 if finished and previous and finished >= previous else None
                    transcript.reply(written, _usage(message), at=previous, ms=ms, cost=as_number(message.get("cost")))
            previous = finished or previous
    transcript.finish()
    ended_at, cost = microseconds(simulation.get("end_time")), as_number(simulation.get("agent_cost"))
    reason = as_text(simulation.get("termination_reason"))
    _conclude(draft, reward, _FAILURES.get(reason), reason if reason in _FAILURES else "", at=ended_at, cost=cost)
    if task:
        draft.expect(_checks(expected, writes), "tau2-bench")
    return draft


def _definition(tool: Json) -> Json:
    if "params" not in tool:
        return tool
    return {"name": tool["name"], "description": tool.get("doc") or "", "parameters": tool["params"]}


def _compared(action: Json) -> Json:
    arguments, compared = as_object(action.get("arguments")), action.get("compare_args")
    return arguments if compared is None else {key: value for key, value in arguments.items() if key in compared}


def _usage(message: Json) -> Usage:
    usage = as_object(message.get("usage"))
    read = as_count(usage.get("prompt_tokens"))
    return Usage(input=read, context=read, output=as_count(usage.get("completion_tokens")))


def _tags(result: Json, reward: Any) -> Json:
    return {"task": result.get("task_id"), "trial": result.get("trial"), "reward": reward}


def _writes(called: Iterable[str], expected: list[CallPattern], supplied: Supplied) -> list[str]:
    names = {*called, *(pattern.tool for pattern in expected), *(tool.spec.name for tool in supplied.tools)}
    return sorted(name for name in names if _WRITES.match(name))


def _checks(expected: list[CallPattern], writes: list[str]) -> Expectations:
    """A task also lists the reads of one way to solve it, but its reward does not ask for them."""
    due = [pattern for pattern in expected if pattern.tool in writes]
    return Expectations(due, [CallPattern(name) for name in writes if all(name != pattern.tool for pattern in due)])


def _conclude(
    draft: Draft, reward: Any, failure: Failure | None, detail: str, *, at: int | None = None, cost: float | None = None
) -> None:
    if isinstance(reward, str):
        raise BadRecord(f"its reward is the text {reward!r}, not a number")
    if (score := as_number(reward)) is None:
        draft.end(status="unknown", at=at, cost=cost)
    elif score >= 1 - 1e-6:
        draft.end(status="ok", at=at, cost=cost)
    else:
        draft.end(
            status="failed",
            failure=failure or "check",
            detail=detail or f"the benchmark's reward is {score:g}",
            at=at,
            cost=cost,
        )
