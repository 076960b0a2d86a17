"""Files that people are likely to try, and that Runback can name but not read."""

import re
from typing import Any

from ...wire.jsontext import as_object

_BY_OPENING = {
    b"PK\x03\x04": "a ZIP archive, such as an Excel file or an Inspect log. If it holds JSON files, unpack it first",
    b"PAR1": "a Parquet file. Runback reads JSON and JSON Lines, so export it again as one of those",
    b"SQLite format 3": "an SQLite database. Runback reads JSON and JSON Lines, so export its traces as one of those",
    b"BZh9": "compressed with bzip2. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"\x80\x04\x95": "a Python pickle, which is not safe to open. Save it as JSON",
    b"\x80\x05\x95": "a Python pickle, which is not safe to open. Save it as JSON",
    b"%PDF": "a PDF file, and holds no runs",
}
TABLE = "a table, such as CSV. Runback reads JSON and JSON Lines, so export it again as one of those"
_TABLE_HEADER = re.compile(r'\ufeff?("?[\w .-]+"?[,;\t]){2,}"?[\w .-]+"?\s*')
_CLAUDE_LOGS = "Import the sessions' logs instead, from ~/.claude/projects"
_CODEX_LOGS = "Import the sessions' rollouts instead, from ~/.codex/sessions"
_NOT_READ = "which Runback does not read. Convert it to arrays of messages or to ATIF"
_NOT_OTLP = "which Runback does not read. Export the spans as OTLP/JSON, or send them to `runback serve`"
QWEN_CODE = f"a Qwen Code session, {_NOT_READ}"
# The first whose fields are all there names a record.
_BY_FIELDS = {
    "display pastedContents": f"Claude Code's list of typed prompts, with no replies. {_CLAUDE_LOGS}",
    "type session_id parent_tool_use_id": f"the output of `claude -p`, which lacks the prompt. {_CLAUDE_LOGS}",
    "type session_id uuid subtype": f"the output of `claude -p`, which lacks the prompt. {_CLAUDE_LOGS}",
    "type session_id num_turns": f"the output of `claude -p`, which lacks the prompt. {_CLAUDE_LOGS}",
    "session_id ts text": f"Codex's list of typed prompts, with no replies. {_CODEX_LOGS}",
    "type thread_id": f"the output of `codex exec --json`, which lacks the prompt. {_CODEX_LOGS}",
    "sessionId projectHash": f"a Gemini CLI session, {_NOT_READ}",
    "mapping current_node": f"a ChatGPT export, {_NOT_READ}",
    "chat_messages uuid": f"a Claude.ai export, {_NOT_READ}",
    "conversations": f"a ShareGPT data set, {_NOT_READ}",
    "trajectory history info": f"a SWE-agent trajectory, {_NOT_READ}",
    "source action args": f"an OpenHands event, {_NOT_READ}",
    "source observation extras": f"an OpenHands event, {_NOT_READ}",
    "instance_id test_result history": f"an OpenHands evaluation, {_NOT_READ}",
    "eval plan status": f"an Inspect log, {_NOT_READ}",
    "custom_id method body": "the input of an OpenAI batch. Import each line's `body` instead",
    "custom_id params": "the input of an Anthropic batch. Import each line's `params` instead",
    "custom_id response": "the output of an OpenAI batch, which lacks the requests",
    "custom_id result": "the output of an Anthropic batch, which lacks the requests",
    "choices model": "a Chat Completions response without its request. Save both, as `request` and `response`",
    "span_data trace_id": f"a span of the OpenAI Agents SDK, {_NOT_OTLP}",
    "span_attributes root_span_id": f"a Braintrust span, {_NOT_OTLP}",
    "op_name trace_id": f"a Weave call, {_NOT_OTLP}",
    "traceId id localEndpoint": f"a Zipkin span, {_NOT_OTLP}",
    "context.span_id": f"a row of Phoenix's span table, {_NOT_OTLP}",
    "resourceMetrics": "OpenTelemetry metrics, which hold no model calls. Import the traces instead",
    "nbformat cells": "a Jupyter notebook, and holds no runs",
}
_ERROR_FIELDS = set("message error errors detail code status statusCode data total limit offset".split())
_BY_INNER_FIELD = {
    ("log", "entries"): "an HTTP archive (HAR), which Runback does not read. Record with `runback exec --proxy`",
    ("message", "content"): f"a log with each message under `message`, as Cursor's and Pi's are, {_NOT_READ}",
    ("data", "spans"): f"an MLflow trace, {_NOT_OTLP}",
}


def binary_kind(opening: bytes) -> str | None:
    return next((kind for start, kind in _BY_OPENING.items() if opening.startswith(start)), None)


def is_table_header(line: str) -> bool:
    return _TABLE_HEADER.fullmatch(line) is not None


def record_kind(value: Any) -> str | None:
    fields = as_object(value)
    if fields.keys() <= _ERROR_FIELDS and any(fields.get(name) for name in ("message", "error", "errors", "detail")):
        return None if fields.get("data") else "a server's error, saved in place of an export. Open it to see why"
    for names, kind in _BY_FIELDS.items():
        if fields.keys() >= set(names.split()):
            return kind
    inner = (kind for (outer, name), kind in _BY_INNER_FIELD.items() if name in as_object(fields.get(outer)))
    return next(inner, None)
