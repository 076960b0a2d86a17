"""Writing a file that leaves the store. It can hold whole transcripts, so only its owner may read it."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...wire.errors import RunbackError

_DESCRIPTOR_FOLDERS = ("/dev/fd", "/proc/self/fd")


def write_export(path: str | Path, chunks: Iterable[bytes]) -> None:
    """Writes a private file. If anything fails, what was at `path` is left whole."""
    with export_draft(path) as draft, draft.open("wb") as file:
        file.writelines(chunks)


@contextmanager
def export_draft(path: str | Path) -> Iterator[Path]:
    """An empty private file to fill, which takes the place of `path` once the block has ended well.

    A symbolic link is followed and kept. A pipe, a device or `/dev/stdout` is not replaced: it is sent the draft.
    """
    path = Path(path)
    if path.is_dir():
        raise RunbackError(f"{path} is a folder. Name a file to write.")
    try:
        with _sent_to(path) if is_stream(path) else _replacing(Path(os.path.realpath(path))) as draft:
            yield draft
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RunbackError(f"{path} was not written: {error.strerror or error}.") from None


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    """A new file, because whoever has the old one open could go on reading it after a change of permissions."""
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=".runback-", suffix=".part")
    draft = Path(name)
    try:
        yield draft
        os.fsync(descriptor)
        draft.replace(target)
    finally:
        os.close(descriptor)
        draft.unlink(missing_ok=True)


@contextmanager
def _sent_to(stream: Path) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(prefix="runback-") as draft:
        yield Path(draft.name)
        descriptor = _descriptor_of(stream)
        # Opening a descriptor's path again would lose its position, and so overwrite what `>>` appends to.
        with open(stream if descriptor is None else os.dup(descriptor), "wb") as file:
            shutil.copyfileobj(draft, file)


def is_folder(output: str) -> bool:
    return output.endswith("/") or Path(output).is_dir()


def in_folder(folder: str, name: str) -> Path:
    """Makes the folder, for its owner alone, if it is not there."""
    Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(folder, name)


def is_stream(path: Path) -> bool:
    if _descriptor_of(path) is not None:
        return True
    return path.exists() and not stat.S_ISREG(path.stat().st_mode)


def _descriptor_of(path: Path) -> int | None:
    """The number of the open file that a path such as `/dev/stdout` or `/dev/fd/3` stands for."""
    folders = {os.path.realpath(folder) for folder in _DESCRIPTOR_FOLDERS}
    if not path.exists():  # which a loop of links does not
        return None
    while os.path.realpath(path.parent) not in folders:
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)
