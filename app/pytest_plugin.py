"""The `playback` fixture, which pytest finds once Runback is installed."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

_RAISED = pytest.StashKey[BaseException | None]()  # by the test itself, once it has run


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("runback").addoption(
        "--refresh-playback",
        action="store_true",
        help="Send the requests that a playback's bundle lacks to the model, and write the bundle anew.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--refresh-playback"):
        from ..replay.playback.playing import REFRESH_VARIABLE

        patch = pytest.MonkeyPatch()
        patch.setenv(REFRESH_VARIABLE, "1")  # so that it reaches `replay.playback` without the fixture too
        config.add_cleanup(patch.undo)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    if call.when == "call":
        item.stash[_RAISED] = call.excinfo.value if call.excinfo else None
    yield


@pytest.fixture
def playback(request: pytest.FixtureRequest) -> Iterator[Callable[..., Any]]:
    """`playback(run_or_bundle)` answers the model calls of the rest of the test, or of a `with` block, from a recording."""
    from ..replay import playback as serving

    started = []
    with ExitStack() as stack:

        def start(*recording: Any, **options: Any) -> ExitStack:
            block = stack.enter_context(ExitStack())
            started.append(block.enter_context(serving(*recording, **options)))
            return block

        yield start
        for served in started:
            served.is_discarded = _RAISED not in request.node.stash
        # A test's exception does not reach its fixtures. Without it, a miss would be reported a second time.
        if error := request.node.stash.get(_RAISED, None):
            stack.__exit__(type(error), error, error.__traceback__)
