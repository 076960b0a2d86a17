"""`runback exec` puts this folder on the program's path, so that Python runs its `sitecustomize` at start-up."""

from collections.abc import Callable
from types import ModuleType

from .. import relay
from ..capture.entry import at_first_call
from ..sdks.every_client import record_library


def hook(library: ModuleType, on_first_call: Callable[[], object]) -> bool:
    """Records every client of an HTTP library. False if it cannot, which it says itself.

    This is all that `sitecustomize` calls. Keep it as it is, since the program can have another version of Runback.
    """
    if relay.ADDRESS:
        relay.hook(library)
        return True
    at_first_call.append(on_first_call)
    return record_library(library)
