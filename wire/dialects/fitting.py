"""Applies the table of what models refuse to a request."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ..changes import Changes
from ..jsontext import Json, as_text
from ..paths import value_at, with_value
from .refusals import REFUSALS, Refusal

if TYPE_CHECKING:
    from .base import Dialect

# What Bedrock, Vertex, fine-tuning and snapshots put around a model's name.
_AROUND_NAME = re.compile(r"^.*anthropic\.(?=claude-)|^ft:|(-v\d+)?([:@].*)?$")
_SNAPSHOT = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d|[01]\d{3}|latest)$")


def plain_name(model: str) -> str:
    """Without its date, and without a cloud's additions."""
    return _SNAPSHOT.sub("", _AROUND_NAME.sub("", model.lower()))


@lru_cache(maxsize=256)
def refusals_of(api: str, model: str) -> tuple[Refusal, ...]:
    """Empty for a model that the table does not know."""
    name = plain_name(model)
    return tuple(row for row in REFUSALS if api in row.models.apis and re.fullmatch(row.models.pattern, name))


def fit(dialect: "Dialect", body: Json, changes: Changes, headers: Mapping[str, str], given: Mapping[str, Any]) -> Json:
    model = as_text(body.get("model"))
    for row in refusals_of(dialect.api, model):
        if not row.when.holds(body, headers):
            continue
        for remedy in row.remedies:
            remedied = remedy(dialect, body)
            if remedied is None:
                continue
            fitted = _respecting(given, body, remedied.body)
            if fitted != body:
                reason = f"{model} refuses the original {row.when.words}".strip()
                changes.add(remedied.kind, f"{remedied.detail}: {reason}")
                body = fitted
    return body


def _respecting(given: Mapping[str, Any], before: Json, after: Json) -> Json:
    """The table can be wrong, so it never overrules a field that the user set or removed."""
    for path, value in given.items():
        if value is None:
            after = with_value(after, path, None)
        elif value_at(after, path) != value_at(before, path):
            return before
    return after
