"""The review queue: a person marks the random sample of a judge's runs, which corrects the judge's failure rate."""

from starlette.datastructures import QueryParams
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ... import replay
from ...replay.scanning.reviewing import disagreements, judge_labels, question_of_judge
from ...runs.offered_tools import offered_tools
from ...store import Store
from ...wire.errors import NotFound, RunbackError
from ...wire.jsontext import Json
from .editing import whole_number
from .rendering import link, page
from .routing import route
from .selecting import filters_of, selection_of
from .transcript import figures_of, transcript_of


class Reviewing:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[Route]:
        return [
            route("GET", "/review", self.overview),
            route("POST", "/review", self.draw),
            route("GET", "/review/{run_id}", self.run),
            route("POST", "/review/{run_id}", self.answer),
        ]

    def overview(self, query: QueryParams, problem: RunbackError | None = None) -> Response:
        labels = judge_labels(self._store)
        label = query.get("label") or next(iter(labels), "")
        shown: Json = {"labels": labels, "label": label, "filters": _filters_of(query), "scan": None}
        try:
            if labels:
                scan = self._scan(query, label)
                # Until the sample is marked, what the judge said of its runs would sway the person.
                differing = [] if scan.rate.waiting else disagreements(self._store, label, scan.sample)
                question = question_of_judge(self._store, label)
                shown |= {"scan": scan, "question": question, "disagreements": differing}
        except RunbackError as error:
            problem = problem or error
        return page("review.html", 400 if problem else 200, problem=problem, **shown)

    def draw(self, form: QueryParams) -> Response:
        try:
            size = whole_number("The sample's size", form.get("size", "").strip())
            if not size:
                raise RunbackError("A sample needs at least one run.")
            scan = self._scan(form, form.get("label", ""), sample=size)
        except RunbackError as error:
            return self.overview(form, error)
        return _go_to(next(iter(scan.rate.waiting), None), form)

    def run(self, query: QueryParams, run_id: str) -> Response:
        """It shows the transcript alone: no status, label or finding."""
        label = query.get("label", "")
        sample, waiting = self._sample_with(query, run_id)
        run, index = self._store.load(run_id), sample.index(run_id)
        summary, step_rows = figures_of(run)
        return page(
            "review_run.html",
            run=run,
            summary=summary,
            step_rows=step_rows,
            transcript=transcript_of(run),
            tools=offered_tools(run),
            label=label,
            question=question_of_judge(self._store, label),
            filters=_filters_of(query),
            number=index + 1,
            total=len(sample),
            marked=len(sample) - len(waiting),
            earlier=sample[index - 1] if index else None,
            later=sample[index + 1] if index + 1 < len(sample) else None,
            whole=query.getlist("whole"),
        )

    def answer(self, form: QueryParams, run_id: str) -> Response:
        sample, waiting = self._sample_with(form, run_id)
        status = form.get("status")
        if status != "ok" and status != "failed":
            raise RunbackError("Answer yes or no.")
        had_note = (mark := self._store.load(run_id).mark) and mark.reason
        self._store.mark(run_id, status, note=form.get("note", "").strip() or ("" if had_note else None))
        index, left = sample.index(run_id), set(waiting) - {run_id}
        return _go_to(next((other for other in sample[index:] + sample[:index] if other in left), None), form)

    def _sample_with(self, query: QueryParams, run_id: str) -> tuple[list[str], list[str]]:
        """The sample's runs in the order of the draw, and those with no mark."""
        rate = self._scan(query, query.get("label", "")).rate
        if run_id not in rate.sample:
            raise NotFound(f"Run {run_id} is not in this sample.")
        return list(rate.sample), list(rate.waiting)

    def _scan(self, query: QueryParams, label: str, sample: int | None = None) -> replay.Scan:
        """As `runback scan --label`. Given a judge's label and no check, it only reports and draws."""
        if label not in judge_labels(self._store):
            raise NotFound(f"No judge has given the label {label!r}.")
        chosen = selection_of(_filters_of(query), {"run": []})
        return replay.scan(chosen, label=label, sample=sample, dry_run=sample is None, store=self._store)


def _filters_of(query: QueryParams) -> Json:
    """A status comes from the judge's answers and the marks, so no sample of it is random."""
    return filters_of(query) | {"status": ""}


def _go_to(run_id: str | None, query: QueryParams) -> Response:
    path = f"/review/{run_id}" if run_id else "/review"
    return RedirectResponse(link(path, _filters_of(query), label=query.get("label")), 303)
