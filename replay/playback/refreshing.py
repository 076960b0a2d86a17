"""Recording a playback case again. The program is recorded as it always is, but into a store of its own."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from ...runs.records import Label
from ...runs.run import Run
from ...store import Store
from ...store.exporters import bundle
from ...store.exporters.files import write_export
from ...tracer import settings
from ...tracer.capture import scope
from ...tracer.journal import writer
from ...tracer.sdks import every_client
from ...wire.errors import RunbackError


@contextmanager
def scratch_store() -> Iterator[Store]:
    """Served replies cost nothing, so they do not belong in the user's store."""
    with tempfile.TemporaryDirectory(prefix="runback-refresh-") as folder:
        scratch = Store(folder)
        try:
            yield scratch
        finally:
            writer.journal_for(scratch.folder).close()


@contextmanager
def recording_into(scratch: Store, earlier: Sequence[Run]) -> Iterator[None]:
    """Records every client. Calls outside a run of the program's own keep the name and tags of a single earlier run."""
    with ExitStack() as stack:
        stack.enter_context(settings.overridden(store=scratch.folder, keep="all", ship_to="", auto_fold=False))
        stack.callback(every_client.record())
        if len(earlier) == 1:
            (run,) = earlier
            stack.enter_context(scope.named(run.name, run.conversation_id, run.tags, writes=sorted(run.writes)))
        yield


def write_bundle(path: Path, scratch: Store, earlier: Sequence[Run]) -> None:
    runs = sorted((run for run in scratch.load_all() if run.steps), key=lambda run: run.started_at or 0)
    if not runs:
        raise RunbackError(f"The program made no model call, so {path} was not written.")
    labels = []
    for old in earlier:
        if checking := [label for label in old.labels if label.expectations]:
            new = _successor(old, earlier, runs)
            if new is None:
                raise RunbackError(
                    f"{path} was not written: no new run asks what run {old.run_id} did, so its checks would be lost. "
                    "Take that run out of the file, or delete the file to record it anew."
                )
            labels += [_carried_over(label, old, new) for label in checking]
    scratch.add_labels(labels)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_export(path, bundle.export(scratch, [run.run_id for run in runs]))


def _successor(old: Run, earlier: Sequence[Run], runs: Sequence[Run]) -> Run | None:
    """The new run that has the same question, else the one in the same place."""
    asking = [run for run in runs if _question(run) == _question(old)]
    if len(asking) == 1:
        return asking[0]
    if len(runs) == len(earlier):
        return runs[sorted(earlier, key=lambda run: run.started_at or 0).index(old)]
    return None


def _question(run: Run) -> str | None:
    return next((message.text for message in run.transcript if message.role == "user"), None)


def _carried_over(label: Label, old: Run, new: Run) -> Label:
    """Its checks still hold for `runback test`. Its verdict was on the old run, and its step may be another now."""
    before = label.step - 1 if label.step else 0
    replies = [[step.reply for step in run.steps[:before]] for run in (old, new)]
    is_same_step = len(new.steps) > before and replies[0] == replies[1]
    return replace(label, run=new.run_id, passed=None, step=label.step if is_same_step else None)
