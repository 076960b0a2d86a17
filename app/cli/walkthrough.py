"""`runback demo`: from runs that all look fine to a proven edit."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from ... import analysis, replay
from ...replay.sending.retrying import explain
from ...runs.display.outline import outline
from ...runs.display.wording import percent, plural, shortened
from ...runs.run import Run
from ...store import Selection, Store
from ...tracer import settings
from ...tracer.sdks import clients
from ...wire.dialects import parse_model
from ...wire.errors import RunbackError
from ..demo import RECORDED_MODEL, logistics, record_traffic
from ..demo.recordings import Recordings
from .fixes import show_fix
from .terminal import labelled, note, plain, say, table
from .transcripts import show_curve

_CHECK = f"{logistics.__name__}:{logistics.right_warehouse.__name__}"
_DIFFERENCES_SHOWN = 2


def run_recorded(recordings: Recordings | None = None) -> bool:
    say(f"No model is called: the replies are real recordings of {RECORDED_MODEL}. To run live, pass --model API:NAME.")
    recordings = recordings or Recordings()
    try:
        return _tell(recordings.client(), "anthropic", RECORDED_MODEL)
    finally:
        recordings.require_no_miss()


def run_live(model: str, base_url: str | None, key_env: str | None) -> bool:
    dialect, name = parse_model(model)
    if dialect is None:
        raise RunbackError(f"Write the model as API:NAME, such as anthropic:{model}.")
    return _tell(clients.connect(dialect.api, base_url, key_env=key_env), dialect.api, name)


def _tell(client: Any, api: str, model: str) -> bool:
    store, traffic = Store(), Selection(name=logistics.NAME, since=datetime.now(UTC))
    _heading(f"1. An agent answers {len(logistics.QUESTIONS)} questions")
    _record(client, api, model)
    statuses = Counter(row["status"] for row in store.list_runs(traffic))
    say(", ".join(f"{plural(count, 'run')} ended {status}" for status, count in statuses.items()) + ".")

    _heading("2. Check them", f"scan --name {logistics.NAME} --check {_CHECK}")
    scanned = replay.scan(traffic, check=_CHECK)
    say(scanned.headline())
    if not scanned.failed_ids:
        say("This model got every question right, so there is nothing to fix.")
        return True
    wrong = store.load(min(scanned.failed_ids))
    say(f"Run {wrong.run_id} is one of them:")
    _show_briefly(wrong)

    _heading("3. What do the failures share?", f"why --failed --name {logistics.NAME}")
    differences = analysis.contrast(traffic).differences[:_DIFFERENCES_SHOWN]
    rows = ([percent(one.failed_share), percent(one.other_share), one.feature] for one in differences)
    table([">failed", ">others", "what sets the failed runs apart"], rows)

    _heading("4. Find an edit, and prove it", f"fix --failed --name {logistics.NAME}")
    result = replay.fix(traffic, failed=True, client=client, concurrency=1, on_stage=note)
    show_fix(result)
    if result.verdict != "fixed":
        return False

    _heading("5. The same question with the edit, and the tokens of each step")
    edited = replay.replay(wrong, client=client, edit=result.edit, check=_CHECK, borrow="warehouse_status").run
    _show_briefly(edited)
    for title, run in (("before", wrong), ("after", edited)):
        say(title)
        show_curve(run)
    say(f"\nThe runs are in {store}. Read them with `runback serve`, or: runback diff {wrong.run_id} {edited.run_id}")
    return True


def _record(client: Any, api: str, model: str) -> None:
    try:
        with settings.overridden(keep="all"):
            record_traffic(client, model, api)
    except Exception as error:
        raise RunbackError(f"The model could not be called: {explain(error)}") from error


def _show_briefly(run: Run) -> None:
    for entry in outline(run):
        if entry.kind in ("user", "call", "result", "answer"):
            labelled(entry.kind, plain(shortened(entry.text)))


def _heading(text: str, command: str | None = None) -> None:
    say("\n", plain(text, "bold magenta"))
    if command:
        say(plain(f"$ runback {command}", "dim"))
