"""The store: records folded into a database, and the runs read back from it."""

from ..runs.records import CallPattern, Expectations, Label
from .importing import Imported, import_files
from .selection import Conditions, Selection
from .store import Store

__all__ = ["CallPattern", "Conditions", "Expectations", "Imported", "Label", "Selection", "Store", "import_files"]
