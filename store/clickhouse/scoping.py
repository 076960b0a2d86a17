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
    name = source.alias
    used = sorted({column.name for column in join.parent.find_all(exp.Column) if column.table == name})
    columns = [exp.alias_(_nullable(exp.column(column, name)), column) for column in used]
    join.set("this", exp.select(*columns).from_(source.copy()).subquery(f"{name}_or_null"))
    for column in join.parent.find_all(exp.Column):
        if column.table == name and column.parent_select is join.parent:
            column.set("table", exp.to_identifier(f"{name}_or_null"))


def _nullable(value: Any) -> exp.Anonymous:
    return exp.Anonymous(this="toNullable", expressions=[value])
