-- Runback's schema in ClickHouse, format 1. `runback migrate` applies it in the database that holds the Collector's otel_logs.
-- The tables of `ddl.py` are made with it.
-- Every statement can be repeated. In the tables of runs, a later row replaces an earlier one with the same key.

-- Shipped records wait here until a fold has read them.
CREATE TABLE IF NOT EXISTS runback_inbox (
    arrived DateTime64(6, 'UTC') DEFAULT now64(6), id UInt64 DEFAULT rand64(),
    sender String, run_id String, body String CODEC(ZSTD(1)), part String, presence String, format String
) ENGINE = MergeTree ORDER BY (arrived, id) SETTINGS index_granularity = 1024;

CREATE TABLE IF NOT EXISTS runback_events (
    run_id String, body String CODEC(ZSTD(3)), digest UInt64 MATERIALIZED sipHash64(body),
    written DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(written) ORDER BY (run_id, digest) SETTINGS index_granularity = 1024;

CREATE TABLE IF NOT EXISTS runback_pieces (
    run_id String, piece Int64, body String CODEC(ZSTD(3)), written DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(written) ORDER BY (run_id, piece) SETTINGS index_granularity = 1024;

-- One row a run, since its final message array can also get shorter.
CREATE TABLE IF NOT EXISTS runback_message_rows (
    run_id String, roles Array(String), pieces Array(Nullable(Int64)), bodies Array(Nullable(String)) CODEC(ZSTD(3)),
    written DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(written) ORDER BY run_id;

-- A run that has ended has an empty writer.
CREATE TABLE IF NOT EXISTS runback_open_runs (
    run_id String, writer String, written DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(written) ORDER BY run_id TTL toDateTime(written) + INTERVAL 7 DAY WHERE writer = '';

CREATE TABLE IF NOT EXISTS runback_senders (sender String, heard DateTime64(6, 'UTC'), is_gone Bool)
ENGINE = ReplacingMergeTree(heard) ORDER BY sender TTL toDateTime(heard) + INTERVAL 1 DAY;

CREATE TABLE IF NOT EXISTS runback_forgotten (run_id String) ENGINE = ReplacingMergeTree ORDER BY run_id;

-- Erasures that have yet to reach every table and file. Any fold finishes those that are due.
CREATE TABLE IF NOT EXISTS runback_erasures (run_id String, due DateTime64(6, 'UTC')) ENGINE = MergeTree ORDER BY due;

CREATE VIEW IF NOT EXISTS runback_format AS SELECT 1 AS format;

-- The rest needs otel_logs: what it gets from now on, and then what it holds already.
CREATE MATERIALIZED VIEW IF NOT EXISTS runback_arrivals TO runback_inbox AS
SELECT ResourceAttributes['runback.sender'] AS sender, LogAttributes['runback.run_id'] AS run_id, Body AS body,
       LogAttributes['runback.part'] AS part, LogAttributes['runback.presence'] AS presence,
       ResourceAttributes['runback.format'] AS format
FROM otel_logs WHERE ScopeName = 'runback' AND sender != '';

INSERT INTO runback_inbox (arrived, sender, run_id, body, part, presence, format)
SELECT least(Timestamp, now64(6)), ResourceAttributes['runback.sender'] AS sender, LogAttributes['runback.run_id'], Body,
       LogAttributes['runback.part'], LogAttributes['runback.presence'], ResourceAttributes['runback.format']
FROM otel_logs WHERE ScopeName = 'runback' AND sender != '';

CREATE VIEW IF NOT EXISTS runback_migrated AS SELECT 1 AS format;
