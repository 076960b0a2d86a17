"""The migrations of a ClickHouse database. Add new ones at the end, and never change an old one.

There are no transactions, so one that was cut short starts again: each must be safe to repeat from any statement.
Tables that are missing have been made before they run, and columns that are missing are added afterwards.
"""

from . import Migration

_DIGEST = "toUUID(hex(substring(SHA256(body), 1, 16)))"

MIGRATIONS = (
    Migration(
        "0001_stop_format_1",
        "Closed the tables to readers of format 1. Agents can go on shipping.",
        (
            "CREATE OR REPLACE VIEW runback_format AS SELECT 2 AS format",
            # A reader that is already running then fails, and leaves its records in the inbox.
            "RENAME TABLE IF EXISTS runback_pieces TO runback_old_pieces",
            """ALTER TABLE runback_message_rows RENAME COLUMN IF EXISTS roles TO role,
               RENAME COLUMN IF EXISTS pieces TO piece, RENAME COLUMN IF EXISTS bodies TO body""",
        ),
    ),
    Migration(
        "0002_share_texts",
        "Let runs share the texts that they have in common.",
        (
            f"""INSERT INTO runback_piece_rows (run_id, piece, digest)
                SELECT run_id, piece, {_DIGEST} FROM runback_old_pieces FINAL""",
            f"INSERT INTO runback_texts (digest, body) SELECT {_DIGEST}, body FROM runback_old_pieces FINAL",
        ),
        rebuilds=True,
    ),
    Migration(
        "0003_drop_old_pieces",
        "Removed each run's own copy of those texts.",
        ("DROP TABLE IF EXISTS runback_old_pieces SYNC SETTINGS max_table_size_to_drop = 0",),
    ),
)
