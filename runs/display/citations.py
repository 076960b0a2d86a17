"""An answer's citations, each tied to the tool calls whose results it cites."""

from collections.abc import Sequence
from typing import NamedTuple

from ...wire.jsontext import Json, as_list, as_object, as_text, readable
from ..steps import Call, Step
from .outline import prompt_of
from .wording import shortened

_SHOWN_OF_A_DOCUMENT = 100


class Citation(NamedTuple):
    text: str
    calls: list[Call]
    sources: list[str]  # documents and addresses that are no call's result


def citations(step: Step) -> list[Citation]:
    if not step.reply or not step.reply.citations:
        return []
    earlier: list[Call] = []  # newest first
    first = step
    while first.follows:
        first = first.follows
        earlier += first.calls
    earlier += reversed([entry.call for entry in prompt_of(first) if entry.kind == "call" and entry.call])
    return [_read(as_object(raw), earlier) for raw in step.reply.citations]


def _read(raw: Json, earlier: Sequence[Call]) -> Citation:
    raw = as_object(raw.get("url_citation")) or raw
    if "groundingChunks" in raw:  # Gemini's
        cited = [as_object(source) for chunk in as_list(raw["groundingChunks"]) for source in as_object(chunk).values()]
        titles = (as_text(source.get("title") or source.get("uri")) for source in cited)
        return Citation(as_text(as_object(raw.get("segment")).get("text")), [], list(filter(None, titles)))
    quoted = as_text(raw.get("cited_text"))
    named = [*map(as_object, as_list(raw.get("sources"))), *({"id": name} for name in as_list(raw.get("document_ids")))]
    calls: list[Call] = []
    sources: list[str] = []
    for source in named:
        if not (found := _call_of(source, earlier)):
            sources.append(_document_in_words(source))
        elif found not in calls:
            calls.append(found)
    if not named:
        calls = [made for made in earlier if quoted and made.result and quoted.strip() in made.result.text][:1]
        sources = [as_text(raw.get(key)) for key in ("title", "document_title", "filename", "url", "source")]
    return Citation(as_text(raw.get("text")) or quoted, calls, list(filter(None, sources)))


def _call_of(source: Json, earlier: Sequence[Call]) -> Call | None:
    """Cohere's v2 names a result `<call id>:<n>`, and v1 starts with the tool's name."""
    if source.get("type") == "document":
        return None
    name = as_text(source.get("id"))
    if by_id := next((made for made in earlier if made.call.id == name.rpartition(":")[0]), None):
        return by_id
    # A client may have given the call another id than the model's own, which is the tool's name and a suffix.
    tool = name.partition(":")[0]
    candidates = [made for made in earlier if made.name in (tool, tool.rpartition("_")[0])]
    if len(candidates) > 1 and (output := as_object(source.get("tool_output"))):
        values = [readable(value) for value in output.values()]
        candidates = [made for made in candidates if made.result and all(one in made.result.text for one in values)]
    return candidates[0] if len(candidates) == 1 else None


def _document_in_words(source: Json) -> str:
    """Its id, and the start of what it holds, since a run's page does not list the documents."""
    fields = as_object(source.get("document") or source.get("tool_output"))
    held = next((readable(fields[key]) for key in ("title", "text", "snippet", "content") if fields.get(key)), "")
    name = as_text(source.get("id"))
    return f"{name}: {shortened(held, _SHOWN_OF_A_DOCUMENT)}" if held else name
