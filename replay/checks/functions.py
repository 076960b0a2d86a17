"""A user's own function as a check."""

import dis
import inspect
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import FunctionType
from typing import Any

from ...runs.run import Run
from ..spec.checks import CheckFunction, Checks, Pattern
from ..spec.keywords import Keywords, text, wrong_type
from ..spec.loading import awaited
from .base import PASSED, Check, Context, Judgement, failed
from .user_code import instructions_of, is_library, is_own, reached_by


class Fault:
    """What a check function returns for a run that went wrong. Like `False`, it is a false value.

    `step` is where it went wrong. `expect_call` and `forbid_call` say what should have happened there, as a tool's
    name or a pair of a name and some arguments. A scan stores all of these, for `compare` and `test` to use.
    """

    def __init__(
        self,
        reason: str,
        *,
        step: int | None = None,
        expect_call: Pattern | Iterable[Pattern] | None = None,
        forbid_call: Pattern | Iterable[Pattern] | None = None,
    ) -> None:
        if step is not None and (type(step) is not int or step < 1):
            raise wrong_type("A Fault's step", "a step's number, such as call.step", step)
        self.reason = text("A Fault's reason", reason)
        self.step = step
        self.expectations = Checks.read(Keywords({"expect_call": expect_call, "forbid_call": forbid_call})).expectations

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"Fault({self.reason!r}, step={self.step})"


class FunctionCheck(Check):
    """`--check`."""

    def __init__(self, function: CheckFunction) -> None:
        self._function = function
        self._name = function_name(function)

    @classmethod
    def of(cls, context: Context) -> Sequence[Check]:
        return [cls(function) for function in context.given.functions]

    def conclude(self, run: Callable[[], Run]) -> Judgement:
        name, finished = self._name, run()
        try:
            verdict = awaited(self._function(finished))
            passes = bool(verdict)
        except AssertionError as error:
            return failed(f"the check {name} failed: {error}" if str(error) else f"the check {name} failed")
        except (Exception, SystemExit) as error:
            return _broke(f"The check {name} raised {type(error).__name__}: {error}", _place_of(error))
        if isinstance(verdict, Fault):
            return self._found(verdict, finished)
        if verdict is None and _only_speaks_of_faults(self._function):
            return PASSED
        # Python takes each of these as true, whatever it holds.
        holds_a_failure = isinstance(verdict, tuple | list) and any(isinstance(item, Fault) for item in verdict)
        is_pair = isinstance(verdict, tuple) and any(item is False for item in verdict)
        is_report = isinstance(verdict, Mapping) and any(item is False for item in verdict.values())
        is_unfinished = isinstance(verdict, Iterator | AsyncIterator) or inspect.isroutine(verdict)
        # A text may be a reason, as in `return "refund too big"`, or a true value, as in `return run.text`.
        is_own_wording = isinstance(verdict, str) and bool(verdict) and not _is_quoted(verdict, finished)
        if holds_a_failure or is_pair or is_report or is_unfinished or is_own_wording:
            return _broke(f"The check {name} returned a {type(verdict).__name__}. Return True, False or one Fault.")
        return PASSED if passes else failed(f"the check {name} returned {verdict!r}")

    def _found(self, fault: Fault, run: Run) -> Judgement:
        if fault.step is not None and not any(step.number == fault.step for step in run.steps):
            return _broke(f"The check {self._name} found a fault at step {fault.step}, and the run has no such step.")
        return replace(failed(fault.reason, fault.step), expectations=fault.expectations)


def function_name(function: CheckFunction) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _is_quoted(text: str, run: Run) -> bool:
    """Whether the run holds the text."""
    said = [step.reply.message.text for step in run.steps if step.reply]
    called = [f"{made.name} {made.arguments} {made.result.text if made.result else ''}" for made in run.tool_calls]
    return any(text in part for part in (*said, *called))


def _broke(reason: str, place: str | None = None) -> Judgement:
    return Judgement("unknown", reason, cause="check", is_error=True, place=place)


def _place_of(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through."""
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in frames if not is_library(frame.f_code.co_filename)]
    frame, line = (own or frames)[-1]
    return f"{frame.f_code.co_filename}:{line}"


def _only_speaks_of_faults(function: CheckFunction) -> bool:
    """Whether `None` from it means that it found nothing: it asserts, or returns a Fault or False, and else just ends.

    From another function, which may return `True` or what `re.search` gives, `None` is a false value like any.
    """
    if not (own := _plain_function(function)):
        return False
    if _uses_fault(own, set()):
        return True
    called = _own_functions_used_by(own)
    if own.__name__ == "<lambda>" and len(called) == 1:  # it only passes the run on, as in `lambda run: fits(run, 5)`
        own = called[0]
    return all(_returns_nothing_true(*pair) for pair in pairwise(dis.get_instructions(own)))


def _returns_nothing_true(before: dis.Instruction, instruction: dis.Instruction) -> bool:
    if instruction.opname == "RETURN_CONST":
        return not instruction.argval
    if instruction.opname == "RETURN_VALUE":
        is_constant = before.opname in ("LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_SMALL_INT")  # by Python's version
        return is_constant and not before.argval and not instruction.is_jump_target
    return True


def _uses_fault(function: FunctionType, seen: set[FunctionType]) -> bool:
    """Itself, or through the user's other functions."""
    seen.add(function)
    if any(instruction.argval == "Fault" for instruction in instructions_of(function.__code__)):
        return True
    return any(used not in seen and _uses_fault(used, seen) for used in _own_functions_used_by(function))


def _own_functions_used_by(function: FunctionType) -> list[FunctionType]:
    functions = (_plain_function(value) for value in reached_by(function) if not isinstance(value, type))
    return [found for found in functions if found and is_own(found)]


def _plain_function(value: Any) -> FunctionType | None:
    """What runs when it is called, behind any decorator, partial, method or callable object."""
    if not callable(value):
        return None
    value = inspect.unwrap(value)
    if isinstance(value, partial):
        return _plain_function(value.func)
    candidates = (getattr(value, "__func__", value), type(value).__call__)
    return next((candidate for candidate in candidates if isinstance(candidate, FunctionType)), None)
