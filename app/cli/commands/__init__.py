"""One module for each command."""

import importlib

# In the order of `runback --help`.
_MODULES = """
    demo exec serve runs show diff sql costs scan why versions notebooks
    fix replay compare test bisect mark prune forget migrate rebuild import_ export
"""


def register() -> None:
    for name in _MODULES.split():
        importlib.import_module(f"{__name__}.{name}")
