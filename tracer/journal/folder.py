"""The store's folder, as far as a process that only records needs to know it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...runs.loans import tag_of_writer
from ...runs.records import RECORD_FORMAT
from ...wire.errors import RunbackError

JOURNALS = "journals"
WANTED = ".wanted"
# Of the folder's layout alone. Older agents refuse a higher one, and their journals can still be folded.
FOLDER_FORMAT = 1


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def prepare(folder: Path) -> None:
    check_format(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(folder.iterdir()):  # a folder that holds other things is not ours to hide or close
        with suppress(PermissionError):  # a mounted volume can belong to someone else
            folder.chmod(0o700)
        _create(folder / ".gitignore", "*\n")
    _create(folder / "format", f"{FOLDER_FORMAT}\n")
    (folder / JOURNALS).mkdir(mode=0o700, exist_ok=True)


def check_format(folder: Path) -> None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        require_format(int((folder / "format").read_text()), f"The store {folder}", FOLDER_FORMAT)


def require_format(version: int, what: str, newest: int = RECORD_FORMAT) -> None:
    if version > newest:
        raise RunbackError(
            f"{what} has format {version}, from a newer Runback; this one reads up to format {newest}. "
            "It was left untouched. Upgrade Runback to use it."
        )


def ask_to_lend_again(folder: Path, tags: Iterable[str]) -> None:
    """Leaves a marker for each of these writers, whose loans lack text. See `runs/loans.py`."""
    for tag in tags:
        if tag.isalnum():  # it comes from a sender
            with suppress(OSError):  # the writer's next record asks again
                (folder / JOURNALS / f"{tag}{WANTED}").touch(0o600)


def was_asked_to_lend_again(folder: Path, writer: str) -> bool:
    """Takes the writer's marker away."""
    try:
        os.unlink(f"{folder}/{JOURNALS}/{tag_of_writer(writer)}{WANTED}")
    except OSError:
        return False
    return True


def _create(path: Path, text: str) -> None:
    with suppress(FileExistsError), open(path, "x", opener=private) as file:
        file.write(text)
