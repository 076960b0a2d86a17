"""Which files of Claude Code's `projects` folder are logs, and the order in which to read them."""

import re
from pathlib import Path

_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NOT_LOGS = ("sessions-index.json", "journal.jsonl")


def sub_agent_files(session: Path) -> list[Path]:
    return sorted((session.parent / session.stem).glob("subagents/**/agent-*.jsonl"))


def originals_first(path: Path) -> tuple[bool, int, Path]:
    """A sort key. A log can begin with a copy of an older one, or of its parent's, and the first to be read counts."""
    is_session = _SESSION_ID.fullmatch(path.stem)
    return path.name.startswith("agent-"), path.stat().st_mtime_ns if is_session else 0, path


def is_side_file(path: Path) -> bool:
    """Whether it is among what Claude Code keeps beside its logs."""
    if path.name in _NOT_LOGS or path.match("agent-*.meta.json"):
        return True
    return any(
        _SESSION_ID.fullmatch(folder) and inner in ("tool-results", "workflows")
        for folder, inner in zip(path.parts, path.parts[1:], strict=False)
    )
