"""Starts the `runback` command, once it is known that the files it shares with runback-tracer are there."""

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

    from . import cli

    cli.main()


if __name__ == "__main__":
    main()
