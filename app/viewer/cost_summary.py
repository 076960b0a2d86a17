"""`costs --html`: the bill on one page, for someone who does not run the agent."""

from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from ... import analysis
from ...analysis.costs.groups import MISSING
from ...analysis.costs.pricing import PricesGiven
from ...analysis.costs.report import summed_cost
from ...analysis.costs.spending import cost_groups
from ...analysis.dataframes import plain
from ...runs.display.wording import dollars, local_time, percent, plural
from ...store import Selection
from ...store.selection import moment
from ...wire.jsontext import Json
from .rendering import standalone

if TYPE_CHECKING:
    from pandas import DataFrame

_CHART_DAYS = 92


def summary_page(report: analysis.Costs, selection: Selection, prices: PricesGiven, *, shows_scale: bool) -> bytes:
    """It has a table by the report's own key, or else by name, and one by model."""
    tables = {}
    if report.groups is None or report.by in ("day", "model"):
        tables["name"] = cost_groups(selection, "name", None, prices)
    if report.groups is not None:
        tables[report.by] = report.groups
    if "model" not in tables:
        tables["model"] = cost_groups(selection, "model", None, prices)
    days = [row for row in plain(report.days) if row["group"] != MISSING]
    return standalone(
        "cost_summary.html",
        "cost_summary.css",
        report=report,
        tables=[_table(report, by, groups) for by, groups in tables.items()],
        days=days,
        day_columns=_day_columns(days),
        chart_days=_CHART_DAYS,
        conditions=_conditions(selection),
        shows_scale=shows_scale,
        made=datetime.now(UTC),
        zone=datetime.now().astimezone().tzname(),
        plain=plain,
        percent=percent,
        summed_cost=summed_cost,
    )


def _table(report: analysis.Costs, by: str, groups: "DataFrame") -> Json:
    title = by.removeprefix("tag:") if by.startswith("tag:") else by.replace("_", " ")
    rows = plain(groups)
    if by == "day":
        rows.reverse()
    return {"title": title, "rows": rows, "caveat": report.groups_caveat(groups)}


def _day_columns(days: list[Json]) -> list[tuple[Any, ...]]:
    """The latest days, with those that had no run, as the `columns` macro takes them."""
    if len(days) < 2:
        return []
    by_date = {date.fromisoformat(row["group"]): row for row in days}
    last = max(by_date)
    columns = []
    for back in reversed(range(min((last - min(by_date)).days + 1, _CHART_DAYS))):
        day = last - timedelta(days=back)
        label, row = f"{day.day} {day:%b}", by_date.get(day)
        if row is None:
            columns.append((label, 0, 0, "", None, f"{day}: no run"))
            continue
        failed = row["failed_priced_cost_usd"]
        hint = f"{day}: {summed_cost(row)} for {plural(row['requests'], 'request')}; {dollars(failed)} on failed ones"
        columns.append((label, row["priced_cost_usd"], failed, "", None, hint))
    return columns


def _conditions(selection: Selection) -> list[str]:
    """What narrows the runs, so that nobody takes a part of the bill for the whole."""
    said = []
    if selection.runs is not None:
        said.append(plural(len(selection.runs), "chosen run"))
    statuses = {"failed": selection.failed, "passing": selection.ok}
    if any(statuses.values()):
        said.append(" or ".join(status for status, is_wanted in statuses.items() if is_wanted))
    if selection.name is not None:
        said.append(f"named {selection.name}")
    said += [f"tagged {key}" if value is None else f"tagged {key}={value}" for key, value in selection.tags.items()]
    if selection.conversation is not None or selection.trace is not None:
        said.append("from one conversation or trace")
    if selection.containing is not None:  # the text may be a customer's
        said.append("containing a given text")
    for word, time in (("since", selection.since), ("before", selection.before)):
        if time is not None:
            said.append(f"{word} {local_time(moment(time))}")
    if selection.limit:
        said.append(f"the newest {selection.limit:,}")
    return said
