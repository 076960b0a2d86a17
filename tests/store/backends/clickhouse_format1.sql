-- Runback's schema in ClickHouse, format 1. Apply it in the database that holds the Collector's otel_logs.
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

CREATE TABLE IF NOT EXISTS runback_run_rows (
    run_id String, name Nullable(String), origin LowCardinality(String), parent_id Nullable(String), replay_of Nullable(String),
    conversation_id Nullable(String), trace_id Nullable(String), status LowCardinality(String), failure Nullable(String),
    detail Nullable(String), api Nullable(String), provider Nullable(String), model Nullable(String),
    started_at Nullable(DateTime64(6, 'UTC')), duration_ms Nullable(Float64), steps Int32, tool_calls Int32,
    input_tokens Nullable(Int64), output_tokens Nullable(Int64), cost_usd Nullable(Float64), tags Map(String, String),
    marked_step Nullable(Int32), note Nullable(String), outcome Nullable(String), trial Nullable(String), cause Nullable(String),
    question Nullable(String) CODEC(ZSTD(3)), stored_bytes Int64, has_transcript Bool, updated_at DateTime64(6, 'UTC'),
    written DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(written) ORDER BY run_id;

CREATE TABLE IF NOT EXISTS runback_step_rows (
    run_id String, step Int32, follows Nullable(Int32), turn Nullable(Int32), fidelity Nullable(String),
    api Nullable(String), provider Nullable(String), model Nullable(String), started_at Nullable(DateTime64(6, 'UTC')),
    duration_ms Nullable(Float64), attempts Nullable(Int32), plan Nullable(String) CODEC(ZSTD(3)),
    text Nullable(String) CODEC(ZSTD(3)), finish_reason Nullable(String), error Nullable(String),
    input_tokens Nullable(Int64), cache_read_tokens Nullable(Int64), cache_write_tokens Nullable(Int64),
    output_tokens Nullable(Int64), context_tokens Nullable(Int64), cost_usd Nullable(Float64), response_id Nullable(String),
    read_tokens Nullable(Int64), added_tokens Nullable(Int64), system_tokens Nullable(Int64), tools_tokens Nullable(Int64),
    prefix_change Nullable(String), answered Bool, written_tokens Nullable(Int64), cache_write_1h_tokens Nullable(Int64),
    input_cost_usd Nullable(Float64), uncached_cost_usd Nullable(Float64), prefix Nullable(UInt32), idle_ms Nullable(Float64),
    written DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(written) ORDER BY (run_id, step);

CREATE TABLE IF NOT EXISTS runback_call_rows (
    run_id String, step Int32, position Int32, name String, arguments Nullable(String) CODEC(ZSTD(3)),
    result_bytes Nullable(Int64), is_error Nullable(Bool), duration_ms Nullable(Float64), source Nullable(String),
    lender_id Nullable(String), result_tokens Nullable(Int64), reads Nullable(Int32),
    written DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(written) ORDER BY (run_id, step, position);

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
