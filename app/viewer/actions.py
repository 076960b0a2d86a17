"""What can be done to a selection of runs. Each action reads its form, and calls what its command calls."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from ... import replay
from ...replay.experiments import comparing
from ...replay.experiments.tracking import Tracker
from ...replay.fixing.fix import estimate as estimate_fix
from ...replay.spec import Spec
from ...replay.spec.flags import as_json, selection_words
from ...store import Selection
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from . import editing
from .background import Background
from .editing import Editable, Form

_Flags = dict[str, str | float | bool | None]


class Action(ABC):
    name: ClassVar[str]  # of its command and its address
    most_runs_as_you_type: ClassVar[float]  # for more, the estimate is slow, and waits to be asked for

    def __init__(self, background: Background, selection: Selection, form: Form, recorded: Editable) -> None:
        """Raises for a field that cannot be read."""
        self._background, self._where, self._selection = background, background.where, selection
        self._spec, self._options = self._read_spec(form, recorded), self._read_options(form)

    def _read_spec(self, form: Form, recorded: Editable) -> Spec:
        return editing.spec_of(form, recorded)

    @abstractmethod
    def _read_options(self, form: Form) -> Json:
        """Its function's keywords, besides the spec."""

    @abstractmethod
    def estimate(self) -> object:
        """It calls no model and stores nothing."""

    @abstractmethod
    def run(self, tracker: Tracker) -> object: ...

    def command(self) -> str:
        selection = self._selection
        if selection.as_search:  # no flag searches quite as the list of runs does
            selection = replace(
                selection, runs=self._background.store.select(selection), containing=None, as_search=False
            )
        return self._background.command(self._spec, self.name, *selection_words(selection), extra=self._flags())

    def _flags(self) -> _Flags:
        return {f"--{name.replace('_', '-')}": value for name, value in self._options.items()}


class Compare(Action):
    name, most_runs_as_you_type = "compare", 200

    def _read_options(self, form: Form) -> Json:
        return {"trials": editing.trials_of(form), "expect_own_calls": bool(form.get("expect_own_calls"))}

    def estimate(self) -> object:
        return comparing.estimate(self._selection, spec=self._spec, **self._options, **self._where)

    def run(self, tracker: Tracker) -> object:
        return replay.compare(
            self._selection, spec=self._spec, fresh=True, tracker=tracker, **self._options, **self._where
        )

    def _flags(self) -> _Flags:
        return super()._flags() | {"--fresh": True}


class Fix(Action):
    name, most_runs_as_you_type = "fix", float("inf")  # it reads only a sample

    def _read_options(self, form: Form) -> Json:
        candidates = editing.json_in(form, "candidates", "“Your own edits”")
        if candidates is not None and not isinstance(candidates, list | dict):
            raise RunbackError('“Your own edits” takes a JSON array, such as [{"system_append": "Be brief."}].')
        return {
            "proposer": form.get("proposer", "").strip() or None,
            "candidates": [candidates] if isinstance(candidates, dict) else candidates,
            "margin": editing.amount("The margin", form.get("margin")),
            "trials": editing.trials_of(form),
            "fresh": bool(form.get("fresh")),
        }

    def estimate(self) -> object:
        return estimate_fix(self._selection, spec=self._spec, **self._options, **self._where)

    def run(self, tracker: Tracker) -> object:
        return replay.fix(self._selection, spec=self._spec, tracker=tracker, **self._options, **self._where)

    def _flags(self) -> _Flags:
        candidates = self._options["candidates"]
        return super()._flags() | {"--candidates": as_json(candidates) if candidates else None}


class Scan(Action):
    name, most_runs_as_you_type = "scan", 1000

    def _read_spec(self, form: Form, recorded: Editable) -> Spec:
        return Spec.of(editing.checks_of(form) | {"max_cost": editing.limit_of(form)})

    def _read_options(self, form: Form) -> Json:
        sample = editing.whole_number("The sample", form.get("sample", "").strip())
        return {"label": form.get("label", "").strip() or None, "sample": sample}

    def estimate(self) -> object:
        return replay.scan(self._selection, dry_run=True, **self._spec.to_json(), **self._options, **self._where)

    def run(self, tracker: Tracker) -> object:
        return replay.scan(self._selection, tracker=tracker, **self._spec.to_json(), **self._options, **self._where)


ACTIONS: dict[str, type[Action]] = {action.name: action for action in (Compare, Fix, Scan)}
