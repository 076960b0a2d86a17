"""The store: records folded into a database, and the runs read back from it."""

from typing import TYPE_CHECKING, Any

from ..runs.records import CallPattern, Expectations, Label
from .selection import Conditions, Selection
from .store import Store

if TYPE_CHECKING:
    from .importing import Imported, import_files

__all__ = ["CallPattern", "Conditions", "Expectations", "Imported", "Label", "Selection", "Store", "import_files"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import importing  # it loads every importer, which reading a store does not need

    return getattr(importing, name)
