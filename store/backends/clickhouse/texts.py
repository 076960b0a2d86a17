"""Each text once, however many runs have it: `piece_rows` name a digest, and `texts` has its body.

Any number of folds and sweeps run at once, with no transactions. Two rules keep a sweep from taking a text in use:

- A fold inserts a text after the rows that name it, even if it is there already. Merges drop the older copy.
- A sweep notes the time, then finds the digests that no row names, and deletes only copies from before that time.

So either the sweep sees the row, or the text is too new for it.
"""

from collections.abc import Collection, Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

from ...contents import Contents
from .connection import Connection
from .dialect import literal

_DIGESTS_AT_ONCE = 200_000
# What Runback's own queries read as `pieces`.
PIECES = """
    SELECT p.run_id AS run_id, p.piece AS piece, t.body AS body
    FROM (SELECT run_id, piece, digest FROM runback_piece_rows FINAL) AS p
    SEMI LEFT JOIN runback_texts AS t ON t.digest = p.digest"""
# Unlike a set for NOT IN, a GROUP BY can spill to disk.
_UNNAMED = """
    SELECT toString(digest) FROM (
        SELECT digest, false AS is_named FROM runback_texts
        UNION ALL SELECT digest, true FROM runback_piece_rows)
    GROUP BY digest HAVING NOT max(is_named)"""


class Found(NamedTuple):
    pieces: list[tuple[str, int, bytes]]  # each with its key and number
    # Texts that are older than a row which names them. Its fold may have been killed, so they need inserting again.
    unsettled: set[bytes]


def read(connection: Connection, keys: Collection[str]) -> Found:
    """A piece whose text has not been written yet is left out, so the next fold writes it."""
    found = Found([], set())
    theirs = f"run_id IN {literal(list(keys))}"
    named = connection.rows(f"SELECT run_id, piece, digest, written FROM runback_piece_rows FINAL WHERE {theirs}")
    if not named:
        return found
    copies = connection.rows(f"""
        SELECT digest, any(body), max(written) FROM runback_texts
        WHERE digest IN (SELECT digest FROM runback_piece_rows WHERE {theirs}) GROUP BY digest""")
    stored = {digest: (body.encode(), written) for digest, body, written in copies}
    for key, number, digest, named_at in named:
        if digest in stored:
            text, written_at = stored[digest]
            found.pieces.append((key, number, text))
            if written_at < named_at:
                found.unsettled.add(text)
    return found


def write(connection: Connection, added: Mapping[str, Contents], again: Iterable[bytes] = ()) -> None:
    distinct = {text for contents in added.values() for text in contents.pieces.values()}.union(again)
    bodies = {text: text.decode("utf-8", "replace") for text in distinct}
    digests = {text: _digest(body) for text, body in bodies.items()}
    named = [
        {"run_id": key, "piece": number, "digest": digests[text]}
        for key, contents in added.items()
        for number, text in contents.pieces.items()
    ]
    connection.insert("piece_rows", named)
    connection.insert("texts", [{"digest": digests[text], "body": body} for text, body in bodies.items()])


def _digest(body: str) -> str:
    return str(UUID(bytes=sha256(body.encode()).digest()[:16]))


def sweep(connection: Connection) -> None:
    """Deletes the texts that no run names."""
    began = literal(connection.now())
    unnamed = [digest for (digest,) in connection.rows(_UNNAMED)]
    for start in range(0, len(unnamed), _DIGESTS_AT_ONCE):
        digests = literal(unnamed[start : start + _DIGESTS_AT_ONCE])
        connection.delete("texts", f"digest IN {digests} AND written < {began}")
