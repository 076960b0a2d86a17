"""`runback demo`: a failure, its stored run, and the edit that fixes it."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ... import replay, tracer
from ...replay.playback.responder import Playback
from ...replay.sending.retrying import explain
from ...replay.spec import Spec
from ...runs.assemble import from_records
from ...runs.display.difference import diff
from ...store import Store
from ...store.importers.bundle import read_records, read_runs
from ...tracer.endpoints import find_endpoint
from ...tracer.sdks import SDKS, clients
from ...wire.dialects import parse_model
from ...wire.errors import RunbackError
from ..cli.commands.compare import show_comparison
from ..cli.terminal import plain, say
from ..cli.transcripts import show_curve, show_difference, show_run
from ..cli.trials import watching
from . import logistics

RECORDINGS = Path(__file__).with_name("recordings.json")
RECORDED_MODEL = "granite-4.0-350m"
# Where llama.cpp serves by default. During playback nothing is sent there.
RECORDED_SERVER = "http://127.0.0.1:8080"
_RECORDED_PARAMETERS = {"max_tokens": 150, "temperature": 0.7}
_TRIALS = 8
FIX: dict[str, Any] = {
    "describe": {"warehouse_status": logistics.BETTER_DESCRIPTION},
    "live": "read-only",
    "impl": f"{logistics.__name__}:TOOLS",
    "expect_call": logistics.RIGHT_CALL,
    "expect_text": logistics.RIGHT_ANSWER,
    "trials": _TRIALS,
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
    yield _client_for(Playback(run for run in read_runs(RECORDINGS) if run.origin == "replay"))


def _client_for(playing: Playback) -> Any:
    """Its calls are stored as a live model's are. Under `playback` they would not be, and the demo needs its runs."""
    library = SDKS["anthropic"].http_library()

    def answer(request: Any) -> Any:
        served = playing.respond(request.method, str(request.url), request.headers, request.content)
        assert served
        return library.Response(served.status, headers={"content-type": served.content_type}, content=served.content)

    http = library.Client(transport=library.MockTransport(answer))
    return clients.connect("anthropic", RECORDED_SERVER, http_client=http)


def run_demo(model: str | None, base_url: str | None, key_env: str | None = None) -> bool:
    playing = None
    if model is None:
        say(f"No model is called: the replies are real recordings of {RECORDED_MODEL}, played back through")
        say("Anthropic's SDK. To run live, pass --model API:NAME.")
        playing = Playback(read_runs(RECORDINGS))
        api, name, client = "anthropic", RECORDED_MODEL, _client_for(playing)
    else:
        dialect, name = parse_model(model)
        if dialect is None:
            raise RunbackError(f"Write the model as API:NAME, such as anthropic:{model}.")
        api, client = dialect.api, clients.connect(dialect.api, base_url, key_env=key_env)
    try:
        return _tell(client, api, name, playing)
    except replay.PlaybackMiss as miss:
        raise RunbackError(f"The demo no longer matches its recordings. {miss}") from None


def _tell(client: Any, api: str, model: str, playing: Playback | None) -> bool:
    _heading("1. An agent is asked a question")
    parameters = _RECORDED_PARAMETERS if model == RECORDED_MODEL and api in ("anthropic", "openai") else {}
    try:
        run_id = logistics.agent(client, model, api, **parameters).run(logistics.QUESTION).run_id
    except tracer.RunFailed as failed:
        run_id = failed.result.run_id
    except replay.PlaybackMiss:
        raise
    except Exception as error:
        raise RunbackError(f"The model could not be called: {explain(error)}") from error
    original = Store().load(run_id)
    show_run(original)
    if original.status == "ok":
        say("\nThis model found the answer despite the vague description. The replay shows what a better one saves.")

    _heading(
        f'2. Its tool only says "Gets status." Try a better description, {_TRIALS} times against {_TRIALS} unchanged reruns'
    )
    spec = Spec.of({name: value for name, value in FIX.items() if name != "trials"})
    say(plain("$ " + spec.command("compare", run_id, extra={"--trials": _TRIALS}), "dim"), "\n")
    with watching() as watcher:
        result = replay.compare([original], client=client, concurrency=1, fresh=True, **watcher, **FIX)
    if playing and playing.misses:
        raise playing.misses[0]
    if playing and playing.unplayed:
        raise replay.PlaybackMiss(f"Step {playing.unplayed[0].number} of a recording was never asked for.")
    if example := result.runs[0].example:
        fixed = Store().load(example)
        show_difference(diff(original, fixed), (f"original {run_id}", f"an edited trial {example}"))

        _heading("3. The token curve: each step reads all the steps before it again")
        for title, run in (("original", original), ("edited", fixed)):
            say(title)
            show_curve(run)

    _heading("4. The verdict")
    show_comparison(result)
    say(f"\nThe runs are in {Store()}. Try:")
    for suggestion in (f"why {run_id}", "runs --replays", f"diff {run_id} {example}", "costs --replays"):
        say(f"  runback {suggestion}")
    return result.meets() and result.edited.passed > 0


def _heading(text: str) -> None:
    say("\n", plain(text, "bold magenta"), "\n")
