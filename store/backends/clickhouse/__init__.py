"""A store in ClickHouse, behind an OpenTelemetry Collector. It needs the `clickhouse` extra."""
