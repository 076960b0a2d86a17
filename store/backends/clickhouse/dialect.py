"""Runback's SQL, which is DuckDB's, as ClickHouse's. sqlglot translates; this adds what it leaves or gets wrong."""

import json
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import UnsupportedError
from sqlglot.tokenizer_core import TokenType

from ... import tables
from .scoping import spelled_out

_SLOT = f"slot{secrets.token_hex(8)}_"
_FUNCTIONS = {
    "make_timestamp": "fromUnixTimestamp64Micro({0}, 'UTC')",
    "epoch_us": "toUnixTimestamp64Micro({0})",
    "regexp_full_match": "match({0}, concat('^(?:', {1}, ')$'))",
    "split_part": "splitByString({1}, ifNull({0}, ''))[{2}]",
    "contains": "(position({0}, {1}) > 0)",
    "lower": "lowerUTF8({0})",
    "upper": "upperUTF8({0})",
    "length": "lengthUTF8({0})",
    "map_values": "mapValues({0})",
    "list_contains": "has({0}, {1})",
    "decode": "{0}",
    "from_hex": "unhex({0})",
    "array_to_string": "arrayStringConcat({0}, {1})",
    "median": "quantileExactInclusive(0.5)({0})",
    "var_samp": "if(count({0}) > 1, varSampStable({0}), NULL)",
    "bool_and": "min({0})",
    "bool_or": "max({0})",
}


Relations = tuple[tuple[str, tuple[str, ...]], ...]  # each table or view, with its columns


class Statement(NamedTuple):
    text: str  # with a slot for each parameter
    relations: frozenset[str] = frozenset()  # the names that it reads from and does not define
    columns: tuple[str, ...] = ()


@lru_cache(maxsize=256)
def translate(query: str, known: Relations) -> Statement:
    """Raises `sqlglot.errors.SqlglotError`."""
    slotted = with_slots(query.replace(tables.AMONG, f"IN ({_SLOT}listed(?))"), "duckdb")
    tree = sqlglot.parse_one(slotted, read="duckdb").transform(_slot_as_value)
    if not isinstance(tree, exp.Query):
        raise UnsupportedError("Only a SELECT can be run.")
    own = {cte.alias for cte in tree.find_all(exp.CTE)}
    relations = frozenset(table.name for table in tree.find_all(exp.Table) if not table.db) - own
    tree = spelled_out(tree, {name: columns for name, columns in known if name in relations})
    columns = tuple(tree.named_selects)
    for node in reversed(list(tree.walk())):  # from the leaves
        better = _rewritten(node)
        if better is not None:
            node.replace(better)
    return Statement(tree.sql("clickhouse", copy=False), relations, columns)


def with_slots(query: str, language: str) -> str:
    """Each `?` as a slot for `bind` to fill."""
    marks = [token for token in sqlglot.tokenize(query, language) if token.token_type == TokenType.PLACEHOLDER]
    for number, mark in reversed(list(enumerate(marks))):
        query = f"{query[: mark.start]}{_SLOT}{number}{query[mark.end + 1 :]}"
    return query


def _slot_as_value(node: Any) -> Any:
    is_slot = isinstance(node, exp.Column) and node.name.startswith(_SLOT)
    return exp.Var(this=node.name) if is_slot else node


def _raw(template: str, *arguments: Any) -> exp.Var:
    return exp.Var(this=template.format(*(argument.sql("clickhouse") for argument in arguments)))


def _rewritten(node: Any) -> Any:
    match node:
        case exp.Bracket() if not node.expressions[0].is_number:  # a key that a map lacks is NULL
            return _raw("if(mapContains({0}, {1}), {0}[{1}], NULL)", node.this, node.expressions[0])
        case exp.PercentileCont() if isinstance(node.expression, exp.Array):
            shares = node.expression.sql("clickhouse").strip("[]")
            quantiles = f"quantilesExactInclusiveOrDefault({shares})({{0}})::Array(Nullable(Float64))"
            return _raw(f"if(count({{0}}) > 0, {quantiles}, [])", node.this)
        case exp.PercentileCont():
            return _raw("quantileExactInclusive({1})({0})", node.this, node.expression)
        case exp.Max() if node.args.get("count"):
            return _raw("arraySlice(arrayReverseSort(groupArray({0})), 1, {1})", node.this, node.args["count"])
        case exp.Count() if isinstance(node.this, exp.Distinct):
            return exp.Anonymous(this="uniqExact", expressions=node.this.expressions)
        case exp.ConcatWs():  # NULL is left out
            separator, *parts = node.expressions
            listed = ", ".join(f"toString({{{n}}})" for n in range(1, len(parts) + 1))
            return _raw(f"arrayStringConcat([{listed}], {{0}})", separator, *parts)
        case exp.RegexpExtract():
            group = node.args.get("group") or exp.Literal.number(0)
            return _raw("regexpExtract({0}, {1}, {2})", node.this, node.expression, group)
        case exp.Round():  # halves go away from zero
            places = node.args.get("decimals") or exp.Literal.number(0)
            return _raw("(sign({0}) * floor(abs({0}) * pow(10, {1}) + 0.5) / pow(10, {1}))", node.this, places)
        case exp.Cast() if node.to.is_type(*exp.DataType.INTEGER_TYPES) and not isinstance(node, exp.TryCast):
            node.set("this", _raw("round(toDecimal128({0}, 9))", node.this))
        case exp.Lag() | exp.Lead():
            node.set("this", _raw("toNullable({0})", node.this))
        case exp.Substring() | exp.Left() | exp.Right():
            return exp.Anonymous(this=f"{node.key}UTF8", expressions=_arguments(node))
        case exp.StrPosition():
            return exp.Anonymous(this="positionUTF8", expressions=_arguments(node))
        case exp.JSONExtractScalar() if node.this.name == "tags":
            return _rewritten(
                exp.Bracket(this=node.this, expressions=[exp.Literal.string(node.expression.expressions[-1].this)])
            )
        case exp.JSONExtractScalar():
            return _raw("nullIf(JSON_VALUE({0}, {1}), '')", node.this, exp.Var(this=node.expression.sql("mysql")))
        case exp.Concat():  # NULL counts as empty
            return exp.Anonymous(
                this="concat", expressions=[_raw("ifNull(toString({0}), '')", e) for e in node.expressions]
            )
        case exp.Join() if node.kind in ("SEMI", "ANTI") and not node.side:
            node.set("side", "LEFT")
        case exp.Limit() if not node.expression.is_number:
            node.set("expression", _raw(f"ifNull({{0}}, {2**62})", node.expression))
        case exp.CTE():
            node.set("materialized", None)
        case exp.Func():
            spelled = sqlglot.tokenize(node.sql("duckdb"), "duckdb")[0].text.lower()
            if template := _FUNCTIONS.get(spelled):
                return _raw(template, *_arguments(node))
    return None


def _arguments(function: Any) -> list[Any]:
    if isinstance(function, exp.Anonymous):
        return function.expressions
    arguments = [function.args.get(name) for name in function.arg_types]
    return [argument for argument in arguments if isinstance(argument, exp.Expr)]


def bind(text: str, parameters: Sequence[Any]) -> str:
    def filled(slot: re.Match[str]) -> str:
        if slot[1]:
            return ", ".join(map(literal, json.loads(parameters[int(slot[1])]))) or "NULL"
        return literal(parameters[int(slot[2])])

    return re.sub(rf"{_SLOT}listed\({_SLOT}(\d+)\)|{_SLOT}(\d+)", filled, text, flags=re.IGNORECASE)


def literal(value: Any) -> str:
    """Text that is not plainly harmless is written in hex, so no transcript can end its quotes."""
    match value:
        case None:
            return "NULL"
        case bool() | int() | float():
            return repr(value).lower()
        case datetime():
            return f"toDateTime64('{in_utc(value).isoformat(' ', 'microseconds')}', 6, 'UTC')"
        case list() | tuple():
            return f"[{', '.join(map(literal, value))}]"
    text = str(value)
    if re.fullmatch(r"[\w ./-]*", text, re.ASCII):
        return f"'{text}'"
    return f"unhex('{text.encode('utf-8', 'replace').hex()}')"


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
