"""Whether a run that ends on a tool call has given its answer, or was stopped before it could."""

import re

from ..wire.messages import ToolCall, ToolChoice, ToolSpec
from .run import Step

# What frameworks, and people with a loop of their own, call the tool that ends a run.
_CLOSING_NAME = re.compile(
    r"final_?(answer|result|output|response)\w*|structured_?(output|response)|json_tool_call|attempt_completion"
    r"|(submit|finish|respond|answer|done|terminate|escalate)(_(answer|result|response|task|solution|to_user))?"
    r"|task_(complete|done)|complete_task|end_(call|chat|conversation|turn)|\w+_to_human\w*",
    re.IGNORECASE,
)
_CLOSING_DESCRIPTION = re.compile(r"final answer|structured ?output|ends (this|the) conversation", re.IGNORECASE)


def unanswered_calls(last: Step) -> list[ToolCall]:
    """The calls that a run's last step left open. None, if one of them is itself the answer."""
    calls = [made.call for made in last.calls if made.result is None]
    if not calls:
        return []
    request = last.whole_request(strict=False)
    tools, choice = last.dialect.tools(request), last.dialect.tool_choice(request)
    ordinary = _gone_on_after(last)
    return [] if any(call.name not in ordinary and _is_answer(call, tools, choice) for call in calls) else calls


def _gone_on_after(last: Step) -> set[str]:
    """The tools that were answered without error since the user last spoke. The loop does not end on those."""
    names: set[str] = set()
    step = last
    while (earlier := step.follows) and earlier.calls and not _user_speaks(step):
        names.update(made.call.name for made in earlier.calls if made.result and not made.is_error)
        step = earlier
    return names


def _user_speaks(step: Step) -> bool:
    newest = step.dialect.history(step.recent_request)[-1:]
    return any(message.role == "user" and message.text for message in map(step.read, newest))


def _is_answer(call: ToolCall, tools: list[ToolSpec], choice: ToolChoice) -> bool:
    is_forced, is_alone = choice.mode == "required", all(tool.name == call.name for tool in tools)
    if choice.name == call.name or (is_forced and is_alone):
        return True
    # Structured output is offered as a tool that is named after its class.
    if _is_class_name(call.name) and (is_forced or is_alone):
        return True
    description = next((tool.description for tool in tools if tool.name == call.name), "")
    return bool(_CLOSING_NAME.fullmatch(call.name) or _CLOSING_DESCRIPTION.search(description))


def _is_class_name(name: str) -> bool:
    return name[:1].isupper() and name.isalnum() and not name.isupper()
