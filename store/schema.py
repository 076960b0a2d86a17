"""Every table and view that both databases have. Each backend makes its DDL from these declarations.

To add a column, declare it here and give it a value in `ingest/rows.py`. A store whose rows are of an earlier version
has them derived again from the records, so that needs no migration.
"""

from typing import Literal, NamedTuple

Kind = Literal[
    "VARCHAR", "BOOLEAN", "INTEGER", "UINTEGER", "BIGINT", "DOUBLE", "TIMESTAMP", "UUID", "MAP(VARCHAR, VARCHAR)"
]


class Column(NamedTuple):
    name: str
    kind: Kind = "VARCHAR"  # as DuckDB spells it
    required: bool = False  # never NULL
    long: bool = False  # text that is worth compressing hard
    hidden: bool = False  # for Runback's own queries, and left out of the view


class Table(NamedTuple):
    name: str
    key: tuple[str, ...]  # the columns that tell its rows apart, in their natural order
    columns: tuple[Column, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


_RUN_ID = Column("run_id", required=True)

# What was recorded. Everything else is derived from these two. `run_id` is a run's id, or another key, with a dash.
EVENTS = Table("events", ("run_id", "body"), (_RUN_ID, Column("body", required=True, long=True)))
PIECES = Table(
    "pieces",
    ("run_id", "piece"),
    (_RUN_ID, Column("piece", "BIGINT", required=True), Column("body", required=True, long=True)),
)

RUN_ROWS = Table(
    "run_rows",
    ("run_id",),
    (
        _RUN_ID,
        Column("name"),
        Column("origin", required=True),
        Column("parent_id"),
        Column("replay_of"),
        Column("conversation_id"),
        Column("trace_id"),
        Column("status", required=True),
        Column("failure"),
        Column("detail"),
        Column("api"),
        Column("provider"),
        Column("model"),
        Column("started_at", "TIMESTAMP"),
        Column("duration_ms", "DOUBLE"),
        Column("steps", "INTEGER", required=True),
        Column("tool_calls", "INTEGER", required=True),
        Column("input_tokens", "BIGINT"),
        Column("output_tokens", "BIGINT"),
        Column("cost_usd", "DOUBLE"),
        Column("tags", "MAP(VARCHAR, VARCHAR)", required=True),
        Column("marked_step", "INTEGER"),
        Column("note"),
        Column("outcome"),
        Column("trial"),
        Column("cause"),
        Column("question", long=True),
        Column("tools_version"),
        Column("prompt_version"),
        Column("stored_bytes", "BIGINT", required=True, hidden=True),
        Column("has_transcript", "BOOLEAN", required=True),
        Column("updated_at", "TIMESTAMP", required=True),
        Column("follow_up", long=True),
    ),
)

STEP_ROWS = Table(
    "step_rows",
    ("run_id", "step"),
    (
        _RUN_ID,
        Column("step", "INTEGER", required=True),
        Column("follows", "INTEGER"),
        Column("turn", "INTEGER"),
        Column("fidelity"),
        Column("api"),
        Column("provider"),
        Column("model"),
        Column("started_at", "TIMESTAMP"),
        Column("duration_ms", "DOUBLE"),
        Column("attempts", "INTEGER"),
        Column("plan", long=True),
        Column("text", long=True),
        Column("finish_reason"),
        Column("error"),
        Column("input_tokens", "BIGINT"),
        Column("cache_read_tokens", "BIGINT"),
        Column("cache_write_tokens", "BIGINT"),
        Column("output_tokens", "BIGINT"),
        Column("context_tokens", "BIGINT"),
        Column("cost_usd", "DOUBLE"),
        Column("response_id"),
        Column("read_tokens", "BIGINT"),
        Column("added_tokens", "BIGINT"),
        Column("system_tokens", "BIGINT"),
        Column("tools_tokens", "BIGINT"),
        Column("prefix_change"),
        Column("answered", "BOOLEAN", required=True, hidden=True),
        Column("written_tokens", "BIGINT", hidden=True),
        Column("cache_write_1h_tokens", "BIGINT"),
        Column("input_cost_usd", "DOUBLE", hidden=True),
        Column("uncached_cost_usd", "DOUBLE", hidden=True),
        Column("prefix", "UINTEGER", hidden=True),
        Column("idle_ms", "DOUBLE", hidden=True),
        # These two let a fold go on from a step without reading those before it; see `ingest/excerpts.py`.
        Column("history_characters", "BIGINT", hidden=True),
        Column("reply_digest", "UINTEGER", hidden=True),
        Column("continues", hidden=True),  # the `response_id` whose history the provider held for it
    ),
)

CALL_ROWS = Table(
    "call_rows",
    ("run_id", "step", "position"),
    (
        _RUN_ID,
        Column("step", "INTEGER", required=True),
        Column("position", "INTEGER", required=True),
        Column("name", required=True),
        Column("arguments", long=True),
        Column("result_bytes", "BIGINT"),
        Column("is_error", "BOOLEAN"),
        Column("duration_ms", "DOUBLE"),
        Column("source"),
        Column("lender_id"),
        Column("result_tokens", "BIGINT"),
        Column("reads", "INTEGER"),
        # A copy, since no view could read it from the stored message as `Call.result_json` does, for every API.
        Column("result", long=True),
    ),
)

# A message is one of the run's pieces or, like the final reply, spelled out in `body`.
MESSAGE_ROWS = Table(
    "message_rows",
    ("run_id", "position"),
    (
        _RUN_ID,
        Column("position", "INTEGER", required=True),
        Column("role", required=True),
        Column("piece", "INTEGER"),
        Column("body", long=True),
    ),
)

LABEL_ROWS = Table(
    "label_rows",
    ("run_id", "name", "given_by"),
    (
        _RUN_ID,
        Column("name", required=True),
        Column("given_by", required=True),
        Column("author"),
        Column("passed", "BOOLEAN"),
        Column("score", "DOUBLE"),
        Column("category"),
        Column("step", "INTEGER"),
        Column("reason", long=True),
        Column("expectations"),
        Column("fingerprint"),
        Column("sample"),
        Column("labelled_at", "TIMESTAMP"),
    ),
)

# Raise it when stored rows must be derived again: after a fix to `ingest/rows.py`, a changed view, or a column that is
# renamed, retyped or removed. A new column needs nothing; see `migrations.rows_version`.
ROWS_VERSION = 3

CONTENT = (EVENTS, PIECES)
DERIVED = (RUN_ROWS, STEP_ROWS, CALL_ROWS, MESSAGE_ROWS, LABEL_ROWS)


class View(NamedTuple):
    query: str  # in DuckDB's SQL, like all of Runback's own queries
    order: str  # of its rows in an export or a DataFrame


def _view_of(table: Table, order: str | None = None) -> View:
    shown = ", ".join(f'"{column.name}"' for column in table.columns if not column.hidden)
    return View(f"SELECT {shown} FROM {table.name}", order or ", ".join(table.key))


def messages_query(pieces: str = "pieces") -> str:
    return f"""SELECT m.run_id, m.position, m.role, coalesce(m.body, p.body) AS body
               FROM message_rows m LEFT JOIN {pieces} p ON p.run_id = m.run_id AND p.piece = m.piece"""


VIEWS = {
    "runs": _view_of(RUN_ROWS, "coalesce(started_at, updated_at), run_id"),
    "steps": _view_of(STEP_ROWS),
    "tool_calls": _view_of(CALL_ROWS),
    "messages": View(messages_query(), "run_id, position"),
    "labels": _view_of(LABEL_ROWS),
}
