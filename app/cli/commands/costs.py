"""`runback costs`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from .... import analysis
from ....analysis.costs.change import CAUSES
from ....analysis.costs.spending import plain as as_json
from ....runs.display.wording import UNKNOWN, count, dollars, plural
from ....store import Selection
from ....wire.errors import RunbackError
from ....wire.jsontext import Json
from .. import options
from ..app import JsonOption, command, group
from ..options import Many
from ..terminal import bar, heading, note, print_json, say, table

if TYPE_CHECKING:
    from pandas import DataFrame

_SCALE = 10


_CURVE_ROWS, _TABLE_ROWS, _GROUP_ROWS = 12, 8, 20


def _what_if(flag: str, metavar: str | None, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="What if", show_default=False)


@command("costs", "Explain")
def costs(
    selection: Selection = group(options.selection),
    prices: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your own prices. Default: RUNBACK_PRICES.")
    ] = None,
    vs: Annotated[str | None, typer.Option(metavar="previous", help="Split the change from the period before.")] = None,
    by: Annotated[str | None, typer.Option(metavar="name|model|tag:KEY", help="With --vs: one row for each.")] = None,
    scale: Annotated[float, _what_if("--scale", "N", "The bill at N times the volume. Default: 10.")] = _SCALE,
    cap: Annotated[int | None, _what_if("--cap", "N", "This step cap. Default: just above the p99.")] = None,
    if_model: Annotated[Many, _what_if("--if-model", "[API:]NAME", "Another model's prices.")] = None,
    if_cached: Annotated[bool, _what_if("--if-cached", None, "Prompt caching.")] = False,
    if_capped: Annotated[Many, _what_if("--if-capped", "TOOL=TOKENS", "A tool's results cut short.")] = None,
    json: JsonOption = False,
) -> None:
    """Where the tokens and the money go."""
    if vs or by:
        if vs != "previous":
            raise RunbackError("To compare periods, pass --since 7d --vs previous. --by goes with that.")
        if if_model or if_cached or if_capped or cap is not None or scale != _SCALE:
            raise RunbackError("The what-if options are for one period. Leave out --vs, or them.")
        change = analysis.bill_change(selection, by=by, prices=prices)
        return print_json(as_json(change)) if json else _show_change(change)
    caps = options.pairs("--if-capped", "TOOL=TOKENS", if_capped)
    if not all(tokens.isdecimal() for tokens in caps.values()):
        raise RunbackError("--if-capped: write it as TOOL=TOKENS, such as search=500.")
    what_ifs: dict[str, Any] = {
        "if_model": if_model or (),
        "if_cached": if_cached,
        "if_capped": {tool: int(n) for tool, n in caps.items()},
    }
    report = analysis.costs(selection, prices=prices, scale=scale, cap=cap, **what_ifs)
    return print_json(report.to_json()) if json else _show_costs(report)


def _show_costs(report: analysis.Costs) -> None:
    say("\n".join(report.headlines()))
    if not report.calls:
        return
    _show_curve(report)
    heading("What the model reads")
    table(
        ["part", ">share", ">tokens", ">cost"],
        (
            [
                r["part"],
                UNKNOWN if r["share"] is None else f"{r['share']:.0%}",
                count(r["tokens"]),
                _summed_cost(r),
            ]
            for r in as_json(report.shares)
        ),
    )
    if caveat := report.shares_caveat():
        say(caveat)
    if tools := as_json(report.tools.head(_TABLE_ROWS)):
        heading("What tool results cost over all the steps that read them (estimate)")
        rows = (
            [r["tool"], count(r["calls"]), count(r["result_tokens"]), count(r["reread_tokens"]), _summed_cost(r)]
            for r in tools
        )
        table(["tool", ">calls", ">tokens a result", ">tokens read", ">cost"], rows)
        if (more := len(report.tools) - len(tools)) > 0:
            say(f"And {plural(more, 'more tool')}, in --json.")
    if jumps := as_json(report.jumps.head(5)):
        heading("The largest jumps")
        rows = (
            [r["run_id"], r["step"], f"{'~' * r['estimated']}+{count(r['added_tokens'])}", _cause(r)] for r in jumps
        )
        table(["run", ">step", ">tokens", "after"], rows, whole=["run"])
    if report.has_many_runs or report.step_cap.cap:
        heading("Steps per run")
        say(str(report.step_cap))
    if breaks := as_json(report.cache_breaks):
        heading("Where a changing prefix defeats the cache")
        rows = ([r["what"], count(r["steps"]), count(r["runs"]), count(r["tokens"]), r["example"]] for r in breaks)
        table(["what changes", ">steps", ">runs", ">tokens", "example"], rows, whole=["example"])
    if what_ifs := as_json(report.what_if):
        heading("What if (estimates)")
        rows = (
            [r["what_if"], *(dollars(r[key]) for key in ("now_usd", "estimated_usd", "saved_usd")), r["assumes"]]
            for r in what_ifs
        )
        table(["with", ">now", ">estimate", ">saved", "assuming"], rows)


def _summed_cost(row: Json) -> str:
    if row["unpriced_calls"] and row["priced_cost_usd"] is not None:
        return f"{dollars(row['priced_cost_usd'])} + unpriced"
    return dollars(row["cost_usd"])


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
        curve = [*curve[: -1 : -(-len(curve) // _CURVE_ROWS)], curve[-1]]
    widest = max((row["read_tokens"] or 0 for row in curve), default=0)
    has_cache = report.cache_read_tokens or report.cache_write_tokens
    cells = {
        ">step": lambda row: row["step"],
        ">runs": lambda row: count(row["runs"]),
        "": lambda row: bar(row["read_tokens"] or 0, widest, 10 if many and has_cache else 20),
        ">read": lambda row: "~" * row["estimated"] + count(row["read_tokens"]),
        ">p10–p90": lambda row: f"{count(row['read_p10'])}–{count(row['read_p90'])}",
        ">cache read": lambda row: count(row["cache_read_tokens"]),
        ">written": lambda row: count(row["cache_write_tokens"]),
        ">cost": _median_cost,
    }
    hidden = [*(() if many else (">runs", ">p10–p90"))]
    hidden += () if has_cache else (">cache read", ">written")
    cells = {header: cell for header, cell in cells.items() if header not in hidden}
    heading("Tokens read at each step" + " (median)" * many)
    table(list(cells), ([cell(row) for cell in cells.values()] for row in curve))


def _show_change(change: "DataFrame") -> None:
    if change.empty:
        return note("Neither period has a model call.")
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
