"""A model that is asked one question at a time, as a judge or a simulated user is."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...runs.assemble import from_records
from ...runs.display.outline import Entry
from ...runs.prices import cost_usd
from ...runs.run import Run
from ...store.ingest.growth import CHARACTERS_PER_TOKEN
from ...tracer.capture.identity import Identity
from ...tracer.capture.scope import Scope, enclosing_id
from ...tracer.sdks import sdk_for
from ...tracer.sdks.clients import Sender
from ...tracer.settings import Settings
from ...wire.changes import Changes
from ...wire.dialects import parse_model
from ...wire.reply import Usage
from .connections import Connections
from .request_plan import RequestPlan

# The start of a prompt's own tag, or of a chat template's token, which some servers obey inside a message.
_MARKUP = re.compile(
    r"<(?=[\s/]*(?:transcript|notes|earlier)\b|[|｜]|/?s>|(?:start|end)_of_turn>)|\[(?=/?INST\]|step\s*\d+\])",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    r"context[ _](?:length|window|size|limit)|too (?:long|large|many (?:input )?tokens)|maximum number of tokens",
    re.IGNORECASE,
)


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


def estimate_cost(
    model: str, about: Run, connections: Connections, prompt_lengths: Sequence[int], reply_length: int
) -> float | None:
    """Of asking prompts of these lengths, in characters, about a stored run. None if the model has no price."""
    named, name = parse_model(model)
    dialect = named or about.steps[-1].dialect
    base_url = connections.places()[0] or sdk_for(dialect).usual_url()
    total = 0.0
    for length in prompt_lengths:
        usage = Usage(round(length / CHARACTERS_PER_TOKEN), round(reply_length / CHARACTERS_PER_TOKEN))
        cost = cost_usd(usage, name, dialect.provider, base_url=base_url)
        if cost is None:
            return None
        total += cost
    return total


def is_too_long(error: Exception) -> bool:
    """Whether the provider refused a request for its length. Only some say so with a code."""
    return getattr(error, "status_code", None) == 413 or bool(_TOO_LONG.search(str(error)))


def transcript(entries: Iterable[Entry]) -> str:
    return "\n".join(f"{entry.kind}: {as_data(entry.text)}" for entry in entries if entry.kind != "thinking")


def as_data(text: str) -> str:
    """Other people's text, for a prompt. It cannot close the tags around it, or begin a line as a new entry would."""
    return "\n| ".join(_MARKUP.sub(r"\g<0>\\", text).splitlines())
