"""Finding the runs that hold some text. There is no index: it would be about as large as the compressed text."""

import json
import re
from collections.abc import Collection
from typing import Any, NamedTuple
from unicodedata import normalize

from ..runs.records import LISTED_PIECES, trace_key
from ..wire.dialects import DIALECTS
from ..wire.errors import RunbackError
from . import tables
from .backends.protocol import Session

# Characters that are the same in every spelling of a text, and are safe between SQL's quotes.
_CASELESS = re.compile(r"[0-9 .,:@#_-]+")
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 .,:@#_-]+")
_IS_PATCH = "starts_with(body, '+-')"

# The text of a label that was removed or replaced is still stored, so a search must find it. So is an edit, also on the
# trials of an experiment that did not have it.
_LABELS_AND_EDITS = """(
    FROM events WHERE starts_with(body, '{"kind":"mark"') OR starts_with(body, '{"kind":"label"')
    OR (starts_with(body, '{"kind":"end"') AND contains(body, '"replay":')))"""
_BESIDE_THE_PIECES = {
    "steps": "concat(plan, text, error)",  # whole here, where a stream has it in fragments
    "tool_calls": "arguments",
    _LABELS_AND_EDITS: """regexp_extract(body, '"(?:note|checks|reason|expectations|replay)":(.*)', 1)""",
    "runs": "concat_ws(' ', name, detail, note, conversation_id, array_to_string(map_values(tags), ' '))",
}
_TOOL_FIELDS = "|".join(sorted({field for dialect in DIALECTS.values() for field in dialect.tool_fields}))
# The pieces that requests and replies name as their tools, each as `RUN PIECE`. Messages have positive numbers.
_TOOL_PIECES = f"""
    SELECT concat(run_id, ' ', regexp_extract(body, '"(?:{_TOOL_FIELDS})":(-[0-9]+)', 1)) AS place FROM events
    WHERE run_id IN (SELECT run_id FROM seen WHERE is_hit AND piece < 0)
      AND (starts_with(body, '{{"kind":"sent"') OR starts_with(body, '{{"kind":"received"'))"""
# A list with one long tool is stored as a patch on a piece that holds that tool.
_IS_NO_TOOL = """(piece > 0 OR concat(run_id, ' ', piece) NOT IN (
    SELECT place FROM tool_pieces UNION ALL
    SELECT concat(run_id, ' ', patched) FROM seen
    WHERE patched <> '' AND concat(run_id, ' ', piece) IN (SELECT place FROM tool_pieces)))"""
# What `serve` keeps of spans and log events can hold text that no run does.
_KEPT_SPANS = f"(FROM events WHERE starts_with(run_id, '{trace_key('')}'))"
# The long numbers that name its pieces are no text of a span's, and would match the digits of many an id.
_NUMBERS_OF_PIECES = r""","large":[{](?:"[^"]*":|[-0-9,{}]|[[]|[]])*$"""
_IS_A_LIST_OF_PIECES = f"""starts_with(body, '{{"{LISTED_PIECES}":')"""
_IN_KEPT_SPANS = {
    _KEPT_SPANS: f"""regexp_extract(regexp_replace(body, '{_NUMBERS_OF_PIECES}', ''), '"(?:attributes|fields)":(.*)', 1)"""
}
_TRACED = f"SELECT run_id AS owner, '{trace_key('')}' || trace_id AS run_id FROM runs WHERE trace_id IS NOT NULL"
# Some runs, and their traces. ClickHouse limits a query's length, so their ids stand in it as seldom as they can.
_SEARCHED = f"""
    WITH named AS (SELECT run_id, trace_id FROM runs WHERE run_id {tables.AMONG})
    SELECT run_id FROM named UNION ALL SELECT '{trace_key("")}' || trace_id FROM named WHERE trace_id IS NOT NULL"""


class _Scope(NamedTuple):
    pieces: str  # a query for those to read
    parameters: list[Any]
    condition: str  # on the rows of any other table


_EVERY_RUN = _Scope("FROM pieces", [], "true")


def containing(
    session: Session, text: str, *, everywhere: bool, among: Collection[str] | None = None
) -> tuple[str, list[Any]]:
    """A query for the ids of the runs, and for the keys of traces that are in no run, and its parameters.

    Unless `everywhere`, a hit in a tool's definition or in a kept span does not count. With `among`, only those runs
    are read.
    """
    if not text.strip():
        raise RunbackError("--containing needs some text.")
    scope = _EVERY_RUN if among is None else _only(session, among)
    may_hold, holds, needles = _tests(text)
    # Decompressing the pieces is most of the work, so they are read once, for both hits and patches.
    seen = f"""
        SELECT run_id, piece, is_hit, regexp_extract(body, '^[+](-[0-9]+),', 1) AS patched FROM (
            SELECT run_id, piece, body, {holds} AND NOT {_IS_A_LIST_OF_PIECES} AS is_hit FROM (
                SELECT *, lower(body) found FROM ({scope.pieces}) WHERE {may_hold} OR {_IS_PATCH}))
        WHERE is_hit OR {_IS_PATCH}"""
    places = _BESIDE_THE_PIECES | (_IN_KEPT_SPANS if everywhere else {})
    searches = [f"SELECT run_id FROM seen WHERE is_hit AND {'true' if everywhere else _IS_NO_TOOL}"]
    searches += (
        f"SELECT run_id FROM (SELECT run_id, lower({value}) found FROM {table} WHERE {scope.condition}) WHERE {holds}"
        for table, value in places.items()
    )
    owners = _TRACED if everywhere else f"{_TRACED} AND NOT has_transcript"
    query = f"""
        WITH searched AS ({_SEARCHED}), seen AS ({seen}), tool_pieces AS ({_TOOL_PIECES})
        SELECT DISTINCT coalesce(owner, run_id)
        FROM ({" UNION ALL ".join(searches)}) hits LEFT JOIN ({owners}) traced USING (run_id)"""
    return query, [tables.listed(among or ()), *needles, *scope.parameters, *needles * len(places)]


def _only(session: Session, run_ids: Collection[str]) -> _Scope:
    keys = [key for (key,) in session.rows(_SEARCHED, [tables.listed(run_ids)])]
    return _Scope(*session.pieces_query(keys), "run_id IN (SELECT run_id FROM searched)")


def _tests(text: str) -> tuple[str, str, list[str]]:
    """A quick test of `body`, the real test of `found`, which is `body` in lower case, and the real one's parameters."""
    # Most searches are for an id. Its digits rule out nearly every text, with no need to change that text's case.
    caseless = _longest(_CASELESS, text)
    may_hold = f"contains(body, '{caseless}')" if any(map(str.isdigit, caseless)) else "true"
    spellings = _spellings(text)
    holds = " OR ".join(["contains(found, lower(?))"] * len(spellings))
    if len(spellings) > 1:
        holds = f"contains(found, '{_longest(_NEVER_ESCAPED, normalize('NFC', text)).lower()}') AND ({holds})"
    return may_hold, f"({holds})", spellings


def _longest(pattern: re.Pattern[str], text: str) -> str:
    return max(pattern.findall(text), key=len, default="")


def _spellings(text: str) -> list[str]:
    """Text is stored as JSON, with or without escapes, and a tool's result is often JSON inside that."""
    # Lowering a letter's escape does not give the lower letter's, so each case is a spelling of its own.
    cases = {text.lower()} if text.isascii() else {text, text.lower(), text.upper(), text.title()}
    # An accent is part of its letter, or follows it.
    spellings = cases | {normalize(form, case) for form in ("NFC", "NFD") for case in cases}
    for _ in range(2):
        spellings |= {json.dumps(s, ensure_ascii=escape)[1:-1] for s in spellings for escape in (True, False)}
    go_style = str.maketrans({"<": r"\u003c", ">": r"\u003e", "&": r"\u0026"})
    return sorted({variant for s in spellings for variant in (s, s.translate(go_style), s.replace("/", r"\/"))})
