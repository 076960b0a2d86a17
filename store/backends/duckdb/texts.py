"""Each text once, however many runs have it.

The first piece with a text holds it, beside its digest. Later pieces name that piece, and never one that only names
another. A piece's number still belongs to its own run, so nothing outside this file knows of the sharing.
"""

from collections.abc import Collection, Mapping
from hashlib import sha256

from duckdb import DuckDBPyConnection as Connection

from ....wire.jsontext import Json
from ...contents import Contents
from ...tables import listed
from . import tables
from .tables import PIECE_ROWS, among

# A shorter text takes no more room than its digest and a reference would.
_SHARED_FROM_BYTES = 64

_Place = tuple[str, int]  # a key, and the number of one of its pieces


def read(connection: Connection, keys: Collection[str], numbers: Collection[int] = ()) -> list[tuple[str, int, bytes]]:
    """Each piece of these keys, or those with these numbers, with its text."""
    query = f"SELECT run_id, piece, body, holder, holder_piece FROM piece_rows WHERE {among('run_id', keys)}"
    if numbers:
        query += f" AND piece IN ({', '.join(map(str, numbers))})"
    rows = connection.execute(query).fetchall()
    bodies = {(key, number): body.encode() for key, number, body, _, _ in rows if body is not None}
    elsewhere = {(holder, number) for _, _, _, holder, number in rows if holder is not None} - bodies.keys()
    bodies |= _bodies_at(connection, elsewhere)
    pieces = []
    for key, number, _, holder, holder_piece in rows:
        place = (key, number) if holder is None else (holder, holder_piece)
        if number is not None and place in bodies:  # format 1 stored no number where one was too large
            pieces.append((key, number, bodies[place]))
    return pieces


def _bodies_at(connection: Connection, places: Collection[_Place]) -> dict[_Place, bytes]:
    if not places:
        return {}
    holders = among("run_id", {key for key, _ in places})
    numbers = ", ".join(map(str, {number for _, number in places}))
    query = f"SELECT run_id, piece, body FROM piece_rows WHERE {holders} AND piece IN ({numbers})"
    rows = connection.execute(query).fetchall()
    return {(key, number): body.encode() for key, number, body in rows if body is not None}


def query(connection: Connection, keys: Collection[str]) -> str:
    """SQL for these keys' pieces. The view would read every text, in case it is one that they share."""
    own = f"FROM piece_rows WHERE {among('run_id', keys)}"
    holders = connection.execute(f"SELECT DISTINCT holder FROM ({own}) WHERE holder IS NOT NULL").fetchall()
    shared = f"FROM piece_rows WHERE {among('run_id', [key for (key,) in holders])}"
    return f"""
        SELECT run_id, piece, body FROM ({own}) WHERE holder IS NULL UNION ALL
        SELECT p.run_id, p.piece, h.body FROM ({own}) p JOIN ({shared}) h ON h.run_id = p.holder AND h.piece = p.holder_piece"""


def write(connection: Connection, added: Mapping[str, Contents]) -> None:
    texts = {text for contents in added.values() for text in contents.pieces.values()}
    digests = {text: sha256(text).hexdigest()[:32] for text in texts if len(text) >= _SHARED_FROM_BYTES}
    holders = _holders(connection, digests.values())
    rows: list[Json] = []
    for key, contents in added.items():
        for number, text in contents.pieces.items():
            digest = digests.get(text)
            if digest is not None and digest in holders:
                holder, holder_piece = holders[digest]
                rows.append({"run_id": key, "piece": number, "holder": holder, "holder_piece": holder_piece})
                continue
            rows.append({"run_id": key, "piece": number, "body": text.decode("utf-8", "replace"), "digest": digest})
            if digest is not None:
                holders[digest] = key, number
    tables.insert(connection, PIECE_ROWS, rows)


def _holders(connection: Connection, digests: Collection[str]) -> dict[str, _Place]:
    if not digests:
        return {}
    query = """
        SELECT replace(digest::VARCHAR, '-', ''), run_id, piece FROM piece_rows
        WHERE digest IN (SELECT unnest(from_json(given, '["UUID"]')) FROM (SELECT ? AS given))"""
    found = connection.execute(query, [listed(digests)]).fetchall()
    return {digest: (key, number) for digest, key, number in found}


def delete(connection: Connection, keys: Collection[str]) -> None:
    """A text that other keys share first moves to the newest of them, which is the last that will be pruned."""
    if not keys:
        return
    connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE heirs AS
        SELECT holder, holder_piece, unnest(max({{heir: run_id, heir_piece: piece}})) FROM piece_rows
        WHERE {among("holder", keys)} AND NOT {among("run_id", keys)} GROUP BY holder, holder_piece""")
    if connection.execute("FROM heirs LIMIT 1").fetchall():
        connection.execute(f"""
            DELETE FROM piece_rows p USING heirs h WHERE p.run_id = h.heir AND p.piece = h.heir_piece;
            INSERT INTO piece_rows (run_id, piece, body, digest)
                SELECT h.heir, h.heir_piece, p.body, p.digest
                FROM (FROM piece_rows WHERE {among("run_id", keys)}) p
                JOIN heirs h ON p.run_id = h.holder AND p.piece = h.holder_piece;
            UPDATE piece_rows p SET holder = h.heir, holder_piece = h.heir_piece
                FROM heirs h WHERE p.holder = h.holder AND p.holder_piece = h.holder_piece""")
    connection.execute("DROP TABLE heirs")
    tables.delete(connection, PIECE_ROWS.name, keys)
