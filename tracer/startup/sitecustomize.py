"""Records every HTTP client of the program, from the moment that it imports an HTTP library.

This runs in whichever Python the program uses, so it imports nothing of Runback until then.
"""

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _tell(stage: str) -> None:
    """Lets `runback exec` know how far recording got, so that it can say why nothing was recorded."""
    if folder := os.environ.get("RUNBACK_EXEC_STAGES"):
        with contextlib.suppress(OSError), open(os.path.join(folder, stage), "w"):
            pass


def _record(library: Any) -> None:
    try:
        startup = importlib.import_module("runback.tracer.startup")
        if os.environ.get("RUNBACK_RERUN") and not hasattr(startup, "relay"):  # its tools would really run
            print(f"runback: the Runback in {sys.executable} is too old for a rerun. Upgrade it.", file=sys.stderr)
            os._exit(1)
        _tell("hooked" if startup.hook(library, lambda: _tell("called")) else "moved")
    except Exception as error:
        _tell("refused")
        if not os.environ.get("RUNBACK_PROXY"):  # which records its calls all the same
            print(f"runback: nothing is recorded, since {sys.executable} cannot use Runback: {error}", file=sys.stderr)


class _Watcher:
    def __init__(self) -> None:
        self.awaited = {"httpx", "httpx2", "botocore.client", "aiobotocore.client", "google.genai._api_client"}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.awaited:
            return None
        self.awaited.remove(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.awaited.add(name)  # asking whether a library exists is not importing it
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_record(module: Any) -> None:
                load(module)
                _record(module)

            spec.loader.exec_module = load_and_record
        return spec


def _run_the_one_this_hides() -> None:
    others = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _tell("started")
    sys.meta_path.insert(0, _Watcher())
    _run_the_one_this_hides()
