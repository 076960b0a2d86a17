"""The edits that a replay was stored with: an edit file's object, or in format 1 a list of sentences."""

from collections.abc import Iterable

from ..wire.jsontext import Json, as_list, as_object, as_text, readable
from .records import ReplayNote


def edits_of(note: ReplayNote) -> Json:
    return note.edit or _from_sentences(note.edits)


def edits_in_words(edit: Json) -> list[str]:
    """One line for each edit. Those of a later version are shown by their keyword."""
    lines: list[str] = []
    for keyword, value in edit.items():
        entries = as_object(value).items()
        match keyword:
            case "agent" | "model":
                lines.append(f"{keyword} {value}")
            case "tools":
                lines.append(f"tools {', '.join(map(_tool_name, as_list(value))) or as_text(value)}")
            case "drop_tool":
                lines += [f"drop tool {name}" for name in as_list(value)]
            case "set":
                lines += [f"set {path}={readable(new)}" for path, new in entries]
            case "system_replace":
                lines += [f"system replace: {old} → {new}" for old, new in entries]
            case _ if entries:
                lines += [f"{keyword} {target}: {readable(new)}" for target, new in entries]
            case _:
                lines.append(f"{keyword.replace('_', ' ')}: {readable(value)}")
    return lines


def edited_results(edit: Json) -> dict[str, str]:
    """By the call's place, such as "2.1"."""
    return {place: readable(result) for place, result in as_object(edit.get("result")).items()}


class Touched:
    """Which parts of a request these edits can change."""

    def __init__(self, edit: Json) -> None:
        self._edit = edit
        self.prompt = any(keyword.startswith("system") for keyword in edit)
        self.fields = {path.partition(".")[0] for path in as_object(edit.get("set"))}

    def description(self, tool: str) -> bool:
        return self._replaces(tool) or tool in as_object(self._edit.get("describe"))

    def schema(self, tool: str) -> bool:
        schemas = as_object(self._edit.get("schema"))
        targets = [*as_object(self._edit.get("describe")), *schemas]
        return self._replaces(tool) or tool in schemas or any(target.startswith(f"{tool}.") for target in targets)

    def _replaces(self, tool: str) -> bool:
        return "tools" in self._edit or "tools" in self.fields or tool in as_list(self._edit.get("drop_tool"))


def _tool_name(definition: object) -> str:
    entry = as_object(definition)
    return as_text(entry.get("name") or as_object(entry.get("function")).get("name"))


def _from_sentences(sentences: Iterable[str]) -> Json:
    edit: Json = {}
    for sentence in sentences:
        word, _, rest = sentence.partition(" ")
        if word in ("model", "tools", "system:"):
            edit[word.removesuffix(":")] = rest
        elif word == "drop":
            edit.setdefault("drop_tool", []).append(rest.removeprefix("tool "))
        elif word in ("describe", "result", "set"):
            target, _, new = rest.partition("=" if word == "set" else ": ")
            edit.setdefault(word, {})[target] = new
        else:  # masking may have changed any word
            edit.setdefault("edit", {})[word] = rest
    return edit
