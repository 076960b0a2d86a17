"""LangSmith's runs and feedback, from its SDKs, its API or its command-line tools."""

from collections.abc import Iterator
from typing import Any, Literal

from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_list, as_object, as_text, readable, without
from ....wire.reply import Usage
from ..drafts import Draft, Supplied, microseconds
from ..traces import Span, read_trace
from . import langchain
from .around_calls import agent_attributes, span_error, tool_attributes
from .calls import LoggedCall, call_attributes
from .replies import read_usage
from .rows import changed_at, count, decoded, decoded_object, first, merged, nanoseconds, number, user_tags
from .scores import Score, add_scores, undated

Kind = Literal["run", "feedback", "fetched", "example"]
Part = tuple[Kind, Json]

_HOLDERS = ("runs", "items", "post", "patch", "child_runs", "feedback")
_THREAD_KEYS = ("thread_id", "session_id", "conversation_id")
_ID_LENGTH = 36


def recognises(value: Any) -> bool:
    return next(_rows(value, None), None) is not None


def _rows(value: Any, holder: Json | None) -> Iterator[Part]:
    row = as_object(value)
    if kind := _kind(row, holder):
        own = {key: held for key, held in row.items() if key not in _HOLDERS}
        holder = own | _place(own, kind, holder or {})
        yield kind, holder
    for key in _HOLDERS:
        for item in as_list(row.get(key)):
            yield from _rows(item, holder)


def _kind(row: Json, holder: Json | None) -> Kind | None:
    has_id = row.keys() & {"id", "run_id"}
    if has_id and (row.keys() & {"run_type", "dotted_order"} or row.get("operation") in ("post", "patch")):
        return "run"
    if "key" in row and row.keys() & {"score", "value", "comment"} and (holder or row.keys() & {"run_id", "trace_id"}):
        return "feedback"
    if row.keys() == {"trace_id", "messages", "metadata", "feedback"}:
        return "fetched"
    return "example" if row.keys() >= {"inputs", "outputs"} and row.keys() & {"dataset_id", "metadata"} else None


def _place(row: Json, kind: Kind, holder: Json) -> Json:
    """Its id, parent and trace, which each source states in its own way."""
    if kind != "run":
        trace_id = first(row, "trace_id") or holder.get("trace_id") or row.get("run_id")
        return {"id": row.get("id") or readable(row), "trace_id": trace_id}
    run_id = first(row, "id", "run_id")
    path = [step[-_ID_LENGTH:] for step in as_text(row.get("dotted_order")).split(".") if step]
    above = path[:-1] or as_list(row.get("parent_run_ids"))
    parent = row.get("parent_run_id") or (above[-1] if above else holder.get("id"))
    trace_id = row.get("trace_id") or holder.get("trace_id") or (above[0] if above else None if parent else run_id)
    return {"id": run_id, "parent_run_id": parent, "trace_id": trace_id}


def parts(export: Any) -> Iterator[tuple[str, Part] | BadRecord]:
    for kind, row in _rows(export, None):
        if kind == "example":
            yield BadRecord("it holds the examples of a LangSmith dataset, and no model calls. Export a project's runs")
        elif not row["trace_id"]:
            yield BadRecord("it holds LangSmith records that name no trace. Export them with `trace_id`")
        else:
            # A chain repeats the whole conversation, and every part is held until the last file is read.
            repeated = ("inputs", "outputs") if as_text(row.get("run_type")).lower() == "chain" else ()
            yield str(row["trace_id"]), (kind, without(row, "events", "serialized", *repeated))


def read(found: list[Part], supplied: Supplied) -> list[Draft]:
    runs, feedback, fetched = (
        merged(row for its_kind, row in found if its_kind == kind) for kind in ("run", "feedback", "fetched")
    )
    runs.sort(key=nanoseconds)
    if fetched and not any(map(_is_call, runs)):
        summary = as_object(fetched[-1].get("metadata"))
        drafts, runs = [_read_fetched(fetched[-1], summary, supplied)], [summary]
    else:
        drafts = _read_runs(runs, supplied)
    if drafts:
        add_scores(drafts[0], _scores(feedback, runs), "langsmith")
    return drafts


def _read_runs(runs: list[Json], supplied: Supplied) -> list[Draft]:
    if not runs:
        raise BadRecord("it holds LangSmith feedback without its runs. Import it in one command with the runs")
    known = {run["id"] for run in runs}
    root = next((run for run in runs if run.get("parent_run_id") not in known), runs[0])
    calls = list(filter(_is_call, runs))
    if not calls and (len(runs) == 1 or _usage(root)):
        raise BadRecord(
            "it holds LangSmith runs without the child runs that are their model calls. "
            "Export every run of each trace, not only its root"
        )
    if calls and not any(first(run, "inputs", "outputs", "error") or _usage(run) for run in calls):
        raise BadRecord(
            "it holds LangSmith runs without their inputs, outputs and tokens. "
            "Export them with those fields, as `langsmith trace export --full` does"
        )
    is_langchains_call = _is_call(root) and "ls_integration" in _metadata(root)  # whose metadata has its settings
    metadata = {} if is_langchains_call else _metadata(root)
    threads = (first(_metadata(run), *_THREAD_KEYS) or run.get("thread_id") for run in (root, *runs))
    return read_trace(
        list(map(_span, runs)),
        supplied,
        name=root.get("name"),
        conversation=next(filter(None, threads), None),
        tags=user_tags(root.get("tags"), metadata),
    )


def _read_fetched(trace: Json, summary: Json, supplied: Supplied) -> Draft:
    """`langsmith-fetch` saves a trace's messages, and none of its runs."""
    metadata = _metadata(summary)
    draft = Draft(
        ["langsmith-fetch", trace["trace_id"]],
        supplied,
        at=microseconds(summary.get("start_time")),
        name="langsmith",
        trace=str(trace["trace_id"]),
        conversation=first(metadata, *_THREAD_KEYS),
        tags=user_tags(None, metadata),
    )
    langchain.add_conversation(draft, as_list(trace["messages"]), supplied)
    at, cost = microseconds(summary.get("end_time")), _cost(summary) or None
    if summary.get("status") == "error":
        draft.end(at=at, cost=cost, status="failed", failure="exception")
    else:
        draft.end(at=at, cost=cost)
    return draft


def _is_call(run: Json) -> bool:
    return as_text(run.get("run_type")).lower() in ("llm", "chat_model")


def _metadata(run: Json) -> Json:
    stated = decoded_object(run.get("extra")).get("metadata")
    return decoded_object(stated or first(run, "metadata", "custom_metadata"))


def _usage(run: Json) -> Usage | None:
    return read_usage(_metadata(run).get("usage_metadata")) or read_usage(run.get("token_usage") or run)


def _cost(run: Json) -> float | None:
    holders = (run, as_object(run.get("costs")), as_object(_metadata(run).get("usage_metadata")))
    return next(filter(None, (number(holder.get("total_cost")) for holder in holders)), None)


def _span(run: Json) -> Span:
    name, metadata, extra = as_text(run.get("name")), _metadata(run), decoded_object(run.get("extra"))
    attributes: Json = {}
    if _is_call(run):
        stated = {key: metadata.get(f"ls_{key}") for key in ("temperature", "max_tokens", "stop")}
        settings = stated | as_object(extra.get("invocation_params"))
        model, provider = metadata.get("ls_model_name"), metadata.get("ls_provider")
        inputs, outputs = run.get("inputs"), decoded(run.get("outputs"))
        attributes = call_attributes(LoggedCall(inputs, outputs, settings, model, provider, _usage(run), _cost(run)))
    elif as_text(run.get("run_type")).lower() == "tool":
        call_id = extra.get("tool_call_id") or metadata.get("tool_call_id")
        attributes = tool_attributes(name, call_id, run.get("inputs"), run.get("outputs"), is_tool=True)
    elif name and name == metadata.get("lc_agent_name"):
        attributes = agent_attributes(name)
    error = as_text(run.get("error")) or ("error" if as_text(run.get("status")).lower() == "error" else None)
    return Span(
        str(run["trace_id"]),
        str(run["id"]),
        str(run.get("parent_run_id") or ""),
        name,
        "langsmith",
        None,
        *nanoseconds(run),
        attributes,
        span_error(error, run, attributes),
    )


def _scores(feedback: list[Json], runs: list[Json]) -> Iterator[Score]:
    for record in feedback:
        given, value = record.get("score"), record.get("value")
        if isinstance(given, bool) and value is None:
            value = given
        elif given is None and number(value) is not None and not isinstance(value, str):
            given, value = value, None
        correction = record.get("correction") and f"Correction: {readable(record['correction'])}"
        comment = "\n".join(filter(None, [as_text(record.get("comment")), correction]))
        amount = float(given) if isinstance(given, bool) else number(given)
        at = microseconds(record.get("created_at"))
        yield Score(str(record["key"]), amount, value, comment, at, changed_at(record))
    named = {record["key"] for record in feedback}
    for run in runs:
        for name, stats in decoded_object(run.get("feedback_stats")).items():
            if name not in named:
                at, given = microseconds(run.get("start_time")), count(as_object(stats), "n") or 0
                yield from (undated(score, at, given) for score in _summarised(name, as_object(stats), given))


def _summarised(name: str, stats: Json, given: int) -> Iterator[Score]:
    """A run's `feedback_stats` has the mean of each name's scores, and how often each category was given."""
    mean, categories = number(stats.get("avg")), as_object(stats.get("values"))
    comments = [comment for comment in as_list(stats.get("comments")) if comment and isinstance(comment, str)]
    if given == 1 and len(categories) == 1:
        yield Score(name, mean, next(iter(categories)), "\n".join(comments))
        return
    if mean is not None or (comments and not categories):
        said = [f"The mean of {given} scores."] if given > 1 and mean is not None else []
        yield Score(name, mean, None, "\n".join(said + comments))
    for category in categories:
        times = count(categories, category) or 1
        yield Score(name, None, category, f"Given {times} times." if times > 1 else None)
