"""Starts the `runback` command, once it is known that the files it shares with runback-tracer are there."""

import gc
import sys
from importlib.util import find_spec


def main() -> None:
    tracer = find_spec("runback.tracer")
    if tracer is None or tracer.origin is None:  # an emptied folder has no origin
        print(
            "runback: runback.tracer is missing. Uninstalling runback-tracer removes it from runback too. "
            "Install runback again, with --force-reinstall --no-deps.",
            file=sys.stderr,
        )
        sys.exit(2)

    gc.disable()
    from . import cli

    gc.freeze()  # what was imported stays to the end, so no collection need look at it
    gc.set_threshold(50_000)  # folding and loading runs make many objects and few cycles
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
