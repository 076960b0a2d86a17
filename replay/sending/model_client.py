"""A model that is asked one question at a time, as a judge or a simulated user is."""

from collections.abc import Iterable
from typing import NamedTuple

from ...runs.assemble import from_records
from ...runs.display.outline import Entry
from ...runs.run import Run
from ...tracer.capture.identity import Identity
from ...tracer.capture.scope import Scope, enclosing_id
from ...tracer.sdks.clients import Sender
from ...tracer.settings import Settings
from ...wire.changes import Changes
from ...wire.dialects import parse_model
from .connections import Connections
from .request_plan import RequestPlan


class Answer(NamedTuple):
    text: str
    cost_usd: float | None


class ModelClient:
    """Its calls are stored as replays of the run that they are about, so that their cost is seen."""

    def __init__(
        self, role: str, model: str, about: Run | RequestPlan, connections: Connections, settings: Settings
    ) -> None:
        """`model` is API:NAME, or a name on the API of the run or the replay. No key is needed until it connects."""
        dialect, self._model = parse_model(model)
        self._named = dialect
        self._role, self.name, self._connections, self._settings = role, model, connections, settings
        if isinstance(about, Run):
            self._run_id, self._requests, self._dialect = about.run_id, None, dialect or about.steps[-1].dialect
        else:
            self._run_id, self._requests, self._dialect = about.run.run_id, about, dialect or about.target

    def connect(self) -> Sender:
        if self._requests is None:
            return self._connections.for_api(self._dialect)
        return self._connections.beside_target(self._requests, self._named, self._model)

    def ask(self, prompt: str) -> Answer:
        """Raises `CallFailed`."""
        sender = self.connect()
        return self._connections.paced(lambda: self._ask(sender, prompt))

    def _ask(self, sender: Sender, prompt: str) -> Answer:
        dialect = self._dialect
        body = dialect.with_history({"model": self._model, **dialect.required_defaults}, dialect.write_text(prompt))
        identity = Identity(parent=enclosing_id(), name=self._role, origin="replay", replay_of=self._run_id)
        with Scope(self._settings, identity) as scope:
            reply = sender.send(dialect.fit(body, Changes()), {})
        steps = from_records(scope.recorder.copy).steps if scope.recorder and scope.recorder.copy else []
        return Answer(reply.message.text.strip() if reply else "", steps[-1].cost_usd if steps else None)


def transcript(entries: Iterable[Entry]) -> str:
    """For a prompt, between tags that its text cannot close."""
    lines = (f"{entry.kind}: {entry.text}" for entry in entries if entry.kind != "thinking")
    return "\n".join(lines).replace("</transcript>", "<\\/transcript>")
