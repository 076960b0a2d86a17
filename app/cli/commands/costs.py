"""`runback costs`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .... import analysis
from ....analysis.costs.change import CAUSES
from ....analysis.costs.groups import KEYS
from ....analysis.costs.report import summed_cost
from ....analysis.dataframes import plain as as_json
from ....runs.display.wording import UNKNOWN, count, dollars, percent, plural
from ....store import Selection
from ....store.exporters.files import write_export
from ....wire.errors import RunbackError
from ....wire.jsontext import Json
from .. import common_options
from ..app import JsonOption, command, group
from ..common_options import Many
from ..terminal import bar, heading, note, print_json, say, table

if TYPE_CHECKING:
    from pandas import DataFrame

_SCALE = 10
_CURVE_ROWS, _TOOL_ROWS, _JUMP_ROWS = 12, 8, 5


def _what_if(flag: str, metavar: str | None, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="What if", show_default=False)


@command("costs", "Figures")
def costs(
    selection: Selection = group(common_options.selection),
    prices: Annotated[
        str | None, typer.Option(metavar="FILE", help="A JSON file of your own prices. Default: RUNBACK_PRICES.")
    ] = None,
    vs: Annotated[
        str | None,
        typer.Option(metavar="previous", help="With --since: explain how the bill changed from the period before."),
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="KEY", help=f"Group the costs by one of: {', '.join(KEYS)}.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a summary as one self-contained web page.")
    ] = None,
    scale: Annotated[float, _what_if("--scale", "N", "The bill at N times the volume.")] = _SCALE,
    cap: Annotated[
        int | None,
        _what_if("--cap", "N", "The effect of ending each run after N steps. Default: just above the 99th percentile."),
    ] = None,
    if_model: Annotated[Many, _what_if("--if-model", "[API:]NAME", "The bill at another model's prices.")] = None,
    if_cached: Annotated[bool, _what_if("--if-cached", None, "The bill with prompt caching.")] = False,
    if_capped: Annotated[
        Many, _what_if("--if-capped", "TOOL=TOKENS", "The bill with this tool's results cut to that length.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show where the tokens and the money go.

    Examples:
        runback costs --since 7d --by name
        runback costs --since 7d --vs previous
        runback costs --if-cached --html costs.html
    """
    if vs is not None:
        if vs != "previous":
            raise RunbackError("To compare periods, pass --since 7d --vs previous.")
        if if_model or if_cached or if_capped or cap is not None or scale != _SCALE or html:
            raise RunbackError("The what-if options and --html are for one period. Leave out either those or --vs.")
        change = analysis.bill_change(selection, by=by, prices=prices)
        if json:
            print_json(as_json(change))
        else:
            _show_change(change)
        return
    caps = common_options.pairs("--if-capped", "TOOL=TOKENS", if_capped)
    if not all(tokens.isdecimal() for tokens in caps.values()):
        raise RunbackError("--if-capped: write it as TOOL=TOKENS, such as search=500.")
    report = analysis.costs(
        selection,
        by=by,
        prices=prices,
        scale=scale,
        cap=cap,
        if_model=if_model or (),
        if_cached=if_cached,
        if_capped={tool: int(tokens) for tool, tokens in caps.items()},
    )
    if html:
        from ...viewer.cost_summary import summary_page

        write_export(html, [summary_page(report, selection, prices, shows_scale=scale != _SCALE)])
        note(f"Wrote {html}. It holds figures, names and tags, and no transcript.")
    if json:
        print_json(report.to_json())
    elif not html:
        _show_costs(report)


def _show_costs(report: analysis.Costs) -> None:
    say("\n".join(report.headlines()))
    if not report.calls:
        return
    if report.groups is None:
        _show_curve(report)
        _show_shares(report)
        _show_tools(report.tools)
        _show_jumps(report.jumps)
        if report.has_many_runs or report.step_cap.cap:
            heading("Steps per run")
            say(str(report.step_cap))
        _show_cache_breaks(report.cache_breaks)
    else:
        _show_groups(report, report.groups)
    _show_what_ifs(report.what_if)


def _show_groups(report: analysis.Costs, groups: "DataFrame") -> None:
    heading(f"By {report.by}")
    rows = [
        [
            row["group"],
            count(row["requests"]),
            count(None if row["input_tokens"] is None else row["input_tokens"] + (row["output_tokens"] or 0)),
            summed_cost(row),
            dollars(row["cost_per_request_usd"]),
            percent(row["share"]),
            summed_cost(row, "failed_"),
        ]
        for row in as_json(groups)
    ]
    table(["", ">requests", ">tokens", ">cost", ">a request", ">share", ">on failed"], rows)
    if caveat := report.groups_caveat(groups):
        say(caveat)


def _show_shares(report: analysis.Costs) -> None:
    heading("What the model reads")
    rows = [[r["part"], percent(r["share"]), count(r["tokens"]), summed_cost(r)] for r in as_json(report.shares)]
    table(["part", ">share", ">tokens", ">cost"], rows)
    if caveat := report.shares_caveat():
        say(caveat)


def _show_tools(tools: "DataFrame") -> None:
    if tools.empty:
        return
    heading("What tool results cost over all the steps that read them (estimate)")
    rows = [
        [r["tool"], count(r["calls"]), count(r["result_tokens"]), count(r["reread_tokens"]), summed_cost(r)]
        for r in as_json(tools.head(_TOOL_ROWS))
    ]
    table(["tool", ">calls", ">tokens a result", ">tokens read", ">cost"], rows)
    if len(tools) > len(rows):
        say(f"And {plural(len(tools) - len(rows), 'more tool')}, in --json.")


def _show_jumps(jumps: "DataFrame") -> None:
    if jumps.empty:
        return
    heading("The largest jumps")
    rows = [
        [r["run_id"], r["step"], _marked(f"+{count(r['added_tokens'])}", r["estimated"]), _cause(r)]
        for r in as_json(jumps.head(_JUMP_ROWS))
    ]
    table(["run", ">step", ">tokens", "after"], rows, whole=["run"])


def _show_cache_breaks(breaks: "DataFrame") -> None:
    if breaks.empty:
        return
    heading("Where the start of the request changes, so that the cache is missed")
    rows = [[r["what"], count(r["steps"]), count(r["runs"]), count(r["tokens"]), r["example"]] for r in as_json(breaks)]
    table(["what changes", ">steps", ">runs", ">tokens", "example"], rows, whole=["example"])


def _show_what_ifs(what_ifs: "DataFrame") -> None:
    if what_ifs.empty:
        return
    heading("What if (estimates)")
    rows = [
        [r["what_if"], dollars(r["now_usd"]), dollars(r["estimated_usd"]), dollars(r["saved_usd"]), r["assumes"]]
        for r in as_json(what_ifs)
    ]
    table(["with", ">now", ">estimate", ">saved", "assuming"], rows)


def _marked(tokens: str, is_estimated: bool) -> str:
    return f"~{tokens}" if is_estimated else tokens


def _median_cost(row: Json) -> str:
    if row["unpriced_calls"] and row["priced_cost_usd"] is not None:
        return f"{dollars(row['priced_cost_usd'])} ({count(row['runs'] - row['unpriced_calls'])} priced)"
    return dollars(row["cost_usd"])


def _cause(jump: Json) -> str:
    if not jump["tool"]:
        return "no large tool result"
    calls = f"call {jump['call']}" if jump["calls"] == 1 else f"{count(jump['calls'])} calls"
    return f"{jump['tool']} ({calls})"


def _show_curve(report: analysis.Costs) -> None:
    curve, many = as_json(report.curve), report.has_many_runs
    if many and len(curve) > _CURVE_ROWS:
        stride = math.ceil(len(curve) / _CURVE_ROWS)
        curve = [*curve[:-1:stride], curve[-1]]
    widest = max((row["read_tokens"] or 0 for row in curve), default=0)
    has_cache = report.cache_read_tokens or report.cache_write_tokens
    cells = {
        ">step": lambda row: row["step"],
        ">runs": lambda row: count(row["runs"]),
        "": lambda row: bar(row["read_tokens"] or 0, widest, 10 if many and has_cache else 20),
        ">read": lambda row: _marked(count(row["read_tokens"]), row["estimated"]),
        ">p10–p90": lambda row: f"{count(row['read_p10'])}–{count(row['read_p90'])}",
        ">cache read": lambda row: count(row["cache_read_tokens"]),
        ">written": lambda row: count(row["cache_write_tokens"]),
        ">cost": _median_cost,
    }
    if not many:
        del cells[">runs"], cells[">p10–p90"]
    if not has_cache:
        del cells[">cache read"], cells[">written"]
    heading("Tokens read at each step (median)" if many else "Tokens read at each step")
    table(list(cells), ([cell(row) for cell in cells.values()] for row in curve))


def _show_change(change: "DataFrame") -> None:
    if change.empty:
        return note("Neither period has a model call.")
    if not change.attrs["has_earlier_period"]:
        say("There is no earlier period to compare with: no selected run made a model call in it.")
        return note("Choose a shorter --since, or leave out --vs to see this period's costs.")
    rows = as_json(change)
    if len(rows) > 1:
        sums = change.drop(columns="group").sum(skipna=False).to_frame().T
        rows.append({"group": "total"} | as_json(sums)[0])
    unpriced = int(change.unpriced_calls.sum())

    def signed(row: Json, *keys: str) -> list[str]:
        return [UNKNOWN if row[key] is None else dollars(round(row[key], 6), signed=True) for key in keys]

    headers = ["", ">before", ">after", ">change"]
    bills = [[r["group"], dollars(r["before_usd"]), dollars(r["after_usd"]), *signed(r, "change_usd")] for r in rows]
    if unpriced:
        headers.append(">unpriced calls")
        bills = [[*cells, count(row["unpriced_calls"])] for cells, row in zip(bills, rows, strict=True)]
    table(headers, bills)
    heading("What the change comes from")
    table(["", *(f">{cause.replace('_', ' ')}" for cause in CAUSES)], ([r["group"], *signed(r, *CAUSES)] for r in rows))
    if unpriced:
        say(f"Not in these figures: {plural(unpriced, 'unpriced call')}.")
