"""JSON files as people save them: one document or many, compact or pretty, gzipped or not."""

import gzip
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...tracer.never_raise import log
from ...wire.errors import RunbackError
from ...wire.jsontext import loads

MAX_BYTES = 512 * 2**20
MAX_DEPTH = 100

_DOCUMENT_START = re.compile(r"[\r\n](?=\ufeff?[{\[])")
_CONTENT = re.compile(r"[^\s\ufeff]")
_TOO_DEEP = f"it nests deeper than {MAX_DEPTH} levels"


class Document(NamedTuple):
    place: str
    value: Any = None
    fault: str | None = None


def read_text(path: Path) -> str:
    """`-` is standard input."""
    if str(path) == "-" and sys.stdin.isatty():
        log.warning("Runback: reading standard input. End it with Ctrl-D.")
    too_large = RunbackError(f"{path} is larger than {MAX_BYTES // 2**20} MiB unpacked. Split it into smaller files.")
    try:
        if str(path) != "-" and path.stat().st_size > MAX_BYTES:
            raise too_large
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb", closefd=str(path) != "-") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise too_large
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise RunbackError(f"{path} is not Unicode text (byte {error.start}). Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise RunbackError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_documents(path: Path) -> Iterator[Document]:
    """Each JSON document in a file. One that is broken comes with its fault, and spoils no other."""
    text = read_text(path)
    with suppress(ValueError, RecursionError):
        return iter([_checked(str(path), loads(text))])
    return _read_blocks(text, path)


def _read_blocks(text: str, path: Path) -> Iterator[Document]:
    if not _CONTENT.search(text):
        yield Document(str(path), fault="it is empty")
    line = 1
    for block in _DOCUMENT_START.split(text):
        yield from _read_block(block, str(path), line)
        line += block.count("\n") + 1


def _read_block(block: str, name: str, line: int) -> Iterator[Document]:
    position = counted = 0
    decoder, first_line = json.JSONDecoder(), line
    while start := _CONTENT.search(block, position):
        line, counted = line + block.count("\n", counted, start.start()), start.start()
        try:
            value, position = decoder.raw_decode(block, start.start())
        except json.JSONDecodeError as error:
            where = f"{name}, line {first_line + error.lineno - 1}, column {error.colno}"
            yield Document(where, fault=f"it is not JSON ({error.msg.removesuffix(' at').removesuffix(' starting')})")
            return
        except (RecursionError, ValueError) as error:
            yield Document(f"{name}, line {line}", fault=_TOO_DEEP if isinstance(error, RecursionError) else str(error))
            return
        yield _checked(f"{name}, line {line}", value)


def _checked(place: str, value: Any) -> Document:
    level = [value]
    for _ in range(MAX_DEPTH):
        inside = (item for held in level for item in (held.values() if type(held) is dict else held))
        if not isinstance(value, dict | list) or not (level := [item for item in inside if type(item) in (dict, list)]):
            return Document(place, value)
    return Document(place, fault=_TOO_DEEP)


def read_json(path: Path) -> Any:
    """The file's one document, or a list of its several."""
    documents = list(read_documents(path))
    if broken := next((document for document in documents if document.fault), None):
        raise RunbackError(f"{broken.place}: {broken.fault}.")
    return documents[0].value if len(documents) == 1 else [document.value for document in documents]
