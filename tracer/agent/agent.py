"""`Agent`: a tool-using loop with guards, traced and stored."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...runs.display import html
from ...runs.display.wording import facts, plural
from ...runs.prices import is_priced
from ...wire import extras
from ...wire.changes import Changes
from ...wire.jsontext import Json
from ...wire.reply import Failure
from ...wire.turns import turns_from_end
from .. import settings
from ..capture import scope
from ..sdks.clients import Sender
from .drivers import Driver
from .loop import Ending, Halt, Limits, Loop, Strategy, converse
from .toolbox import Toolbox, error_result
from .tools import Tool

Check = Callable[[str], object]
JsonValue: TypeAlias = "str | int | float | bool | Sequence[JsonValue] | Mapping[str, object] | None"


@dataclass(frozen=True)
class Result:
    """What `Agent.run` returns: the answer, and the conversation that led to it."""

    text: str
    citations: list[Json]  # as the provider gave them
    messages: list[Json]  # as the API spells them; pass them to `run` to go on
    run_id: str
    steps: int
    finish_reason: str | None
    failure: Failure | None = None

    def _repr_html_(self) -> str:
        return html.paragraphs(
            [self.text], facts(f"Run {self.run_id}", self.failure or "ok", plural(self.steps, "step"))
        )


class RunFailed(Exception):
    """The run ended without an acceptable answer. `result` holds all that it had."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result, self.failure = result, result.failure

    def __str__(self) -> str:
        return self.args[0]


class Agent:
    """Runs a model and its tools until the model answers. One agent can serve many runs at once.

    Args:
        client: A client of Anthropic, Cohere, OpenAI, Gemini or Bedrock, sync or async.
        api: `openai-responses` or `cohere-v1`, where the client's usual API is not the one wanted.
        max_steps: Model calls per run.
        max_total_tokens: Billed input and output per run. No step starts once it is reached.
        max_cost: US dollars per run. No step starts once it is reached.
        tool_timeout: Seconds. An async tool is cancelled; a sync one is left to finish unheard.
        max_result_bytes: A longer result is cut, and says so.
        check: Given the answer's text. A false value or an AssertionError fails the run.
        parameters: Further request fields in the API's own words, such as `max_tokens` or `tool_choice`.
    """

    def __init__(
        self,
        client: Any,
        *,
        model: str,
        system: str | None = None,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        name: str = "agent",
        api: str | None = None,
        max_steps: int = 8,
        max_total_tokens: int | None = None,
        max_cost: float | None = None,
        tool_timeout: float | None = None,
        max_result_bytes: int | None = None,
        check: Check | None = None,
        headers: Mapping[str, str] | None = None,
        **parameters: JsonValue,
    ) -> None:
        extras.require("agent")
        sender = Sender(client, api, needs_records=False)
        self._dialect = dialect = sender.dialect
        guards = (max_steps, max_total_tokens, max_cost, tool_timeout, max_result_bytes)
        if any(limit is not None and limit <= 0 for limit in guards):
            raise ValueError("max_steps, the budgets, tool_timeout and max_result_bytes must be above zero.")
        if max_cost is not None and not is_priced(model, dialect.provider, sender.base_url):
            raise ValueError(f"{model} has no known price, so max_cost cannot be enforced. Use max_total_tokens.")
        toolbox = Toolbox(tools, timeout=tool_timeout, max_result_bytes=max_result_bytes)
        for named in toolbox.tools:
            if not re.fullmatch(dialect.tool_name_pattern, named):
                raise ValueError(
                    f"{dialect.api} refuses the tool name {named!r}. Give it one with tracer.tool(name=…)."
                )
        defined = [dialect.write_tool(tool.spec, Changes()) for tool in toolbox.tools.values()]
        request = dialect.with_parameters({"model": model, **dialect.required_defaults} | parameters, parameters)
        self._request = dialect.with_tools(request, defined) if defined else request
        self._driver = Driver(sender, toolbox, headers or {})
        self._limits = Limits(max_steps, max_total_tokens, max_cost, sender.base_url)
        self._name, self._system, self._check = name, system, check
        self._writes = [tool.name for tool in toolbox.tools.values() if tool.read_only is False]
        settings.current()  # fixes where the store is, before the program changes directory

    def run(
        self,
        prompt: str | Sequence[Json],
        *,
        messages: Sequence[Json] = (),
        check: Check | None = None,
        conversation: object = None,
        tags: Mapping[str, object] | None = None,
    ) -> Result:
        """Answers `prompt` (text, or messages in the API's form), after `messages` if the conversation has begun."""
        if self._driver.sender.is_async:
            raise TypeError("This agent has an async client: use `await agent.arun(…)`.")
        with scope.named(self._name, conversation, tags, writes=self._writes, span_default="steps") as run:
            ending = self._driver.drive(self._loop(prompt, messages))
            with _Judging(ending, check or self._check) as judging:
                judging.verdict = judging.ask()
            return _conclude(run, ending, judging.halt)

    async def arun(
        self,
        prompt: str | Sequence[Json],
        *,
        messages: Sequence[Json] = (),
        check: Check | None = None,
        conversation: object = None,
        tags: Mapping[str, object] | None = None,
    ) -> Result:
        """`run` on an async client. Tools and the check may be sync or async."""
        if not self._driver.sender.is_async:
            raise TypeError("This agent has a sync client: use `agent.run(…)`, or give it an async client.")
        with scope.named(self._name, conversation, tags, writes=self._writes, span_default="steps") as run:
            ending = await self._driver.adrive(self._loop(prompt, messages))
            with _Judging(ending, check or self._check) as judging:
                verdict = judging.ask()
                judging.verdict = await verdict if inspect.isawaitable(verdict) else verdict
            return _conclude(run, ending, judging.halt)

    def _loop(self, prompt: str | Sequence[Json], earlier: Sequence[Json]) -> Loop:
        dialect, history = self._dialect, list(earlier)
        last = next(turns_from_end(dialect.read_message, history), [None])[0]
        if isinstance(prompt, str) and last and last.end == len(history) and (calls := last.message.calls):
            # A failed run can end on calls that never ran, and no API takes a call without its result.
            history += dialect.write_answers([(call, error_result(call, "This call was not run.")) for call in calls])
        history += dialect.write_text(prompt) if isinstance(prompt, str) else prompt
        body = dialect.with_history(self._request, history)
        return converse(
            dialect.with_system(body, self._system) if self._system else body, Strategy(dialect), self._limits
        )


class _Judging:
    """Puts an answer to the user's check, whether that returns its verdict or asserts it."""

    def __init__(self, ending: Ending, check: Check | None) -> None:
        self.halt, self._ending, self._check = ending.halt, ending, None if ending.halt.failure else check
        self.verdict: object = True

    def ask(self) -> Any:
        return self._check(self._ending.replies[-1].message.text) if self._check else True

    def __enter__(self) -> "_Judging":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if inspect.iscoroutine(self.verdict):
            self.verdict.close()
            raise TypeError("An async check needs `arun`.")
        if isinstance(error, AssertionError) or (error is None and not self.verdict):
            self.halt = Halt("check", str(error or "") or "the answer did not pass its check")
        return isinstance(error, AssertionError)


def _conclude(run: scope.Scope, ending: Ending, halt: Halt) -> Result:
    # An answer that was paused on the server comes in several replies.
    answer = ending.replies[-1:]
    for reply in reversed(ending.replies[:-1]):
        if reply.stop != "pause":
            break
        answer.insert(0, reply)
    result = Result(
        text="".join(reply.message.text for reply in answer),
        citations=[citation for reply in answer for citation in reply.citations],
        messages=ending.messages,
        run_id=run.id,
        steps=len(ending.replies),
        finish_reason=answer[-1].finish_reason if answer else None,
        failure=halt.failure,
    )
    if halt.failure:
        run.fail(halt.detail, failure=halt.failure)
        raise RunFailed(f"Run {run.id} failed ({halt.failure}): {halt.detail}. See: runback show {run.id}", result)
    return result
