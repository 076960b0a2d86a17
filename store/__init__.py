"""The store: journals folded into one DuckDB file, and the runs read back from it."""

from .importing import Imported, import_files
from .selection import Conditions, Selection
from .store import Store

__all__ = ["Conditions", "Imported", "Selection", "Store", "import_files"]
