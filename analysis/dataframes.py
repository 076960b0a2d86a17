"""The views as DataFrames. Each function takes a selection: run ids, or conditions such as `failed=True`."""

from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any, Unpack

from ..store import Conditions, Selection, Store
from ..store.exporters.views import read_view
from ..store.store import Selector, StoreLike

if TYPE_CHECKING:
    from pandas import DataFrame


def runs(selection: Selector = None, *, store: StoreLike = None, **conditions: Unpack[Conditions]) -> "DataFrame":
    """One row per run, oldest first."""
    return _view("runs", store, Selection.of(selection, **conditions))


def steps(selection: Selector = None, *, store: StoreLike = None, **conditions: Unpack[Conditions]) -> "DataFrame":
    """One row per model turn."""
    return _view("steps", store, Selection.of(selection, **conditions))


def tool_calls(selection: Selector = None, *, store: StoreLike = None, **conditions: Unpack[Conditions]) -> "DataFrame":
    """One row per tool call."""
    return _view("tool_calls", store, Selection.of(selection, **conditions))


def messages(selection: Selector = None, *, store: StoreLike = None, **conditions: Unpack[Conditions]) -> "DataFrame":
    """One row per message of each run's final message array."""
    return _view("messages", store, Selection.of(selection, **conditions))


def labels(selection: Selector = None, *, store: StoreLike = None, **conditions: Unpack[Conditions]) -> "DataFrame":
    """One row per label in force: marks, and what checks and judges found."""
    return _view("labels", store, Selection.of(selection, **conditions))


def sql(query: str, *parameters: Any, store: StoreLike = None) -> "DataFrame":
    """A read-only query, in the SQL of the store's database."""
    with Store(store).user_query(query, parameters) as result:
        return result.dataframe()


def plain(value: Any) -> Any:
    """A DataFrame as a list of rows, with `None` for what is unknown, or a dataclass as a dictionary."""
    if hasattr(value, "to_dict"):
        return value.astype(object).where(value.notna(), None).to_dict("records")
    return vars(value) if is_dataclass(value) else value


def _view(view: str, store: StoreLike, selection: Selection) -> "DataFrame":
    with read_view(Store(store), selection, view) as result:
        return result.dataframe()
