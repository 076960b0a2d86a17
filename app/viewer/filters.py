"""The filters in a page's address, in words."""

from typing import NamedTuple

from ...runs.display.wording import plural
from ...wire.jsontext import Json

_WORDS = {
    "q": "Text: {}",
    "name": "Name: {}",
    "conversation": "Conversation: {}",
    "trace": "Trace: {}",
    "since": "Since {}",
    "before": "Before {}",
    "tools_version": "Tools version: {}",
    "prompt_version": "Prompt version: {}",
    "limit": "The newest {}",
    "in_tools": "In tool definitions too",
    "replays": "Replays too",
}


class Filter(NamedTuple):
    label: str
    others: Json  # the query without it


def in_force(filters: Json, scope: Json) -> list[Filter]:
    query = filters | scope
    found = []
    if status := query.get("status"):
        label = {"failed": "Failed runs", "ok": "Passing runs"}.get(status, f"Status: {status}")
        found.append(Filter(label, query | {"status": None}))
    for key, words in _WORDS.items():
        if query.get(key):
            found.append(Filter(words.format(query[key]), query | {key: None}))
    for tag in query.get("tag", []):
        found.append(Filter(f"Tag: {tag}", query | {"tag": [other for other in query["tag"] if other != tag]}))
    if finding := query.get("finding"):
        label = f"Failed with: {finding.replace('_', ' ')} {query.get('subject', '')}".strip()
        found.append(Filter(label, query | dict.fromkeys(("finding", "subject", "read"))))
    if named := query.get("run"):
        label = f"Run {named[0]}" if len(named) == 1 else f"{plural(len(named), 'run')} named in the address"
        found.append(Filter(label, query | {"run": None}))
    return found
