"""What to try, as data."""

from .checks import CheckKeywords, Checks
from .edits import EditKeywords, Edits
from .extent import Extent, ExtentKeywords
from .sources import SourceKeywords, Sources
from .spec import Spec, SpecKeywords

__all__ = [
    "CheckKeywords",
    "Checks",
    "EditKeywords",
    "Edits",
    "Extent",
    "ExtentKeywords",
    "SourceKeywords",
    "Sources",
    "Spec",
    "SpecKeywords",
]
