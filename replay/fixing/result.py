"""The result of a fix, and its report."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...runs.display import html
from ...runs.display.wording import dollars, percent, plural, shortened, visible
from ...runs.stored_edits import edits_in_words
from ...wire.jsontext import Json
from ..experiments import stats
from ..experiments.runner import Stop, StopReason
from ..experiments.stats import Tally
from ..experiments.unknowns import NOT_RUN, Unknown, how_to_go_on
from ..experiments.verdicts import Arm, Comparison
from ..spec import Edits, Spec
from .changes import TextChange, diff_lines
from .split import FEWEST_TO_HOLD_OUT
from .verdict import Verdict, harm_is_hidden

PROOF_HEADERS = ("", "runs", "pass now", "with the edit", "broken")
CANDIDATE_HEADERS = ("", "from", "failures", "passing", "edit")
_LONGEST_SUMMARY = 80
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&#@~$!]")


class Score(NamedTuple):
    """A candidate's trials in the search. They are no proof, since the finalist was chosen by them."""

    number: int  # 0 is no edit
    source: str | None
    edit: Json
    on_failures: Tally
    on_passing: Tally
    is_finalist: bool


class AddedCost(NamedTuple):
    tokens_a_request: int
    tokens_a_run: int
    usd_a_run: float | None


@dataclass(frozen=True, repr=False)
class Fix:
    """What `fix` found. `verdict` is `fixed`, `unproven` or `harmful`.

    `edit` is the best edit of the search, whatever the verdict. Pass it to `replay`, `compare` or `test` as `edit=`.
    """

    verdict: Verdict
    edit: Json | None  # the finalist, as an edit file's object
    effect: float | None  # on the pass rate of all the traffic, from -1 to 1
    interval: tuple[float, float] | None  # none unless runs were held out
    is_held_out: bool
    failures: Comparison | None  # none if there was nothing to prove
    passing: Comparison | None  # none also if there was no passing run to try
    calls: int  # over all the commands that worked on it
    cost_usd: float | None
    id: str  # for `stored_fix`, and for `export --proved`
    stage: str
    candidates: list[Score]
    changes: list[TextChange]
    added: AddedCost | None
    failure_share: float
    confidence: float  # of the interval
    earlier_proofs: int
    same_edit_in: str | None  # the id of one of those
    passing_is_held_out: bool
    mends_failures: bool
    margin: float | None
    by_margin: bool
    least_margin: float | None  # that the passing runs would meet
    unknowns: list[Unknown]
    stopped: Stop | None
    spec: Json
    skipped: dict[str, str] = field(default_factory=dict)  # run id -> why it could not be tried

    @property
    def stop_reason(self) -> StopReason | None:
        """Why it stopped early, such as `max_cost`. `None` if it finished."""
        return self.stopped.reason if self.stopped else None

    @property
    def diff(self) -> str:
        """The edit, as lines of removed and added text."""
        return "\n".join(diff_lines(self.changes))

    def headline(self) -> str:
        """The first line of the report, after the verdict."""
        if self.stage == "search":
            return "the search did not finish"
        if self.edit is None:
            return "no edit was proposed"
        if self.stage != "proof":
            return f"none of {plural(len(self.candidates) - 1, 'candidate')} helped in the search"
        if self.effect is None:
            return "too few trials had a known outcome"
        said = f"{_points(self.effect)} points of pass rate"
        if self.interval is None:
            return f"{said}, on the runs that the edit was chosen on"
        low, high = map(_points, self.interval)
        return f"{said} ({100 * self.confidence:.3g}% interval {low} to {high}), on held-out runs"

    def proof_rows(self) -> list[list[object]]:
        rows: list[list[object]] = []
        for title, part in (("failed", self.failures), ("passing", self.passing)):
            if part:
                trials = part.trials * len(part.runs)
                counts = (_passes(arm, trials) for arm in (part.control, part.edited))
                rows.append([title, len(part.runs), *counts, len(part.ids("broken"))])
        return rows

    def ranked(self) -> list[Score]:
        """No edit, then the finalist, then the others that were tried, the best first."""
        tried = [score for score in self.candidates if sum(score.on_failures)]
        return sorted(tried, key=lambda score: (score.number > 0, not score.is_finalist, -score.on_failures.least_rate))

    def candidate_rows(self, most: int | None = None) -> list[list[object]]:
        return [
            [
                f"{score.number or ''}{' (finalist)' if score.is_finalist else ''}",
                score.source or "no edit",
                _share(score.on_failures),
                _share(score.on_passing),
                _in_brief(score.edit),
            ]
            for score in self.ranked()[:most]
        ]

    def remarks(self) -> list[str]:
        """The report's sentences on how to read the result, and on what to do next."""
        said = []
        if self.stopped:
            said.append(f"It stopped early: {self.stopped.detail.removesuffix('.')}. {how_to_go_on(self.stop_reason)}")
        said += [one.in_words() for one in self.unknowns if one.cause != NOT_RUN or not self.stopped]
        if self.failures:
            said += self._how_to_read_it(self.failures)
        if self.verdict == "unproven" and not self.stopped and (self.effect is not None or not self.unknowns):
            said.append(self._what_would_settle_it())
        if self.skipped:
            run_id, reason = next(iter(self.skipped.items()))
            said.append(f"Skipped {plural(len(self.skipped), 'run')}, such as {run_id}: {reason}")
        if self.added and self.added.tokens_a_request:
            price = f", or {dollars(self.added.usd_a_run, signed=True)}" if self.added.usd_a_run else ""
            tokens = f"{self.added.tokens_a_request:+,} input tokens a request, {self.added.tokens_a_run:+,} a run"
            said.append(f"The edit costs {tokens}{price}.")
        spent = plural(self.calls, "model call") + (f" for {dollars(self.cost_usd)}" if self.cost_usd else "")
        return [*said, f"Fix {self.id} tried {plural(len(self.candidates) - 1, 'candidate')}, in {spent}."]

    def commands(self, edit_file: str | None = None, store: Sequence[str] = (), flags: Sequence[str] = ()) -> list[str]:
        """The commands that export the cases and test them, or none unless the verdict is `fixed`.

        `store` and `flags` are the words of a command line that name the store and the server.
        """
        if self.verdict != "fixed" or not self.edit:
            return []
        spec = Spec.of(self.spec)
        checks = replace(spec.checks, expect_call=(), forbid_call=(), expect_text=())  # the cases carry these
        edits = spec.edits if edit_file else spec.edits | Edits.of(self.edit)
        words = ["test", "cases/", *(["--edit", edit_file] if edit_file else []), *flags]
        export = ["runback", "export", "--as", "bundle", "--proved", self.id, "-o", f"cases/{self.id}.json", *store]
        return [shlex.join(export), Spec(edits, sources=spec.sources, checks=checks).command(*words)]

    def _how_to_read_it(self, failures: Comparison) -> Iterator[str]:
        if not self.is_held_out:
            yield (
                "Nothing was held out, so this holds for these runs alone. "
                f"A proof on unseen runs needs failures from about {FEWEST_TO_HOLD_OUT} conversations."
            )
        if self.passing is None:
            yield "Harm was not tested: there was no passing run of the same name to try."
        else:
            if self.is_held_out and not self.passing_is_held_out:
                yield "No passing run was held out, so harm was tested with new trials on the passing runs of the search."
            yield f"The failed runs are {percent(self.failure_share)} of this agent's runs, and weigh that much in the result."
        if self.by_margin:
            yield f"It is accepted by --margin: the failures gain, and the passing runs lose {self.margin:g} points at most."
        if self.earlier_proofs:
            yield (
                f"These runs were used to prove {plural(self.earlier_proofs, 'earlier edit')}. "
                "Each further try is another chance of a lucky result, so this one needs stronger evidence."
            )
        if self.same_edit_in:
            yield f"This same edit was one of them. For its result: runback fix --id {self.same_edit_in}"
        if failures.unchecked_runs:
            yield f"For {plural(failures.unchecked_runs, 'failed run')} with no check, a pass only means a clean ending."
        if "judge" in self.spec:
            yield "Outcomes are a model's opinion, from --judge."
        if guessed := [
            f"--{name}" for name in ("fixture", "borrow", "user") if {name, f"{name}_from"} & self.spec.keys()
        ]:
            yield f"Trials may rest on guesses: {' and '.join(guessed)} supplied what the recording lacks."

    def _what_would_settle_it(self) -> str:
        failures, passing = self.failures, self.passing
        if failures is None or (failures.effect or 0) <= 0:
            if any(score.source == "proposer" for score in self.candidates):
                return "Try a stronger --proposer, or your own edits with --candidates FILE."
            return "Try other edits: --proposer API:NAME has a model write some, and --candidates FILE takes your own."
        if passing and harm_is_hidden(passing.runs):
            return (
                "The passing runs fail with no edit too, so any harm would not show. "
                "Give them a check that they can meet, with --check or `runback mark`."
            )
        if not self.mends_failures:
            gain = failures.effect or 0
            if not self.is_held_out:
                rate = (failures.control.passed + failures.edited.passed) / (2 * failures.trials * len(failures.runs))
                needed = max(stats.trials_to_detect(gain, rate, len(failures.runs)), 2 * failures.trials)
                return (
                    f"The gain on the failures could be chance. To settle it, run it once more with --trials {needed}."
                )
            return f"The gain on the failures could be chance. {self._more_runs(gain, failures.interval)}"
        loss = -100 * ((passing.effect if passing else 0) or 0)
        if (self.effect or 0) <= 0 or (self.margin is not None and loss > self.margin):
            return f"The edit helps the failed runs, but the passing runs lose {loss:.0f} points. Try a narrower edit."
        said = (
            "The edit helps the failed runs, but too few passing runs were tried to rule out a greater loss on those."
        )
        if self.least_margin is not None:
            said += f" If you can accept a loss of {math.ceil(self.least_margin)} points there at the worst,"
            return f"{said} pass that as --margin. Or record more passing runs."
        return f"{said} Record more passing runs of the same name."

    def _more_runs(self, effect: float, interval: tuple[float, float] | None) -> str:
        times = 2 if interval is None else max(math.ceil((1.4 * (effect - interval[0]) / effect) ** 2), 2)
        if times > 20:
            return "It is too small for more runs to settle soon, so try other edits."
        return f"Settling it would take about {times} times as many failed conversations."

    def to_json(self) -> Json:
        """The result as plain data, as in `runback fix --json`."""
        fields = ("verdict", "edit", "effect", "interval", "is_held_out", "calls", "cost_usd", "id", "failure_share")
        return {name: getattr(self, name) for name in (*fields, "confidence", "stop_reason", "skipped")} | {
            "failures": self.failures and self.failures.to_json(),
            "passing": self.passing and self.passing.to_json(),
            "candidates": [
                score._asdict() | {"on_failures": score.on_failures._asdict(), "on_passing": score.on_passing._asdict()}
                for score in self.candidates
            ],
            "added": self.added and self.added._asdict(),
            "remarks": self.remarks(),
        }

    def markdown(self, commands: Sequence[str] | None = None) -> str:
        """The report for a pull request. Nothing that a run or a proposer wrote can act as markup in it."""
        parts = [f"**{self.verdict.capitalize()}**: {self.headline()}."]
        if self.changes:
            parts.append(_fenced(self.diff, "diff"))
        if rows := self.proof_rows():
            lines = [PROOF_HEADERS, ["---", *["--:"] * (len(PROOF_HEADERS) - 1)], *rows]
            parts.append("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines))
        parts.append("\n".join("- " + _MARKDOWN.sub(r"\\\g<0>", " ".join(one.split())) for one in self.remarks()))
        if commands := self.commands() if commands is None else commands:
            parts += ["To keep it fixed:", _fenced("\n".join(commands), "sh")]
        return visible("\n\n".join(parts))

    def __repr__(self) -> str:
        return "\n".join(filter(None, [f"{self.verdict}: {self.headline()}", self.diff, *self.remarks()]))

    def _repr_html_(self) -> str:
        proof = html.table(PROOF_HEADERS, rows) if (rows := self.proof_rows()) else ""
        changes = html.table(("edit to", "before", "after"), (change[:3] for change in self.changes))
        return html.paragraphs([self.headline()], self.verdict) + changes + proof + html.paragraphs(self.remarks())


def _points(share: float) -> str:
    return f"{100 * share:+z.{1 if abs(share) < 0.1 else 0}f}"


def _passes(arm: Arm, trials: int) -> str:
    unknown = trials - arm.passed - arm.failed
    return f"{arm.passed}/{trials} ({unknown} unknown)" if unknown else f"{arm.passed}/{trials}"


def _share(tally: Tally) -> str:
    return f"{tally.passed}/{sum(tally)}" if sum(tally) else ""


def _in_brief(edit: Json) -> str:
    """In full if it is short, and else what it touches."""
    words = " ".join("; ".join(edits_in_words(edit)).split())
    if len(words) <= _LONGEST_SUMMARY:
        return words
    parts = (
        f"{keyword} {', '.join(value)}" if keyword in ("describe", "schema") else keyword
        for keyword, value in edit.items()
    )
    return f"{shortened('; '.join(parts), _LONGEST_SUMMARY)} ({len(words):,} characters)"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
