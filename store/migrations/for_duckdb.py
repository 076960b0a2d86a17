"""The migrations of `runs.duckdb`. Each is one transaction. Add new ones at the end, and never change an old one."""

from . import Migration

MIGRATIONS = (
    Migration(
        "0001_note_migrations",
        "Began to note migrations.",
        (
            "CREATE TABLE migrations (name VARCHAR)",
            "ALTER TABLE meta ADD COLUMN rows_fingerprint VARCHAR",
            "UPDATE meta SET format = 2",
        ),
    ),
    Migration(
        "0002_share_texts",
        "Let runs share the texts that they have in common.",
        (
            "ALTER TABLE pieces RENAME TO piece_rows",
            "ALTER TABLE piece_rows ADD COLUMN digest UUID",
            "ALTER TABLE piece_rows ADD COLUMN holder VARCHAR",
            "ALTER TABLE piece_rows ADD COLUMN holder_piece BIGINT",
            "CREATE VIEW pieces AS SELECT run_id, piece, body FROM piece_rows",
        ),
        rebuilds=True,
    ),
)
