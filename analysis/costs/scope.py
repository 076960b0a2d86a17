"""The selected runs and their steps as temporary relations, which every cost query starts from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ...store import Selection, Store
from ...store.backends.protocol import Session, as_objects
from ...store.store import StoreLike
from ...wire.jsontext import Json
from . import pricing

if TYPE_CHECKING:
    from pandas import DataFrame

RUN_KEYS = ("name", "prompt_version", "tools_version")  # the columns of `runs` that costs can be grouped by
_RUN_COLUMNS = f"""run_id, parent_id, status, failure, steps, tool_calls, conversation_id, tags, origin, started_at,
    updated_at, {", ".join(RUN_KEYS)}"""

# A selected run brings its sub-runs, at any depth. Each belongs to the request of its outermost selected ancestor.
_WITH_SUB_RUNS = f"""
    WITH RECURSIVE below AS (
        SELECT run_id, run_id AS top_id, 0 AS depth FROM chosen
        WHERE parent_id IS NULL OR parent_id NOT IN (SELECT run_id FROM chosen)
        UNION ALL
        SELECT r.run_id, b.top_id, b.depth + 1 FROM run_rows r JOIN below b ON r.parent_id = b.run_id
        WHERE r.run_id <> b.top_id AND r.origin <> 'replay')
    SELECT {_RUN_COLUMNS}, coalesce(outermost_id, run_id) AS request_id
    FROM run_rows LEFT JOIN (SELECT run_id, arg_max(top_id, depth) AS outermost_id FROM below GROUP BY run_id) USING (run_id)
    WHERE outermost_id IS NOT NULL OR run_id IN (SELECT run_id FROM chosen)"""

# What a token read cost in a run is unknown if any of its calls has no price for its input.
_SPEND = """
    SELECT run_id, count(*) AS calls, count(*) - count(cost_usd) AS unpriced, count(*) - count(context_tokens) AS estimated,
           sum(cost_usd) AS cost_usd, sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens,
           CASE WHEN count(input_cost_usd) = count(*) THEN sum(input_cost_usd) / nullif(sum(read_tokens), 0) END AS read_price,
           sum(read_tokens)::BIGINT AS read_tokens, max(tools_tokens) AS tools_tokens,
           sum(read_tokens) FILTER (turn IS NOT NULL) / nullif(min(read_tokens) FILTER (turn = 1), 0) AS multiplier
    FROM calls GROUP BY run_id"""

# Totals carry the facts of their request that several queries need, which spares each of them a join.
_OF_REQUEST = "status, started_at, coalesce(conversation_id, run_id) AS conversation"

_REQUEST_SPEND = f"""
    SELECT request_id, sub_runs, all_steps, calls, unpriced, estimated, cost_usd, input_tokens, output_tokens,
           read_tokens, multiplier, {_OF_REQUEST}
    FROM (
        SELECT request_id, count(*) - 1 AS sub_runs, sum(steps)::BIGINT AS all_steps, sum(calls)::BIGINT AS calls,
               sum(unpriced)::BIGINT AS unpriced, sum(estimated)::BIGINT AS estimated, sum(cost_usd) AS cost_usd,
               sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens,
               sum(read_tokens)::BIGINT AS read_tokens, max(multiplier) FILTER (run_id = request_id) AS multiplier
        FROM picked LEFT JOIN spend USING (run_id) GROUP BY request_id)
    JOIN requests USING (request_id)"""

# The same columns where each request is one run, which needs no grouping.
_SINGLE_RUN_SPEND = f"""
    SELECT request_id, 0 AS sub_runs, steps::BIGINT AS all_steps, calls, unpriced, estimated, cost_usd, input_tokens,
           output_tokens, read_tokens, multiplier, {_OF_REQUEST}
    FROM picked LEFT JOIN spend USING (run_id)"""


class Selected:
    """The relations are:

    - `picked`: one row a run, sub-runs included, with the `request_id` of the run that it is part of;
    - `requests`: the rows of `picked` that are part of no other;
    - `calls`: the picked runs' steps that brought a reply;
    - `spend` and `request_spend`, after `total_by_run`: totals over those for each run, and for each request.
    """

    def __init__(self, session: Session, selection: Selection, prices: pricing.PricesGiven) -> None:
        self.session, self.selection, self.prices = session, selection, pricing.user_rates(prices)
        query, parameters = selection.query(session, _RUN_COLUMNS)
        if session.rows("SELECT 1 FROM run_rows WHERE parent_id IS NOT NULL LIMIT 1"):
            session.define("chosen", query, parameters, materialized=True)
            session.define("picked", _WITH_SUB_RUNS, materialized=True)
        else:
            session.define("picked", f"SELECT *, run_id AS request_id FROM ({query})", parameters, materialized=True)
        session.define("requests", "FROM picked WHERE run_id = request_id")
        if self.prices:
            models = session.rows("SELECT DISTINCT model FROM step_rows WHERE model IS NOT NULL")
            self.prices |= pricing.matched(self.prices, (model for (model,) in models))
        session.define("priced", f"SELECT {pricing.repriced(self.prices)} FROM step_rows WHERE answered")
        [(count, requests, first, last, stored)] = session.rows(
            "SELECT count(*), count(*) FILTER (run_id = request_id), min(run_id), max(run_id), (SELECT count(*) FROM run_rows) FROM picked"
        )
        self.requests: int = requests
        self.sub_runs: int = count - requests
        # The bounds let DuckDB skip most of a large store for a recent selection.
        bounds = f"run_id BETWEEN {pricing.literal(first or '')} AND {pricing.literal(last or '')}"
        self.among = "true" if count == stored else f"{bounds} AND run_id IN (SELECT run_id FROM picked)"
        session.define("calls", f"FROM priced WHERE {self.among}")

    def total_by_run(self) -> None:
        self.session.define("spend", _SPEND, materialized=True)
        by_request = _REQUEST_SPEND if self.sub_runs else _SINGLE_RUN_SPEND
        self.session.define("request_spend", by_request, materialized=True)

    def frame(self, query: str, *parameters: Any) -> "DataFrame":
        return self.session.query(query, parameters).dataframe()

    def rows(self, query: str, *parameters: Any) -> list[Json]:
        return as_objects(self.session.query(query, parameters))

    def row(self, query: str, *parameters: Any) -> Json:
        return self.rows(query, *parameters)[0]


@contextmanager
def selected(store: StoreLike, selection: Selection, prices: pricing.PricesGiven) -> Iterator[Selected]:
    with Store(store).database.reading() as session:
        yield Selected(session, selection, prices)
