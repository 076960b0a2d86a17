"""One module for each command."""

import importlib
from collections.abc import Sequence

from ..app import app

# In the order of `runback --help`.
_MODULES = """
    demo serve skill exec runs show scan mark why diff versions bisect fix replay compare test
    costs sql notebooks import_ export prune forget migrate rebuild
"""


def register(arguments: Sequence[str] = ()) -> None:
    """Loads the command that the arguments name, or else every command. Loading them all is most of a quick one's time."""
    modules = {module.rstrip("_"): module for module in _MODULES.split()}
    named = arguments[2:3] if arguments[:1] == ["--store"] else arguments[:1]
    for name in modules.keys() & named or modules:
        importlib.import_module(f"{__name__}.{modules[name]}")
    app.registered_commands.sort(key=lambda command: list(modules).index(command.name or ""))
