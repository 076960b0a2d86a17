"""Work that takes time, as any process can see it: whether it runs, has stopped or is finished, and going on with it."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from ..runs.run import Run
from ..runs.stored_edits import edits_of
from ..store import Selection, Store, tables
from ..store.work_notes import Kind, Note, Texts, WorkNotes
from ..wire.errors import NotFound, RunbackError
from ..wire.jsontext import Json, without
from .experiments.comparing import compare
from .experiments.stored import CONTROL, EDITED, Experiment, ExperimentLog, comparison, comparisons, stored_experiment
from .experiments.tracking import Tracker, server_of
from .experiments.verdicts import Comparison
from .fixing.fix import fix
from .fixing.log import UNCHANGED
from .fixing.reading import stored_fix
from .fixing.result import Fix
from .scanning.result import Scan
from .scanning.scan import scan
from .sending.connections import Connections
from .sending.pacing import DEFAULT_MAX_COST
from .single import replay
from .spec import Edits
from .spec.edit_files import require_only_data

State = Literal["running", "stopped", "finished"]

_NAMING_CODE = ("check", "fixture_from", "live", "impl")
_ERRORS = ("errors", "provider_refused")  # a trial that ended in an error is stored, and yet is tried again


@dataclass(frozen=True)
class Work:
    """A comparison or a fix from anywhere, or a replay or a scan that had a tracker."""

    id: str
    kind: Kind
    is_running: bool
    note: Note | None  # none if it ran on another machine, or long ago
    texts: Texts | None  # none also once one of its runs is pruned or forgotten
    experiment: Experiment | None  # none until a trial of it is stored

    @property
    def stop(self) -> str | None:
        """Why it is not finished: a `StopReason`, `interrupted`, `failed`, `crashed`, a cancel's reason or `unknown`."""
        noted = self.note and (self.note.stop if self.note.has_ended else "crashed")
        if self.is_running or (self.experiment and self.experiment.is_finished and noted not in _ERRORS):
            return None
        return noted or ("unknown" if self.experiment and not self.has_lost_trials else None)

    @property
    def has_lost_trials(self) -> bool:
        """Whether it ran to its end, and some of its trials were erased with their runs after that."""
        ran_to_its_end = self.note is not None and self.note.has_ended and not self.note.stop
        return ran_to_its_end and self.texts is None and self.experiment is not None and not self.experiment.is_finished

    @property
    def state(self) -> State:
        if self.is_running:
            return "running"
        return "stopped" if self.stop else "finished"

    @property
    def at(self) -> datetime:
        """When it last began or stored a trial, in UTC as the store's times are."""
        moments = [self.experiment.at] if self.experiment else []
        if self.note:
            moments.append(datetime.fromtimestamp(self.note.at / 1e6, UTC).replace(tzinfo=None))
        return max(moments)

    @property
    def asked(self) -> Json:
        """The keywords that it was given, as far as they are still stored."""
        if self.texts:
            return self.texts.asked
        if self.experiment is None or not self.experiment.spec:
            return {}
        trials = self.experiment.trials if self.kind == "compare" else None
        return {"spec": self.experiment.spec, "trials": trials}

    @property
    def usd_to_go_on(self) -> float:
        """What `go_on` may spend unless told otherwise. A low limit stays low, and a high one is not granted again."""
        return min(self.asked.get("spec", {}).get("max_cost") or DEFAULT_MAX_COST, DEFAULT_MAX_COST)

    @property
    def replay_id(self) -> str | None:
        """The run that a replay made, once it has ended."""
        return self.texts.result.get("run_id") if self.texts and self.kind == "replay" else None


def list_work(store: Store, limit: int) -> list[Work]:
    """The newest first."""
    notes = WorkNotes(store.folder)
    noted = {note.id: note for note in notes.notes()}
    experiments = {experiment.id: experiment for experiment in comparisons(store, limit=limit + len(noted))}
    found = [_work(notes, id, noted.get(id), experiments.get(id)) for id in noted.keys() | experiments.keys()]
    newest = sorted(filter(None, found), key=lambda work: (work.is_running, work.at, work.id), reverse=True)[:limit]
    return [replace(work, texts=notes.texts(work.id)) if work.note else work for work in newest]


def find_work(store: Store, id: str) -> Work:
    notes = WorkNotes(store.folder)
    is_running = notes.is_running(id)  # first, since all that it stores is there by the time that it has ended
    work = _work(notes, id, notes.note(id), None if is_running else stored_experiment(store, id))
    if work is None:
        raise NotFound(f"There is no comparison {id!r} in this store.")
    return replace(work, is_running=is_running or work.is_running, texts=notes.texts(id))


def _work(notes: WorkNotes, id: str, note: Note | None, experiment: Experiment | None) -> Work | None:
    if note is None:
        return experiment and Work(id, "fix" if experiment.stage else "compare", False, None, None, experiment)
    is_running = not note.has_ended and notes.is_running(id)
    if not note.has_ended and not is_running:
        note = notes.note(id) or note  # it may have ended this moment, and not crashed
    work = Work(id, note.kind, is_running, note, None, experiment)
    has_lost_its_trials = note.kind in ("compare", "fix") and work.state == "finished" and not experiment
    return None if has_lost_its_trials else work


def result_of(work: Work, store: Store, *, margin: float | None = None) -> Comparison | Fix | Scan | None:
    """What an experiment or a scan has found so far. A scan whose labels were taken back has no result.

    A fix's `margin` is by default the one that it was given.
    """
    if work.is_running:
        return None
    if work.kind == "scan":
        if not work.texts or not work.texts.result or _was_taken_back(work.texts, store):
            return None
        return msgspec.convert(work.texts.result, Scan)
    if work.experiment is None:
        return None
    if work.kind == "fix":
        return stored_fix(work.id, store, margin=work.asked.get("margin") if margin is None else margin)
    return comparison(work.id, store)


def _was_taken_back(scanned: Texts, store: Store) -> bool:
    """Whether a scan gave labels, of which none is left."""
    if not scanned.run_ids or not any(scanned.result["totals"]):
        return False
    query = f"SELECT run_id FROM labels WHERE name = ? AND run_id {tables.AMONG} LIMIT 1"
    return not store.portable_query(query, [scanned.result["label"], tables.listed(scanned.run_ids)])


def run_ids_of(work: Work, store: Store) -> list[str]:
    """The runs that it is about, as far as they are still stored. With no texts, a fix gives only its failures."""
    if work.texts or work.experiment is None:
        return work.texts.run_ids if work.texts else []
    plan = ExperimentLog.reopen(store, work.id).plan
    tried = plan.search.failed if plan.search else [run.run_id for run in plan.runs]
    rows = store.portable_query(f"SELECT run_id FROM runs WHERE run_id {tables.AMONG}", [tables.listed(tried)])
    return [row["run_id"] for row in rows]


def spec_of_replay(played: Run, store: Store) -> Json:
    """The keywords that would run a stored replay again. For a control, they have the edit that it was set against."""
    note = played.replay
    if note is None:
        raise RunbackError(f"Run {played.run_id} is not a finished replay, so it has no edit.")
    spec, edit = note.spec, edits_of(note)
    id, _, place = (note.trial or "").partition("/")
    if id and (experiment := stored_experiment(store, id)):
        spec = experiment.spec | note.judged_by
        if place.startswith((f"{CONTROL}/", f"{UNCHANGED}/")):
            edit = edit | experiment.arms.get(EDITED, {})
    return spec | edit | {"from_step": note.from_step}


def reaching_keywords(spec: Json) -> list[str]:
    """Those of a stored spec that would import code, read a file or run a tool. A stored spec can come from anyone."""
    found = [name for name in _NAMING_CODE if name in spec]
    for name, tools, fields in (("tools", spec.get("tools"), {}), ("set", None, spec.get("set", {}))):
        try:
            require_only_data(tools, Edits.of({"set": fields}).set)
        except RunbackError:
            found.append(name)
    return [*found, *(name for name in ("edit", "spec") if name in spec)]


def why_it_cannot_go_on(work: Work, base_url: str | None, key_env: str | None) -> str | None:
    """What keeps `go_on` from it."""
    if work.note is None or work.texts is None:
        return "what it was asked is not stored here"
    if reaching_keywords(work.asked.get("spec", {})):
        return "it runs a tool or your own code"
    if not work.texts.is_repeatable:
        return "it runs a program or uses a second server, or some of its text was masked when it was stored"
    if work.note.server != server_of(Connections(None, base_url, key_env=key_env)):
        return "its calls went to another server"
    return None


def go_on(
    work: Work, tracker: Tracker, *, more_usd: float, store: Store, base_url: str | None, key_env: str | None
) -> None:
    """Goes on from what it has stored, under its own id, and spends at most `more_usd`. A replay starts anew."""
    if reason := why_it_cannot_go_on(work, base_url, key_env):
        raise RunbackError(f"It cannot go on from here, since {reason}.")
    assert work.note and work.texts
    keywords: dict[str, Any] = without(work.asked, "selection", "spec") | work.asked["spec"] | {"max_cost": more_usd}
    keywords |= {"store": store, "base_url": base_url, "key_env": key_env, "tracker": tracker}
    selection = Selection(**work.asked.get("selection", {}))
    if work.kind == "replay":
        keywords["max_cost"] = more_usd if work.note.limit_usd else None  # a model with no price refuses a limit
        replay(work.texts.run_ids[0], **keywords)
        return
    tracker.id = work.id
    if work.kind == "compare":
        compare(work.texts.run_ids, **keywords)
    elif work.kind == "fix":
        keywords["max_cost"] += work.note.spent_usd or 0  # its limit covers its stored trials too
        fix(selection, **keywords)
    else:
        tracker.start_from(work.note.done, work.note.spent_usd or 0)
        scan(selection, **keywords)
