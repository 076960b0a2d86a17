"""An edit as a patch to the source. The new text may be a model's, so it must stay text wherever it lands."""

import ast
import difflib
import json
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...runs.display.wording import UNSAFE
from ...wire.errors import RunbackError
from .changes import TextChange

_PLAIN_TEXT = (".txt", ".md", ".prompt")
_C_LIKE = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".go", ".java", ".rs", ".toml", ".json", ".yaml", ".yml")
_BUNDLE = b'{"runback'


class Patch(NamedTuple):
    diff: str  # for `git apply`, with paths from the top of the repository
    left_out: list[str]  # the changes to make by hand, each with the reason


def patch_for(changes: Sequence[TextChange], folder: Path, ignored: Sequence[Path] = ()) -> Patch:
    """Changes each text that stands once in the git working tree of `folder`, outside the `ignored` files."""
    top = Path(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
    before: dict[Path, str] = {}
    after: dict[Path, str] = {}
    left_out = []
    for change in changes:
        old, new = (change.after, f"{change.after}\n\n{change.new}") if change.after else (change.old, change.new)
        if not change.is_prose or not old.strip():
            left_out.append(f"{change.place}: there is no old text to find it by")
            continue
        if UNSAFE.search(new):
            left_out.append(f"{change.place}: the new text has control characters")
            continue
        sources = {path: before.setdefault(path, text) for path, text in _files_with(old, top, ignored)}
        found = [
            (path, spelled)
            for path in sources
            for spelled in _spellings(old)
            for _ in range(sources[path].count(spelled))
        ]
        if len(found) != 1:
            where = f"{len(found)} times" if found else "nowhere"
            left_out.append(f"{change.place}: its old text appears {where} in the working tree")
            continue
        path, spelled = found[0]
        edited = _edited(after.get(path, before[path]), path.suffix, spelled, old, new)
        if edited is None:
            left_out.append(f"{change.place}: the new text cannot safely be quoted in {path.relative_to(top)}")
        else:
            after[path] = edited
    return Patch(
        "".join(_diff(path.relative_to(top).as_posix(), before[path], after[path]) for path in after), left_out
    )


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, encoding="utf-8", check=False)
    except OSError as error:
        raise RunbackError(f"--patch needs git, which could not be run: {error}") from None
    if done.returncode > 1:  # 1 is a search with no hit
        raise RunbackError(f"--patch needs a git working tree. {done.stderr.strip()}")
    return done.stdout


def _files_with(text: str, top: Path, ignored: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Exported runs hold the text too, but are no source."""
    patterns = [word for spelled in _spellings(text) for word in ("-e", max(spelled.splitlines(), key=len))]
    for name in _git(top, "grep", "-lzIF", "--untracked", *patterns).split("\0")[:-1]:
        path = top / name
        content = path.read_bytes()
        if not content.startswith(_BUNDLE) and not any(path.is_relative_to(other.resolve()) for other in ignored):
            yield path, content.decode(errors="surrogateescape")


def _spellings(text: str) -> list[str]:
    return list(dict.fromkeys([text, _escaped(text, '"'), _escaped(text, "'")]))


def _escaped(text: str, quote: str) -> str:
    inner = json.dumps(text, ensure_ascii=False)[1:-1]
    return inner if quote == '"' else inner.replace('\\"', '"').replace(quote, f"\\{quote}")


def _edited(source: str, suffix: str, spelled: str, old: str, new: str) -> str | None:
    if source.count(spelled) != 1:  # an earlier change has touched it
        return None
    head, _, tail = source.partition(spelled)
    if suffix in _PLAIN_TEXT:
        return head + (new.replace("\n", "\r\n") if "\r\n" in source else new) + tail
    if suffix == ".py":
        ways = [new, _escaped(new, '"'), _escaped(new, "'")]
        ways += [way.replace("{", "{{").replace("}", "}}") for way in ways]  # in an f-string
        return next(
            (head + way + tail for way in ways if _only_text_differs(source, head + way + tail, old, new)), None
        )
    # Elsewhere only a whole literal is known to be one. In YAML and TOML, single quotes take no escapes.
    quote = tail[:1]
    quotes = "\"'`" if suffix.endswith(("js", "jsx", "ts", "tsx")) else '"'
    if suffix in _C_LIKE and quote and quote in quotes and head.endswith(quote):
        return head + (_escaped(new, quote).replace("${", "\\${") if quote == "`" else _escaped(new, quote)) + tail
    return None


def _only_text_differs(before: str, after: str, old: str, new: str) -> bool:
    """Whether the program is the same, but for one string in which `old` has become `new`."""
    try:
        expected, found = (ast.parse(source.encode(errors="surrogateescape")) for source in (before, after))
    except (SyntaxError, ValueError):
        return False
    for node in ast.walk(expected):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and old in node.value:
            node.value = node.value.replace(old, new)
            return ast.dump(expected) == ast.dump(found)
    return False


def _diff(name: str, before: str, after: str) -> str:
    old, new = ([f"{line}\n" for line in text.split("\n")] for text in (before, after))
    for lines in (old, new):  # the last has no line end of its own
        last = lines.pop()
        if last != "\n":
            lines.append(f"{last}\\ No newline at end of file\n")
    return "".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}"))
