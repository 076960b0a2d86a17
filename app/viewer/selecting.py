"""Which runs a page covers: the filters in its address, and a group of failures."""

from typing import NamedTuple

from starlette.datastructures import QueryParams

from ... import analysis
from ...analysis.findings.contrast import MOST_OTHERS
from ...store import Selection, Store
from ...store.selection import parse_tags
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from .editing import whole_number

_FAILURES_READ = 200  # unless all are asked for, since finding the groups reads every transcript
_AS_GIVEN = ("name", "conversation", "trace", "since", "before", "tools_version", "prompt_version")
_FILTERS = ("q", "status", *_AS_GIVEN, "limit", "replays", "in_tools")
# The filter bar has no field for these, so they hold for one page and are not carried to another tab.
_SCOPE = ("finding", "subject", "read")


class Failures(NamedTuple):
    contrast: analysis.Contrast
    failed: int

    @property
    def read(self) -> int:
        """How many of the failed runs were grouped."""
        return self.contrast.failed


def filters_of(query: QueryParams) -> Json:
    tags = list(dict.fromkeys(tag.strip() for tag in query.getlist("tag") if tag.strip()))
    return {key: query.get(key, "").strip() for key in _FILTERS} | {"tag": tags}


def scope_of(query: QueryParams) -> Json:
    named = [run for run in query.getlist("run") if run]
    return {key: query.get(key, "") for key in _SCOPE} | {"run": named}


def selection_of(filters: Json, scope: Json) -> Selection:
    if filters["status"] not in ("", "failed", "ok"):
        raise RunbackError(f"The status is failed or ok, not {filters['status']!r}.")
    limit = whole_number("The limit", filters["limit"])
    if limit == 0:
        raise RunbackError("The limit must be at least 1.")
    return Selection(
        scope["run"] or None,
        failed=filters["status"] == "failed",
        ok=filters["status"] == "ok",
        tags=parse_tags(filters["tag"]),
        containing=filters["q"] or None,
        as_search=bool(filters["q"]) and not filters["in_tools"],
        limit=limit,
        replays=bool(filters["replays"]),
        **{key: filters[key] or None for key in _AS_GIVEN},
    )


def listed_runs(store: Store, filters: Json, scope: Json) -> tuple[Selection, Failures | None]:
    """What the list of runs shows: the selection, narrowed to the group of failures if one is open."""
    chosen = selection_of(filters, scope)
    if not scope["finding"]:
        return chosen, None
    failures = failures_among(store, chosen, scope)
    return Selection.of(chosen, runs=group_in(failures, scope)), failures


def count_runs(store: Store, selection: Selection) -> int:
    _, counts = store.page(selection, 0, 1, failures_first=False)
    return counts["runs"]


def failures_among(store: Store, selection: Selection, scope: Json) -> Failures:
    """If the scope reads them all, it has the very contrast that `why` gives."""
    failed = Selection.of(selection, failed=True, ok=False)
    limit, others = (None, MOST_OTHERS) if scope["read"] == "all" else (_FAILURES_READ, _FAILURES_READ)
    contrast = analysis.contrast(Selection.of(failed, limit=selection.limit or limit), store=store, most_others=others)
    return Failures(contrast, count_runs(store, Selection.of(failed, limit=None)))


def group_in(failures: Failures, scope: Json) -> list[str]:
    """The ids of the runs with the scope's finding."""
    wanted = (scope["finding"], scope["subject"])
    groups = [group for group in failures.contrast.groups if (group.kind, group.subject or "") == wanted]
    return [run_id for group in groups for run_id in group.run_ids]
