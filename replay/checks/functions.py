"""A user's own function as a check."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

from ...runs.run import Run
from ..spec.checks import CheckFunction
from ..spec.loading import awaited
from .base import PASSED, Check, Context, Judgement, failed


class FunctionCheck(Check):
    """`--check`."""

    def __init__(self, function: CheckFunction) -> None:
        self._function = function

    @classmethod
    def of(cls, context: Context) -> Sequence[Check]:
        return [cls(function) for function in context.given.functions]

    def conclude(self, run: Callable[[], Run]) -> Judgement:
        name, finished = getattr(self._function, "__name__", "given"), run()
        try:
            verdict = awaited(self._function(finished))
            passes = bool(verdict)
        except AssertionError as error:
            return failed(f"the check {name} failed: {error}" if str(error) else f"the check {name} failed")
        except (Exception, SystemExit) as error:
            return _broke(f"The check {name} raised {type(error).__name__}: {error}")
        # Python takes each of these as true, whatever it holds.
        is_pair = isinstance(verdict, tuple) and any(item is False for item in verdict)
        if is_pair or isinstance(verdict, Iterator | AsyncIterator) or inspect.isroutine(verdict):
            return _broke(f"The check {name} returned a {type(verdict).__name__}. Return True or False.")
        return PASSED if passes else failed(f"the check {name} returned {verdict!r}")


def _broke(reason: str) -> Judgement:
    return Judgement("unknown", reason, cause="check", is_error=True)
