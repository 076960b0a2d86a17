"""`runback demo`: a failure, its stored run, and the edit that fixes it."""

from typing import Any

from ... import replay, tracer
from ...replay.playback.playing import Playback
from ...replay.sending.retrying import explain
from ...replay.spec import Spec
from ...runs.display.difference import diff
from ...store import Store
from ...store.importers.bundle import read_runs
from ...tracer.sdks import clients
from ...wire.dialects import parse_model
from ...wire.errors import RunbackError
from ..demo import FIX, RECORDED_MODEL, RECORDED_PARAMETERS, RECORDINGS, TRIALS, client_for, logistics
from .terminal import plain, say
from .transcripts import show_curve, show_difference, show_run
from .trials import show_comparison, watching


def run_demo(model: str | None, base_url: str | None, key_env: str | None = None) -> bool:
    playing = None
    if model is None:
        say(f"No model is called: the replies are real recordings of {RECORDED_MODEL}, played back through")
        say("Anthropic's SDK. To run live, pass --model API:NAME.")
        playing = Playback(read_runs(RECORDINGS))
        api, name, client = "anthropic", RECORDED_MODEL, client_for(playing)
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
    parameters = RECORDED_PARAMETERS if model == RECORDED_MODEL and api in ("anthropic", "openai") else {}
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
        f'2. Its tool only says "Gets status." Try a better description, {TRIALS} times against {TRIALS} unchanged reruns'
    )
    spec = Spec.of({name: value for name, value in FIX.items() if name != "trials"})
    say(plain("$ " + spec.command("compare", run_id, extra={"--trials": TRIALS}), "dim"), "\n")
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
