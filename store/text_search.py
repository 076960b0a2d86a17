"""Finding the runs that hold some text. There is no index: it would be about as large as the compressed text."""

import json
import re
from collections.abc import Collection

from ..runs.records import trace_key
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
_IN_KEPT_SPANS = {_KEPT_SPANS: """regexp_extract(body, '"attributes":(.*)', 1)"""}
_TRACED = f"SELECT run_id AS owner, '{trace_key('')}' || trace_id AS run_id FROM runs WHERE trace_id IS NOT NULL"


def containing(session: Session, text: str, *, everywhere: bool, among: Collection[str] | None = None) -> set[str]:
    """The ids of the runs, and the keys of traces that are in no run. With `among`, only those runs are read.

    Unless `everywhere`, a hit in a tool's definition or in a kept span does not count.
    """
    if not text.strip():
        raise RunbackError("--containing needs some text.")
    places = _BESIDE_THE_PIECES | (_IN_KEPT_SPANS if everywhere else {})
    pieces, parameters, narrowing, keys = "FROM pieces", [], "", []
    if among is not None:
        traces = session.rows(f"SELECT run_id FROM ({_TRACED}) WHERE owner {tables.AMONG}", [tables.listed(among)])
        searched = [*among, *(key for (key,) in traces)]
        pieces, parameters = session.pieces_query(searched)
        narrowing, keys = f"WHERE run_id {tables.AMONG}", [tables.listed(searched)]

    may_hold, holds, needles = _tests(text)
    # Decompressing the pieces is most of the work, so they are read once, for both hits and patches.
    seen = f"""
        SELECT run_id, piece, is_hit, regexp_extract(body, '^[+](-[0-9]+),', 1) AS patched FROM (
            SELECT run_id, piece, body, {holds} AS is_hit FROM (
                SELECT *, lower(body) found FROM ({pieces}) WHERE {may_hold} OR {_IS_PATCH}))
        WHERE is_hit OR {_IS_PATCH}"""
    parameters = [*needles, *parameters]
    searches = [f"SELECT run_id FROM seen WHERE is_hit AND {'true' if everywhere else _IS_NO_TOOL}"]
    for table, value in places.items():
        searches.append(
            f"SELECT run_id FROM (SELECT run_id, lower({value}) found FROM {table} {narrowing}) WHERE {holds}"
        )
        parameters += [*keys, *needles]
    owners = _TRACED if everywhere else f"{_TRACED} AND NOT has_transcript"
    query = f"""
        WITH seen AS ({seen}), tool_pieces AS ({_TOOL_PIECES})
        SELECT DISTINCT coalesce(owner, run_id)
        FROM ({" UNION ALL ".join(searches)}) hits LEFT JOIN ({owners}) traced USING (run_id)"""
    return {key for (key,) in session.rows(query, parameters)}


def _tests(text: str) -> tuple[str, str, list[str]]:
    """A quick test of `body`, the real test of `found`, which is `body` in lower case, and the real one's parameters."""
    # Most searches are for an id. Its digits rule out nearly every text, with no need to change that text's case.
    caseless = _longest(_CASELESS, text)
    may_hold = f"contains(body, '{caseless}')" if any(map(str.isdigit, caseless)) else "true"
    spellings = _spellings(text)
    holds = " OR ".join(["contains(found, lower(?))"] * len(spellings))
    if len(spellings) > 1:
        holds = f"contains(found, '{_longest(_NEVER_ESCAPED, text).lower()}') AND ({holds})"
    return may_hold, f"({holds})", spellings


def _longest(pattern: re.Pattern[str], text: str) -> str:
    return max(pattern.findall(text), key=len, default="")


def _spellings(text: str) -> list[str]:
    """Text is stored as JSON, with or without escapes, and a tool's result is often JSON inside that."""
    # Lowering a letter's escape does not give the lower letter's, so each case is a spelling of its own.
    spellings = {text.lower()} if text.isascii() else {text, text.lower(), text.upper(), text.title()}
    for _ in range(2):
        spellings |= {json.dumps(s, ensure_ascii=escape)[1:-1] for s in spellings for escape in (True, False)}
    go_style = str.maketrans({"<": r"\u003c", ">": r"\u003e", "&": r"\u0026"})
    return sorted({variant for s in spellings for variant in (s, s.translate(go_style), s.replace("/", r"\/"))})
