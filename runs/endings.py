"""Whether a run that ends on a tool call has given its answer, or was stopped before it could."""

import re

from ..wire.messages import ToolCall, ToolChoice, ToolSpec
from .run import Step

# What frameworks, and people with a loop of their own, call the tool that ends a run.
_CLOSING_NAME = re.compile(
    r"(^|_)final(_|$)|structured_?(output|response)|json_tool_call|attempt_completion|(^|_)to_human"
    r"|^(submit|finish|respond|answer|done|terminate|escalate)(_(answer|result|response|task|solution|to_user))?$"
    r"|^(task_(complete|done)|complete_task|end_(call|chat|conversation|turn))$",
    re.IGNORECASE,
)
_CLOSING_DESCRIPTION = re.compile(
    r"final (answer|response|result)|structured ?output|ends (this|the) conversation", re.IGNORECASE
)


def unanswered_calls(last: Step) -> list[ToolCall]:
    """The calls that a run's last step left open. None, if one of them is itself the answer."""
    calls = [made.call for made in last.calls if made.result is None]
    if not calls:
        return []
    request = last.whole_request(strict=False)
    tools, choice = last.dialect.tools(request), last.dialect.tool_choice(request)
    return [] if any(_is_answer(call, tools, choice) for call in calls) else calls


def _is_answer(call: ToolCall, tools: list[ToolSpec], choice: ToolChoice) -> bool:
    others = [tool.name for tool in tools if tool.name != call.name]
    is_forced = choice.mode == "required"
    if choice.name == call.name or (is_forced and not others):
        return True
    # Structured output is offered as a tool that is named after its class.
    if _is_class_name(call.name) and (is_forced or not any(map(_is_class_name, others))):
        return True
    description = next((tool.description for tool in tools if tool.name == call.name), "")
    return bool(_CLOSING_NAME.search(call.name) or _CLOSING_DESCRIPTION.search(description))


def _is_class_name(name: str) -> bool:
    return name[:1].isupper() and name.isalnum() and not name.isupper()
