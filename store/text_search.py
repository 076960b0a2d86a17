"""SQL for the runs that hold some text. There is no index: it would be about as large as the compressed text."""

import json
from typing import Any

from ..runs.records import trace_key
from ..wire.dialects import DIALECTS
from ..wire.errors import RunbackError

# The text of a label that was removed or replaced is still stored, so a search must find it.
_LABEL_EVENTS = """(FROM events WHERE starts_with(body, '{"kind":"mark"') OR starts_with(body, '{"kind":"label"'))"""
# So is an edit, also on the trials of an experiment that did not have it.
_REPLAY_ENDS = """(FROM events WHERE starts_with(body, '{"kind":"end"') AND contains(body, '"replay":'))"""
_BESIDE_THE_PIECES = {
    "steps": "concat(plan, text, error)",  # whole here, where a stream has it in fragments
    "tool_calls": "arguments",
    _LABEL_EVENTS: """regexp_extract(body, '"(?:note|checks|reason|expectations)":(.*)', 1)""",
    _REPLAY_ENDS: """regexp_extract(body, '"replay":(.*)', 1)""",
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
_TRACED = f"SELECT run_id AS owner, '{trace_key('')}' || trace_id AS run_id FROM runs WHERE trace_id IS NOT NULL"


def containing(text: str, *, everywhere: bool) -> tuple[str, list[Any]]:
    """A query for the ids of the runs, and for the keys of traces that are in no run, and its parameters.

    Unless `everywhere`, a hit in a tool's definition or in a kept span does not count.
    """
    if not text.strip():
        raise RunbackError("--containing needs some text.")
    needles = _spellings(text)
    is_found = " OR ".join(["contains(found, lower(?))"] * len(needles))
    # Decompressing the pieces is most of the work, so they are read once, for both hits and patches.
    seen = f"""
        SELECT run_id, piece, is_hit, regexp_extract(body, '^[+](-[0-9]+),', 1) AS patched
        FROM (SELECT run_id, piece, body, {is_found} AS is_hit FROM (SELECT *, lower(body) found FROM pieces))
        WHERE is_hit OR starts_with(body, '+-')"""
    searches = [f"SELECT run_id FROM seen WHERE is_hit AND {'true' if everywhere else _IS_NO_TOOL}"]
    places = _BESIDE_THE_PIECES | (
        {_KEPT_SPANS: """regexp_extract(body, '"attributes":(.*)', 1)"""} if everywhere else {}
    )
    searches += (
        f"SELECT run_id FROM (SELECT run_id, lower({value}) found FROM {table}) WHERE {is_found}"
        for table, value in places.items()
    )
    owners = _TRACED if everywhere else f"{_TRACED} AND NOT has_transcript"
    found = f"""
        WITH seen AS ({seen}), tool_pieces AS ({_TOOL_PIECES})
        SELECT coalesce(owner, run_id) FROM ({" UNION ALL ".join(searches)}) hits LEFT JOIN ({owners}) traced USING (run_id)"""
    return found, needles * len(searches)


def _spellings(text: str) -> list[str]:
    """Text is stored as JSON, with or without escapes, and a tool's result is often JSON inside that."""
    # Lowering a letter's escape does not give the lower letter's, so each case is a spelling of its own.
    spellings = {text.lower()} if text.isascii() else {text, text.lower(), text.upper(), text.title()}
    for _ in range(2):
        spellings |= {json.dumps(s, ensure_ascii=escape)[1:-1] for s in spellings for escape in (True, False)}
    go_style = str.maketrans({"<": r"\u003c", ">": r"\u003e", "&": r"\u0026"})
    return sorted({variant for s in spellings for variant in (s, s.translate(go_style), s.replace("/", r"\/"))})
