"""Altair charts of the analyses. They draw aggregates, so they are as quick and as readable at any number of runs."""

from importlib.util import find_spec
from typing import Any

import altair as alt
from altair.utils.mimebundle import spec_to_mimebundle
from pandas import DataFrame

from ..runs.display.wording import dollars, plural
from .costs.change import CAUSES
from .costs.groups import MISSING
from .costs.report import Costs

_BLUE, _LIGHT_BLUE, _ORANGE, _GREY, _RED = "#2f6fba", "#a9c8ec", "#e08a2c", "#8a919b", "#c8453b"
_WIDTH, _HEIGHT = 560, 240
_MOST_BARS = 15
_DOLLARS, _COUNT = "$,.3~r", ",d"
_WHOLE_CENTS = "abs(datum.value * 100 - round(datum.value * 100)) < 1e-6 && datum.value % 1"


def draw_offline() -> None:
    """Has a notebook show Altair's charts with no network. By default they load their scripts from the web."""
    alt.renderers.register("runback", _offline_forms)
    alt.renderers.enable("runback")


def _offline_forms(spec: dict[str, Any]) -> Any:
    """JupyterLab draws Vega-Lite 5 itself. A picture is for the places that run no script, such as a code review."""
    forms = {
        "application/vnd.vegalite.v5+json": spec,
        "text/plain": "A chart. JupyterLab draws it once the cell is run.",
    }
    if find_spec("vl_convert") is None:
        return forms
    picture, sizes = spec_to_mimebundle(spec, "png", mode="vega-lite", ppi=144)
    return forms | picture, sizes


def _axis(format: str, **options: Any) -> alt.Axis:
    """No format alone writes both $0.10 and $0.002, or leaves out the ticks between whole numbers."""
    if format == _DOLLARS:
        options["labelExpr"] = f"!datum.value ? '$0' : {_WHOLE_CENTS} ? format(datum.value, '$,.2f') : datum.label"
    if format == _COUNT:
        options["labelExpr"] = "datum.value % 1 ? '' : datum.label"
        options["tickOpacity"] = options["gridOpacity"] = alt.expr("datum.value % 1 ? 0 : 1")
    return alt.Axis(format=format, **options)


_STEP = alt.X(
    "step:Q", title="Step", axis=_axis(_COUNT, grid=False), scale=alt.Scale(zero=False, nice=False, padding=12)
)


def _titled(chart: Any, title: str, subtitle: str, height: Any = _HEIGHT) -> Any:
    return chart.properties(
        title=alt.Title(title, subtitle=subtitle, anchor="start", subtitleColor="#666"), width=_WIDTH, height=height
    )


def _nothing(title: str, reason: str) -> Any:
    return _titled(
        alt.Chart(DataFrame({"said": [reason]})).mark_text(color=_GREY, size=13).encode(text="said:N"), title, "", 60
    )


def _estimate_note(report: Costs) -> str:
    return " Estimated from the text where there were no counts." if report.estimated_calls else ""


def _spread(report: Costs, middle: str, low: str, high: str, title: str, format: str) -> Any:
    base = alt.Chart(report.curve).encode(_STEP)
    axis = _axis(format)
    tooltip = ["step:Q", "runs:Q", *(alt.Tooltip(f"{name}:Q", format=format) for name in (low, middle, high))]
    band = base.mark_area(color=_LIGHT_BLUE, opacity=0.55).encode(
        alt.Y(f"{low}:Q", title=title, axis=axis), alt.Y2(high)
    )
    dots = alt.OverlayMarkDef(color=_BLUE, size=22) if len(report.curve) <= 60 else False
    return band + base.mark_line(color=_BLUE, point=dots).encode(
        alt.Y(f"{middle}:Q", title=title, axis=axis), tooltip=tooltip
    )


def _of_how_many(report: Costs) -> str:
    last = report.curve.iloc[-1]
    if not report.has_many_runs:
        return "One run."
    runs = plural(report.runs + report.sub_runs, "run")
    return f"Median and 10th to 90th percentile of {runs}; {int(last.runs):,} reached step {int(last.step)}."


def token_curve(report: Costs) -> Any:
    """The tokens that each step reads, with cached ones apart. For one run, it also marks the jumps."""
    title, curve = "Tokens read at each step", report.curve
    if curve.read_tokens.isna().all():
        return _nothing(title, "These runs have no token counts and no text to estimate from.")
    cache = {"cache_read_tokens": "read from the cache", "cache_write_tokens": "written to the cache"}
    cache = {column: label for column, label in cache.items() if curve[column].fillna(0).any()}
    colours = {"not cached": _BLUE, "read from the cache": _LIGHT_BLUE, "written to the cache": _ORANGE}
    if report.has_many_runs:
        chart = _spread(report, "read_tokens", "read_p10", "read_p90", "Tokens", ",.0f")
        if cache:
            lines = curve.rename(columns=cache).melt("step", list(cache.values()), "median", "tokens")
            scale = alt.Scale(domain=list(cache.values()), range=["#2a9d78", _ORANGE])
            legend = alt.Color("median:N", title=None, scale=scale, legend=alt.Legend(orient="bottom"))
            chart += alt.Chart(lines).mark_line(strokeDash=[4, 3]).encode(_STEP, alt.Y("tokens:Q"), legend)
        return _titled(chart, title, _of_how_many(report) + _estimate_note(report))

    parts = curve.assign(**{"not cached": curve.read_tokens - curve[list(cache)].fillna(0).sum(axis=1)}).rename(
        columns=cache
    )
    shown = ["not cached", *cache.values()]
    step = alt.X("step:O", title="Step", axis=alt.Axis(labelAngle=0, labelOverlap=True))
    legend = alt.Legend(orient="bottom") if cache else None
    colour = alt.Color(
        "part:N", title=None, scale=alt.Scale(domain=shown, range=[colours[name] for name in shown]), legend=legend
    )
    chart = (
        alt.Chart(parts.melt("step", shown, "part", "tokens"))
        .mark_bar()
        .encode(
            step,
            alt.Y("tokens:Q", title="Tokens"),
            colour,
            alt.Order("part:N", sort="descending"),
            tooltip=["step", "part", "tokens"],
        )
    )
    if len(jumps := report.jumps.dropna(subset="turn").head(3)):
        labels = jumps.assign(
            step=jumps.turn, label="+" + jumps.added_tokens.map("{:,}".format) + " " + jumps.tool.fillna("")
        )
        chart += (
            alt.Chart(labels)
            .mark_text(dy=-7, align="right", color=_RED)
            .encode(step, alt.Y("read_tokens:Q"), text="label:N")
        )
    return _titled(
        chart,
        title,
        f"In all, {report.reread_multiplier or 1:.1f} times its first request.{_estimate_note(report)}",
    )


def cost_curve(report: Costs) -> Any:
    """The cost of each step."""
    title = "Cost of each step"
    if report.cost_usd is None:
        return _nothing(title, "None of these calls has a price.")
    middle, subtitle = "cost_usd", _of_how_many(report)
    if report.unpriced_calls:
        middle = "priced_cost_usd"
        subtitle += _unpriced_note(report)
    return _titled(_spread(report, middle, "cost_p10", "cost_p90", "US dollars", _DOLLARS), title, subtitle)


def _bars(rows: DataFrame, label: str, value: str, axis_title: str, format: str) -> Any:
    return (
        alt.Chart(rows)
        .mark_bar(color=_BLUE)
        .encode(
            alt.X(f"{value}:Q", title=axis_title, axis=_axis(format, tickCount=6, labelSeparation=8)),
            alt.Y(f"{label}:N", title=None, sort=None, axis=alt.Axis(labelLimit=280)),
            tooltip=[f"{label}:N", alt.Tooltip(f"{value}:Q", format=format)],
        )
    )


def tools(report: Costs) -> Any:
    """What each tool's results cost, over all the steps that read them."""
    title, ranked = "What each tool's results cost", report.tools.dropna(subset="reread_tokens").head(_MOST_BARS)
    if ranked.empty:
        return _nothing(title, "No tool result was read by a later step.")
    measure = (
        ("reread_tokens", "Tokens", ",.0f") if ranked.cost_usd.isna().any() else ("cost_usd", "US dollars", _DOLLARS)
    )
    ranked = ranked.sort_values(measure[0], ascending=False)
    return _titled(
        _bars(ranked, "tool", *measure), title, "Over all the later steps that read them. An estimate.", alt.Step(20)
    )


def shares(report: Costs) -> Any:
    """How the tokens read divide among the prompt, the tools and the history."""
    title, known = "What the model reads", report.shares.dropna(subset="share")
    if known.empty:
        return _nothing(title, "These runs have no request to measure.")
    return _titled(
        _bars(known, "part", "share", "Share of the tokens read", ".0%"),
        title,
        f"Split by the parts' sizes. {report.shares_caveat()}".strip(),
        alt.Step(24),
    )


def step_counts(report: Costs) -> Any:
    """How many steps the runs take."""
    counts, cap = report.step_counts, report.step_cap
    if counts.empty:
        return _nothing("Steps per run", str(cap))
    ended = {"ended by itself": counts.runs - counts.capped, "hit the cap": counts.capped}
    rows = counts.assign(**ended, start=counts.steps - 0.42, end=counts.steps + 0.42).melt(
        ["steps", "start", "end"], list(ended), "ending", "n"
    )
    rows["top"] = rows.groupby("steps").n.cumsum()
    colour = alt.Color(
        "ending:N",
        title=None,
        scale=alt.Scale(domain=list(ended), range=[_BLUE, _RED]),
        legend=alt.Legend(orient="bottom") if cap.censored else None,
    )
    chart = (
        alt.Chart(rows.assign(bottom=rows.top - rows.n))
        .mark_rect()
        .encode(
            alt.X("start:Q", title="Steps", axis=_axis(_COUNT, grid=False)),
            alt.X2("end"),
            alt.Y("bottom:Q", title="Runs", axis=_axis(_COUNT)),
            alt.Y2("top"),
            colour,
            tooltip=["steps", "ending", alt.Tooltip("n", title="runs")],
        )
    )
    if cap.cap:
        line = alt.Chart(DataFrame({"start": [cap.cap + 0.5], "said": [f"a cap of {cap.cap}"]})).encode(
            alt.X("start:Q")
        )
        chart += line.mark_rule(color=_ORANGE, strokeDash=[4, 3]) + line.mark_text(
            align="right", dx=-4, y=8, color=_ORANGE
        ).encode(text="said:N")
    return _titled(
        chart,
        "Steps per run",
        f"{plural(cap.runs, 'run')}; " + (f"the p99 is {cap.p99}." if cap.p99 else "they give no p99."),
    )


def _cost_bars(report: Costs, rows: DataFrame) -> Any:
    """Each group's priced cost, with the failed requests' part of it apart. The caller gives the axes."""
    parts = {"failed requests": rows.failed_priced_cost_usd.fillna(0)}
    parts["the others"] = rows.priced_cost_usd - parts["failed requests"]
    stacked = rows.assign(**parts).melt(["group", "requests"], list(parts), "part", "usd")
    legend = alt.Legend(orient="bottom") if report.failed.runs else None
    colour = alt.Color("part:N", title=None, scale=alt.Scale(domain=list(parts), range=[_RED, _BLUE]), legend=legend)
    tooltip = ["group:N", "requests:Q", "part:N", alt.Tooltip("usd:Q", format=_DOLLARS)]
    return alt.Chart(stacked).mark_bar().encode(colour, alt.Order("part:N"), tooltip=tooltip)


def _unpriced_note(report: Costs) -> str:
    return f" Without {plural(report.unpriced_calls, 'unpriced call')}." if report.unpriced_calls else ""


def groups(report: Costs) -> Any:
    """The most expensive groups of `costs(by=…)`."""
    if report.groups is None:
        return _nothing("Cost by group", 'Ask for groups with costs(by="name").')
    title, rows = f"Cost by {report.by}", report.groups.dropna(subset="share")
    if rows.empty:
        return _nothing(title, "None of these calls has a price.")
    shown = rows.nlargest(_MOST_BARS, "priced_cost_usd")
    chart = _cost_bars(report, shown).encode(
        alt.X("usd:Q", title="US dollars", axis=_axis(_DOLLARS, tickCount=6, labelSeparation=8)),
        alt.Y("group:N", title=None, sort=shown["group"].tolist(), axis=alt.Axis(labelLimit=280)),
    )
    subtitle = f"{dollars(report.cost_usd)} in all."
    if len(shown) < len(rows):
        subtitle += f" These are the {len(shown)} dearest of {len(rows):,}."
    return _titled(chart, title, subtitle + _unpriced_note(report), alt.Step(24))


def days(report: Costs) -> Any:
    """The cost of each day."""
    title, rows = "Cost of each day", report.days[report.days["group"] != MISSING].dropna(subset="share")
    if rows.empty:
        return _nothing(title, "No run has both a time and a price.")
    # A date without a time is read as UTC's midnight, so it is also written as UTC.
    day = alt.X(
        "utcyearmonthdate(group):T",
        bandPosition=0,
        title=None,
        axis=alt.Axis(format="%-d %b", grid=False, tickMinStep=86_400_000),
    )
    chart = _cost_bars(report, rows).encode(day, alt.Y("usd:Q", title="US dollars", axis=_axis(_DOLLARS)))
    return _titled(chart, title, f"{dollars(rows.priced_cost_usd.sum())} in all.{_unpriced_note(report)}")


def bill_change(change: DataFrame) -> Any:
    """What changed the bill, from the table of `analysis.bill_change`."""
    title = "What changed the bill"
    if (change.before_usd == 0).all():
        return _nothing(title, "There is no earlier bill to compare with.")
    if not (change.before_usd.sum() or change.after_usd.sum()):
        return _nothing(title, "Neither period has a priced call.")
    change_is_unknown = change.change_usd.isna()
    if change_is_unknown.all():
        return _nothing(title, "One period has only unpriced calls, so the change is unknown.")
    before, after = change.before_usd[~change_is_unknown].sum(), change.after_usd[~change_is_unknown].sum()
    totals = (
        change[list(CAUSES)]
        .sum()
        .rename(lambda name: name.replace("_", " "))
        .rename_axis("cause")
        .reset_index(name="usd")
    )
    bars = _bars(totals, "cause", "usd", "US dollars", _DOLLARS).encode(
        color=alt.condition("datum.usd > 0", alt.value(_RED), alt.value(_BLUE))
    )
    subtitle = f"From {dollars(before)} to {dollars(after)}."
    if change_is_unknown.any():
        subtitle += f" Without {plural(int(change_is_unknown.sum()), 'group')} whose change is unknown."
    if unpriced := int(change.unpriced_calls[~change_is_unknown].sum()):
        subtitle += f" Without {plural(unpriced, 'unpriced call')}."
    return _titled(bars, title, subtitle, alt.Step(24))


def failures(groups: DataFrame) -> Any:
    """What the failed runs show, from the table of `analysis.failures`."""
    title = "What the failed runs show"
    if groups.empty:
        return _nothing(title, "No run failed.")
    subjects = (": " + groups.subject.astype("string")).fillna("")
    shown = groups.assign(finding=groups.kind + subjects).head(_MOST_BARS)
    sides = {"share": "failed runs", "other_share": "other runs"}
    rows = shown.rename(columns=sides).melt("finding", list(sides.values()), "among", "share").dropna()
    colours = alt.Scale(domain=list(sides.values()), range=[_RED, _GREY])
    chart = _bars(rows, "finding", "share", "Share of the runs", ".0%").encode(
        alt.YOffset("among:N"), alt.Color("among:N", title=None, scale=colours, legend=alt.Legend(orient="bottom"))
    )
    subtitle = "A run can show several. What the other runs show as often does not explain the failures."
    return _titled(chart, title, subtitle, alt.Step(12))


def models(table: DataFrame) -> Any:
    """Pass rate against cost, from the table of `analysis.models`."""
    title, priced = "Pass rate against cost", table.dropna(subset=["pass_rate", "cost_per_run_usd"])
    if priced.empty:
        return _nothing(title, "No model has both a price and runs that passed or failed.")
    base = alt.Chart(priced).encode(
        alt.X(
            "cost_per_run_usd:Q",
            title="US dollars a run",
            axis=_axis(_DOLLARS),
            scale=alt.Scale(domainMax=priced.cost_per_run_usd.max() * 1.3),
        )
    )
    rate = alt.Y("pass_rate:Q", title="Runs that passed", axis=alt.Axis(format=".0%"), scale=alt.Scale(domain=[0, 1]))
    chart = base.mark_rule(color=_GREY).encode(alt.Y("pass_low:Q"), alt.Y2("pass_high")) + base.mark_circle(
        color=_BLUE, size=90, opacity=1
    ).encode(rate, tooltip=["model", "runs", "pass_rate", "cost_per_run_usd"])
    return _titled(
        chart + base.mark_text(align="left", dx=9, dy=-7).encode(rate, text="model:N"),
        title,
        "With 95% intervals. The models may have had different tasks.",
    )
