"""One module for each command."""

import importlib

# In the order of `runback --help`.
_MODULES = """
    demo serve skill exec runs show scan mark why diff versions bisect fix replay compare test
    costs sql notebooks import_ export prune forget migrate rebuild
"""


def register() -> None:
    for name in _MODULES.split():
        importlib.import_module(f"{__name__}.{name}")
