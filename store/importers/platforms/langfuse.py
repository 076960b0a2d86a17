"""Langfuse's traces, observations and scores, from its UI, its batch exports, its API or an SDK."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from ....wire.errors import BadRecord
from ....wire.jsontext import Json, as_object, as_text, readable, without
from ....wire.reply import Usage
from ..drafts import Draft, Supplied, microseconds
from ..traces import Span, read_trace
from .around_calls import agent_attributes, span_error, tool_attributes
from .calls import LoggedCall, call_attributes
from .replies import read_usage
from .rows import changed_at, count, decoded, decoded_object, first, merged, nanoseconds, number, snake_case, user_tags
from .scores import Score, add_scores, undated

Kind = Literal["trace", "observation", "score", "other"]
Part = tuple[Kind, Json]

_HOLDERS = ("trace", "traces", "observations", "scores", "corrections", "data")
_TYPES = "SPAN GENERATION EVENT AGENT TOOL CHAIN RETRIEVER EVALUATOR EMBEDDING GUARDRAIL".split()
_TRACE_FIELDS = {"bookmarked", "public", "html_path", "release", "environment", "project_id", "observations", "user_id"}
_LISTS = {"tags", "traceTags", "toolCalls", "toolCallNames", "input", "output", "metadata", "comments", *_HOLDERS}
# What is worth keeping of the attributes of the span that an observation was made from.
_KEPT_ATTRIBUTES = re.compile(
    r"gen_ai\.(agent\.name|provider\.name|system|request\.model|response\.\w+)|runback\..*|gcp\..*invocation_id"
    r"|ai\.(model\.provider|prompt\.toolChoice|usage\.(cachedInput|reasoning)Tokens)"
)
_OPENAI_DEFAULTS = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_MEDIA = re.compile(r"@@@langfuseMedia:type=([^|@]*)")


def recognises(value: Any) -> bool:
    if isinstance(value, dict) and value.keys() == {"data", "meta"} and value["data"] == []:  # the last page
        return True
    return next(_rows(value), None) is not None


def _rows(value: Any) -> Iterator[Part]:
    row = snake_case(value)
    if kind := _kind(row):
        yield kind, {key: held for key, held in row.items() if key not in _HOLDERS} | {"columns": _score_columns(value)}
    for key in _HOLDERS:
        held = row.get(key)
        for item in held if isinstance(held, list) else [held]:
            if isinstance(item, dict):
                yield from _rows({"trace_id": row["id"]} | item if kind == "trace" else item)


def _kind(row: Json) -> Kind | None:
    if "id" not in row:
        return None
    if row.get("type") in _TYPES and "start_time" in row:
        return "observation"
    if "name" in row and ("data_type" in row or row.get("source") in ("API", "EVAL", "ANNOTATION")):
        return "score" if row.keys() & {"value", "string_value"} else None
    if row.keys() & {"dataset_item_id", "count_traces"} or row.keys() >= {"dataset_id", "expected_output"}:
        return "other"
    return "trace" if "timestamp" in row and len(row.keys() & _TRACE_FIELDS) > 1 and "type" not in row else None


def _score_columns(row: Json) -> Json:
    """The UI's exports give each score's name a column, with a list of its values."""
    if "trace_id" in row:  # the exports in snake case have none
        return {}
    columns = as_object(row.get("scores")) or {key: values for key, values in row.items() if key not in _LISTS}
    return {
        name: values
        for name, values in columns.items()
        if isinstance(values, list) and values and all(isinstance(value, str | int | float) for value in values)
    }


def parts(export: Any) -> Iterator[tuple[str, Part] | BadRecord]:
    for kind, row in _rows(export):
        if subject := snake_case(row.get("subject")):  # the newest API's scores
            is_trace = subject.get("kind") == "trace"
            row |= {"trace_id": subject.get("id")} if is_trace else {"trace_id": subject.get("trace_id")}
            row["observation_id"] = None if is_trace else subject.get("id")
        trace_id = row.get("id" if kind == "trace" else "trace_id")
        if kind == "other":
            yield BadRecord("it holds Langfuse's datasets or sessions, and no model calls. Export the observations")
        elif trace_id:
            # These repeat the whole conversation, and every part is held until the last file is read.
            is_repeated = kind == "trace" or row.get("type") in ("CHAIN", "AGENT")
            yield str(trace_id), (kind, without(row, "input", "output") if is_repeated else row)
        elif kind == "score":
            yield BadRecord(
                "it holds Langfuse scores that name no trace, as those of sessions do, and they are left out. "
                "If they are from the API, add `subject` to its `fields`"
            )
        else:
            yield BadRecord("it holds Langfuse observations that name no trace. Export them with their trace ids")


def read(found: list[Part], supplied: Supplied) -> list[Draft]:
    traces, observations, scores = (
        merged(row for its_kind, row in found if its_kind == kind) for kind in ("trace", "observation", "score")
    )
    if not observations:
        raise BadRecord(
            f"it holds Langfuse {'traces' if traces else 'scores'} without their observations, where the model calls "
            "are. Export the observations too, and import the files in one command"
        )
    observations.sort(key=nanoseconds)
    calls = _model_calls(observations)
    if calls and not any(_has_content(row) for row in observations if row["id"] in calls):
        raise BadRecord(
            "it holds Langfuse observations without their input, output and usage. "
            "Export them with the field groups core, basic, io, model, usage, metadata and trace_context"
        )
    trace = traces[0] if traces else {}
    known = {row["id"] for row in observations}
    root = next((row for row in observations if _parent(row) not in known), observations[0])

    def stated(*keys: str) -> Any:
        """The newest exports repeat what they know of a trace on its observations."""
        return next((value for row in (trace, root, *observations) if (value := first(row, *keys))), None)

    metadata = _metadata(trace or root)
    tags = user_tags(stated("tags", "trace_tags") or metadata.get("tags"), metadata)
    threads = (decoded(_metadata(row).get("thread_id")) for row in (trace, *observations))
    about = {"user": stated("user_id"), "release": stated("release"), "version": stated("version")}
    about["environment"] = None if stated("environment") == "default" else stated("environment")
    drafts = read_trace(
        [_span(row, row["id"] in calls) for row in observations],
        supplied,
        name=trace.get("name") or stated("trace_name") or root.get("name"),
        conversation=stated("session_id") or next(filter(None, threads), None),
        tags=tags | {key: value for key, value in about.items() if value},
    )
    if drafts:
        add_scores(drafts[0], _scores(scores, [trace, *observations]), "langfuse")
    return drafts


def _parent(row: Json) -> str:
    return str(first(row, "parent_observation_id", "parent_span_id") or "")


def _model(row: Json) -> str:
    return as_text(first(row, "model", "provided_model_name"))


def _has_content(row: Json) -> bool:
    return bool(first(row, "input", "output", "status_message") or _usage(row))


def _model_calls(observations: list[Json]) -> set[str]:
    """A generation that counts no tokens and holds others only wraps them."""
    generations = [row for row in observations if row["type"] == "GENERATION" and "embed" not in _model(row)]
    parents = {row["id"]: _parent(row) for row in observations}
    holders: set[str] = set()
    for row in generations:
        parent = _parent(row)
        while parent in parents and parent not in holders:
            holders.add(parent)
            parent = parents[parent]
    return {row["id"] for row in generations if row["id"] not in holders or _usage(row)}


def _metadata(row: Json) -> Json:
    return decoded_object(row.get("metadata"))


def _span(row: Json, is_call: bool) -> Span:
    metadata = _metadata(row)
    original = decoded_object(metadata.get("attributes")) or {
        key.removeprefix("attributes."): value for key, value in metadata.items() if key.startswith("attributes.")
    }
    attributes = {key: value for key, value in original.items() if _KEPT_ATTRIBUTES.fullmatch(key)}
    name = as_text(row.get("name"))
    if is_call:
        attributes = call_attributes(_call(row, metadata, original)) | attributes
    elif _is_agent(row, metadata):
        attributes = agent_attributes(name) | attributes
    else:
        call_id = first(original | metadata, "gen_ai.tool.call.id", "ai.toolCall.id", "tool_call_id")
        is_tool = row["type"] == "TOOL"
        tool = as_text(first(original, "gen_ai.tool.name", "ai.toolCall.name", "tool.name"))
        tool = tool or name.removeprefix("execute_tool ")  # an observation that was a span keeps the span's name
        attributes |= tool_attributes(tool, decoded(call_id), row.get("input"), row.get("output"), is_tool=is_tool)
    error = (as_text(row.get("status_message")) or "error") if row.get("level") == "ERROR" else None
    return Span(
        str(row["trace_id"]),
        str(row["id"]),
        _parent(row),
        name,
        as_text(decoded_object(metadata.get("scope")).get("name") or metadata.get("scope.name")),
        None,
        *nanoseconds(row),
        attributes,
        span_error(error, row, attributes),
    )


def _is_agent(row: Json, metadata: Json) -> bool:
    if "langgraph_node" in metadata:  # there, any node with "agent" in its name gets the type
        return row["type"] != "TOOL" and row.get("name") == decoded(metadata.get("lc_agent_name", ""))
    return row["type"] == "AGENT"


def _call(row: Json, metadata: Json, original: Json) -> LoggedCall:
    settings = decoded_object(row.get("model_parameters"))
    if settings.keys() >= _OPENAI_DEFAULTS.keys():  # Langfuse's wrapper for OpenAI fills in those that were not sent
        settings = {key: value for key, value in settings.items() if _OPENAI_DEFAULTS.get(key) != number(value)}
    settings = {key: value for key, value in settings.items() if key != "system"}  # there, the name of a provider
    tools = metadata.get("tools") or first(original, "ai.prompt.tools", "gen_ai.tool.definitions")
    settings |= {"tools": tools} if tools else {}
    if asked_for := decoded(metadata.get("ls_model_name")):
        settings["model"] = asked_for
    cost = first(decoded_object(row.get("cost_details")), "total") or first(row, "total_cost", "calculated_total_cost")
    given, output = row.get("input"), row.get("output")
    return LoggedCall(
        _without_media(decoded(given)) if _MEDIA.search(readable(given)) else given,
        output,
        settings,
        _model(row) or None,
        decoded(metadata.get("ls_provider")),
        _usage(row),
        number(cost),
    )


def _without_media(value: Any) -> Any:
    """Langfuse keeps images and files apart, and leaves a reference that no provider could open."""
    if isinstance(value, list):
        return list(map(_without_media, value))
    if not isinstance(value, dict):
        return value
    kind = as_text(value.get("type"))
    if re.search("image|audio|file|document|blob", kind) and (media := _MEDIA.search(readable(value))):
        text_type = "input_text" if kind in ("input_image", "input_file") else "text"
        return {"type": text_type, "text": f"[{media[1]}, which the export leaves out]"}
    return {key: _without_media(held) for key, held in value.items()}


def _usage(row: Json) -> Usage | None:
    """Langfuse counts each token under one name: `input` is what no other name with "input" in it holds."""
    details = decoded_object(row.get("usage_details")) or decoded_object(row.get("usage"))
    if not details.keys() & {"input", "output"}:
        return read_usage(details) or read_usage(row)
    counts = {
        name: count(details, name) or 0 for name in details if "priority" not in name and "cost" not in name.lower()
    }
    read, written = _whole_counts(counts)
    if not read and not written:
        return None
    return Usage(
        input=read,
        output=written,
        cache_read=_largest(counts, "cacheread", "cache_read", "cached"),
        cache_write=_largest(counts, "cachecreation", "cache_creation", "cachewrite", "cache_write", "ephemeral"),
        reasoning=_largest(counts, "reasoning", "thought"),
    )


def _whole_counts(counts: dict[str, int]) -> tuple[int, int]:
    """All the tokens that were read, and all that were written."""
    plain_input, plain_output, total = counts.get("input", 0), counts.get("output", 0), counts.get("total")
    if total == plain_input + plain_output:  # older SDKs counted the details within those two
        return plain_input, plain_output
    read = sum(tokens for name, tokens in counts.items() if "input" in name)
    written = sum(tokens for name, tokens in counts.items() if "output" in name)
    if total and read + written > total:  # some details are parts of others, such as a cache's writes by their life
        read = max(total - written, plain_input)
    return read, written


def _largest(counts: dict[str, int], *words: str) -> int | None:
    """Of the counts with one of these words in their name. The smaller ones are parts of it."""
    return max((tokens for name, tokens in counts.items() if any(word in name for word in words)), default=None)


def _scores(records: list[Json], scored: list[Json]) -> Iterator[Score]:
    for record in records:
        kind, given = record.get("data_type"), record.get("value")
        amount = None if isinstance(given, str) and kind != "NUMERIC" else number(given)
        value = first(record, "string_value", "long_string_value") or (given if amount is None else None)
        comment = as_text(record.get("comment"))
        if kind == "BOOLEAN":
            value = value if amount is None else amount == 1
        elif kind in ("TEXT", "CORRECTION"):
            amount, value, comment = None, None, "\n".join(filter(None, [as_text(value), comment]))
        elif kind == "CATEGORICAL" and not amount and not record.get("config_id"):  # only a config gives it a number
            amount = None
        at = microseconds(first(record, "timestamp", "created_at"))
        yield Score(str(record["name"]), amount, value, comment, at, changed_at(record))
    named = {record["name"] for record in records}
    for row in scored:
        at = microseconds(first(row, "start_time", "timestamp"))
        for name, values in as_object(row.get("columns")).items():
            for value in [] if name in named else values:
                is_number = not isinstance(value, str | bool)
                amount, category = (number(value), None) if is_number else (None, value)
                yield undated(Score(name, amount, category), at, len(values))
