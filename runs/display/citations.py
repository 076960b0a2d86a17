"""An answer's citations, each tied to the tool calls whose results it cites."""

from collections.abc import Sequence
from typing import NamedTuple

from ...wire.jsontext import Json, as_list, as_object, as_text
from ..steps import Call, Step


class Citation(NamedTuple):
    text: str
    calls: list[Call]
    sources: list[str]  # documents and addresses that are no call's result


def citations(step: Step) -> list[Citation]:
    if not step.reply or not step.reply.citations:
        return []
    earlier, before = list[Call](), step.follows
    while before:
        earlier, before = earlier + before.calls, before.follows
    return [_read(as_object(raw), earlier) for raw in step.reply.citations]


def _read(raw: Json, earlier: Sequence[Call]) -> Citation:
    raw = as_object(raw.get("url_citation")) or raw
    if "groundingChunks" in raw:  # Gemini's
        cited = [as_object(source) for chunk in as_list(raw["groundingChunks"]) for source in as_object(chunk).values()]
        titles = (as_text(source.get("title") or source.get("uri")) for source in cited)
        return Citation(as_text(as_object(raw.get("segment")).get("text")), [], list(filter(None, titles)))
    quoted = as_text(raw.get("cited_text"))
    named = [as_object(source).get("id") for source in as_list(raw.get("sources"))] + as_list(raw.get("document_ids"))
    calls: list[Call] = []
    sources: list[str] = []
    for name in map(as_text, named):
        # Cohere's v2 writes `<call id>:<n>`, and v1 starts with the tool's name.
        by_name = [made for made in earlier if made.call.name == name.partition(":")[0]]
        by_id = next((made for made in earlier if made.call.id == name.rpartition(":")[0]), None)
        if found := by_id or (by_name[0] if len(by_name) == 1 else None):
            calls += [found] * (found not in calls)
        else:
            sources.append(name)
    if not named:
        calls = [made for made in earlier if quoted and made.result and quoted.strip() in made.result.text][:1]
        sources = [as_text(raw.get(key)) for key in ("title", "document_title", "filename", "url", "source")]
    return Citation(as_text(raw.get("text")) or quoted, calls, list(filter(None, sources)))
