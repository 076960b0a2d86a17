from contextlib import ExitStack

import httpx2
import pytest

from runback.tracer.proxy.recording import recorded
from runback.tracer.proxy.server import Proxy


@pytest.fixture(scope="module")
def proxy():
    with Proxy() as started:
        yield started


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False, timeout=30) as client:
        yield client


@pytest.fixture
def through(proxy):
    """Given an upstream that is yet to be started, starts it and gives a recording proxy's address for it."""

    async def record(request):
        return await recorded(request)

    with ExitStack() as stack:

        def start(upstream):
            child = stack.enter_context(proxy.child(record, {"ANTHROPIC_BASE_URL": stack.enter_context(upstream)}))
            return child.environment["ANTHROPIC_BASE_URL"]

        yield start
