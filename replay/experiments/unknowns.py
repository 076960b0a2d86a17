"""Trials that neither passed nor failed: what happened to them, and what the user can do about it."""

import shlex
from dataclasses import dataclass, field

from ...runs.display.wording import plural
from .runner import StopReason

NOT_RUN = "not run"

# cause -> (what happened, what to do)
_CAUSES = {
    "user turn": (
        "the model's calls changed, so the recorded user's next message may not fit",
        "Add --user recorded to send it anyway, or --user simulate:API:NAME to have a model play the user. "
        "Except in bisect, --until turn stops before that message.",
    ),
    "hand-off": (
        "one agent handed off to another in a way that the recording cannot follow",
        "Judge the hand-off itself with --until step, start after it with --from-step, "
        "or rerun your program with -- COMMAND.",
    ),
    "program crashed": (
        "the program crashed",
        "Read a trial's last output with `runback show`, and repair the program.",
    ),
    "program hung": ("the program made no model call in time", "Raise --timeout, or lower --concurrency."),
    "no model call": (
        "Runback saw no model call from the program",
        "Add --proxy, or install Runback in the program's Python.",
    ),
    "left the recording": (
        "the program left the recording before the step where the model was to take over",
        "Pass an earlier --from-step.",
    ),
    "simulated user": ("the model that plays the user gave no message", "Name another model in --user."),
    "masked value": (
        "the outcome depends on a value that was masked in the store",
        "Use a check that leaves the masked value out, or add --fixture for the call that holds it.",
    ),
    "stopped short": (
        "the replay ended before the point where the original made the forbidden call",
        "Choose a --from-step and --until that cover that call.",
    ),
    "check": (
        "the check raised an error or returned no verdict",
        "Make the --check function return True, False or a Fault.",
    ),
    "judge": ("the judge gave no clear answer", "Ask a question that takes a yes or a no."),
    "budget": ("the spending limit was reached", "Raise --max-cost."),
    "HTTP 429": ("the provider's rate limit was reached (HTTP 429)", "Lower --concurrency."),
    NOT_RUN: ("the work stopped early", "Run the command again to finish it."),
}
_AFTER_AN_ERROR = "Run the command again to retry. To list the errors: runback runs --replays --failed"
_AFTER_A_STOP: dict[StopReason | None, str] = {
    "max_cost": "To finish, run the command again with a higher --max-cost.",
    "max_calls": "To finish, run the command again with a higher --max-calls.",
    "provider_refused": "To finish, run the command again once the provider takes calls.",
    "errors": "To finish, remove the cause of the errors and run the command again.",
    "ruled_out": "Deal with the unknown outcomes, then run the command again.",
}


@dataclass(frozen=True)
class Unknown:
    cause: str
    trials: int
    runs: tuple[str, ...] = ()  # of a comparison: those with such trials
    found_remedy: str | None = field(default=None, compare=False)  # from a look at the calls, as they were made

    @property
    def what_happened(self) -> str:
        return self._explanation()[0]

    @property
    def remedy(self) -> str:
        return self.found_remedy or self._explanation()[1]

    def in_words(self, noun: str = "trial") -> str:
        if self.cause == NOT_RUN:
            return f"Not run: {plural(self.trials, noun)}, since {self.what_happened}. {self.remedy}"
        return f"Unknown outcome in {plural(self.trials, noun)}: {self.what_happened}. {self.remedy}"

    def _explanation(self) -> tuple[str, str]:
        if not self.cause.startswith("tool "):
            return _CAUSES.get(self.cause, (f"an error ({self.cause})", _AFTER_AN_ERROR))
        name = self.cause.removeprefix("tool ")
        tool = shlex.quote(name)
        return (
            f"the model made a call to {name} that has no recorded result",
            f"Add --fixture {tool}=JSON, --borrow {tool}, or --live {tool} if it is safe to call. "
            f"If you check calls, --writes {tool} counts an unexpected one as a failure.",
        )


def how_to_go_on(reason: StopReason | None) -> str:
    """What to do about work that stopped early."""
    return _AFTER_A_STOP.get(reason, "To finish, run the command again.")
