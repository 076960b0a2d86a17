"""JSON files as people save them: one document or many, compact or pretty, compressed or not."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec
import zstandard

from ...tracer.never_raise import log
from ...wire.errors import RunbackError
from . import unsupported

MAX_BYTES = 512 * 2**20
MAX_DEPTH = 100

_DOCUMENT_START = re.compile(r"(?<=[\r\n])(?=\ufeff?[{\[])")
_UNDECODED = re.compile(r"[\udc80-\udcff]")
_CONTENT = re.compile(r"[^\s\ufeff]")
_TOO_DEEP = f"it nests deeper than {MAX_DEPTH} levels"


class Document(NamedTuple):
    place: str
    value: Any = None
    fault: str | None = None
    is_cut: bool = False  # the file ends in the middle of its line


def read_text(path: Path) -> str:
    """`-` is standard input."""
    with _opened(path, "strict") as file:
        return _within_limit(file.read(MAX_BYTES + 1), path)


@contextmanager
def _opened(path: Path, errors: str) -> Iterator[TextIO]:
    is_stdin = str(path) == "-"
    if is_stdin and sys.stdin.isatty():
        log.warning("Runback: reading standard input. End it with Ctrl-D.")
    try:
        with open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as packed:
            file = _unpacked(packed)
            opening = file.peek(16)
            if kind := unsupported.binary_kind(opening):
                raise RunbackError(f"{path} is {kind}.")
            yield io.TextIOWrapper(file, json.detect_encoding(opening), errors, newline="")
    except UnicodeDecodeError:
        raise RunbackError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise RunbackError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _unpacked(file: Any) -> Any:
    opening = file.peek(4)
    if opening.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if opening.startswith(zstandard.FRAME_HEADER):
        frames: Any = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        return io.BufferedReader(frames)
    return file


def _within_limit(text: str, path: Path) -> str:
    if len(text) > MAX_BYTES:
        raise RunbackError(f"{path} is larger than {MAX_BYTES // 2**20} MiB unpacked. Split it into smaller files.")
    return text


def read_documents(path: Path) -> Iterator[Document]:
    """Each JSON document in a file. One that is broken comes with its fault, and spoils no other.

    JSON Lines are read as they are asked for, so such a file can be of any size.
    """
    with _opened(path, "surrogateescape") as file:
        first = _within_limit(file.readline(MAX_BYTES + 1), path)
        if whole := _read_whole(first, f"{path}, line 1"):
            if not (second := _within_limit(file.readline(MAX_BYTES + 1), path)):
                yield whole._replace(place=str(path))
                return
            yield whole
            yield from _read_blocks(_blocks_of(second, file, path), path, 2)
            return
        if unsupported.is_table_header(first[:4096]):
            raise RunbackError(f"{path} is {unsupported.TABLE}.")
        text = _within_limit(first + file.read(MAX_BYTES + 1 - len(first)), path)
    if whole := _read_whole(text, str(path)):
        yield whole
    elif not _CONTENT.search(text):
        yield Document(str(path), fault="it is empty")
    else:
        yield from _read_blocks(_DOCUMENT_START.split(text), path, 1)


def _blocks_of(line: str, file: TextIO, path: Path) -> Iterator[str]:
    """`line` and the rest of the file, cut before each line that starts a document."""
    block = ""
    while line:
        if block and line.startswith(("{", "[", "\ufeff")):
            yield block
            block = ""
        block += line
        line = file.readline(MAX_BYTES + 1 - len(_within_limit(block, path)))
    yield block


def _read_whole(text: str, place: str) -> Document | None:
    try:
        return _checked(place, msgspec.json.decode(text))
    except (ValueError, RecursionError):
        if _UNDECODED.search(text):
            return None
    try:
        return _checked(place, json.loads(text))  # it also takes NaN and lone surrogates
    except (ValueError, RecursionError):
        return None


def _read_blocks(blocks: Iterable[str], path: Path, line: int) -> Iterator[Document]:
    for block in blocks:
        place = f"{path}, line {line}"
        if block.startswith(("{", "[")) and (whole := _read_whole(block, place)):
            yield whole
        else:
            found = _read_block(block.rstrip(), str(path), line)
            if _UNDECODED.search(block):
                found = [Document(place, fault="it is not Unicode text. Save it as UTF-8")]
            is_cut = not block.endswith(("\n", "\r"))
            yield from (document._replace(is_cut=is_cut and bool(document.fault)) for document in found)
        line += block.count("\n") or 1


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
