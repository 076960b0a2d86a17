"""The demo's agent, its recordings and its fix, for `runback demo` and the notebooks."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...replay.playback.playing import Playback
from ...runs.assemble import from_records
from ...store import Store
from ...store.importers.bundle import read_records, read_runs
from ...tracer.sdks import clients
from ...tracer.sdks.anthropic import AnthropicSdk
from . import logistics

RECORDINGS = Path(__file__).with_name("recordings.json")
RECORDED_MODEL = "granite-4.0-350m"
# Where llama.cpp serves by default. During playback nothing is sent there.
RECORDED_SERVER = "http://127.0.0.1:8080"
RECORDED_PARAMETERS = {"max_tokens": 150, "temperature": 0.7}
TRIALS = 8
FIX: dict[str, Any] = {
    "describe": {"warehouse_status": logistics.BETTER_DESCRIPTION},
    "live": "read-only",
    "impl": f"{logistics.__name__}:TOOLS",
    "expect_call": logistics.RIGHT_CALL,
    "expect_text": logistics.RIGHT_ANSWER,
    "trials": TRIALS,
}


def notebook_store() -> tuple[Store, bool]:
    """The user's store; or, if that has no runs, a temporary one with the demo's. Also whether it is the demo's."""
    if (store := Store()).select(limit=1):
        return store, False
    store = Store(tempfile.mkdtemp(prefix="runback-demo-"))
    atexit.register(shutil.rmtree, store.folder, ignore_errors=True)
    store.add([records for records in read_records(RECORDINGS) if from_records(records).origin != "replay"])
    return store, True


@contextmanager
def recorded_model() -> Iterator[Any]:
    """A client whose replies are the recordings of the demo's comparison, to be asked for one at a time."""
    yield client_for(Playback(run for run in read_runs(RECORDINGS) if run.origin == "replay"))


def client_for(playing: Playback) -> Any:
    """Its calls are stored as a live model's are. Under `playback` they would not be, and the demo needs its runs."""
    library = AnthropicSdk().http_library()

    def answer(request: Any) -> Any:
        served = playing.respond(request.method, str(request.url), request.headers, request.content)
        assert served
        return library.Response(served.status, headers={"content-type": served.content_type}, content=served.content)

    http = library.Client(transport=library.MockTransport(answer))
    return clients.connect("anthropic", RECORDED_SERVER, http_client=http)
