"""The demo's agent and its recordings, for `runback demo` and the notebooks."""

import atexit
import shutil
import tempfile
from typing import Any

from ... import tracer
from ...store import Store
from ...tracer import settings
from . import logistics, recordings
from .recordings import MODEL as RECORDED_MODEL

__all__ = ["RECORDED_MODEL", "logistics", "notebook_store", "record_traffic", "recorded_model"]


def record_traffic(client: Any, model: str, api: str) -> list[str]:
    """Puts each of the demo's questions to the agent, and gives the runs' ids."""
    parameters = recordings.PARAMETERS if model == RECORDED_MODEL and api in ("anthropic", "openai") else {}
    agent, run_ids = logistics.agent(client, model, api, **parameters), []
    for number, question in enumerate(logistics.QUESTIONS, 1):
        try:
            result = agent.run(question, conversation=f"demo-{number}")
        except tracer.RunFailed as failed:
            result = failed.result
        run_ids.append(result.run_id)
    return run_ids


def recorded_model() -> Any:
    """A client that answers the demo's requests from its recordings."""
    return recordings.Recordings().client()


def notebook_store() -> tuple[Store, bool]:
    """The user's store; or, if that has no runs, a temporary one with the demo's. Also whether it is the demo's."""
    if (store := Store()).select(limit=1):
        return store, False
    store = Store(tempfile.mkdtemp(prefix="runback-demo-"))
    atexit.register(shutil.rmtree, store.folder, ignore_errors=True)
    with settings.overridden(store=store.folder, keep="all", auto_fold=False):
        record_traffic(recorded_model(), RECORDED_MODEL, "anthropic")
    return store, True
