"""Making names, NULLs and empty sums mean in ClickHouse what they do in standard SQL.

ClickHouse has settings for each, but a user with `readonly=1` may change none, so the query itself spells them out.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlglot import exp
from sqlglot.errors import UnsupportedError
from sqlglot.optimizer.qualify import qualify

_NULL_WHEN_EMPTY = (
    *(exp.Sum, exp.Avg, exp.Min, exp.Max, exp.ArgMin, exp.ArgMax, exp.AnyValue),
    *(exp.Median, exp.PercentileCont, exp.LogicalAnd, exp.LogicalOr),
)


def spelled_out(tree: Any, relations: Mapping[str, Sequence[str]]) -> Any:
    """`relations` gives the columns of each table and view."""
    # ClickHouse takes a bare name for an alias before it takes it for a column, so each column names its table.
    tree = qualify(
        tree,
        dialect="duckdb",
        schema={name: dict.fromkeys(columns, "UNKNOWN") for name, columns in relations.items()},
        canonicalize_table_aliases=True,
        quote_identifiers=False,
    )
    for join in reversed(list(tree.find_all(exp.Join))):
        if join.side in ("RIGHT", "FULL"):
            raise UnsupportedError("Of the outer joins, only LEFT JOIN is translated.")
        if join.side == "LEFT" and join.kind not in ("SEMI", "ANTI"):
            _make_nullable(join)
    for aggregate in list(tree.find_all(*_NULL_WHEN_EMPTY)):
        aggregate.set("this", _nullable(aggregate.this))
    return tree


def _make_nullable(join: Any) -> None:
    """A row without a match gets each column's default, which is NULL only where the column can hold one."""
    source = join.this
    name, joined = source.alias, f"{source.alias}_joined"
    in_condition = {id(column) for column in join.args["on"].find_all(exp.Column)}
    selected = {}
    for column in list(join.parent.find_all(exp.Column)):
        if column.table != name:
            continue
        value = exp.column(column.name, name)
        # The join's own keys stay as they are, or a filter on them could not use the table's primary key.
        if id(column) not in in_condition:
            value = _nullable(value)
            column.set("this", exp.to_identifier(f"{column.name}_or_null"))
        column.set("table", exp.to_identifier(joined))
        selected[column.name] = exp.alias_(value, column.name)
    join.set("this", exp.select(*selected.values()).from_(source.copy()).subquery(joined))


def _nullable(value: Any) -> exp.Anonymous:
    return exp.Anonymous(this="toNullable", expressions=[value])
