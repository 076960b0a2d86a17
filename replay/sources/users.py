"""Who speaks for the user once a replay's calls differ from the recording's, so that its next turn may not fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ...runs.display.outline import outline
from ...runs.run import Run
from ...wire.changes import Change
from ...wire.jsontext import Json
from ..sending.model_client import ModelClient, transcript
from ..sending.request_plan import RequestPlan
from . import guesses

STOP = "###STOP###"

_PROMPT = """You play the user of an AI assistant. In an earlier conversation, this user wrote:

<earlier>
{earlier}
</earlier>

The conversation has now gone like this:

<transcript>
{transcript}
</transcript>

Write the user's next message and nothing else. Keep to the same goal, and state no fact that the user did not.
If the goal is met or cannot be met, reply with {stop}."""


class Said(NamedTuple):
    messages: list[Json]  # none ends the conversation
    guesses: Sequence[Change] = ()
    costs: Sequence[float | None] = ()  # of each model call that it took
    error: str | None = None


class User(Protocol):
    @property
    def asks_a_model(self) -> bool: ...

    @property
    def decides_the_end(self) -> bool:
        """Whether it goes on after the recording's last user turn."""
        ...

    def speak(self, leads_to: int, so_far: Callable[[], Run]) -> Said:
        """In place of the user turn that leads to the recorded step with this index."""
        ...


class RecordedUser:
    """`--user recorded`."""

    asks_a_model = decides_the_end = False

    def __init__(self, requests: RequestPlan) -> None:
        self._requests = requests

    def speak(self, leads_to: int, so_far: Callable[[], Run]) -> Said:
        said = as_recorded(self._requests, leads_to)
        guess = Change("guessed_user", "recorded user turns were fed back although the calls had changed")
        return said._replace(guesses=[guess, *said.guesses])


class SimulatedUser:
    """`--user simulate:API:NAME`."""

    asks_a_model = decides_the_end = True

    def __init__(self, requests: RequestPlan, model: ModelClient) -> None:
        self._requests, self._model = requests, model

    def speak(self, leads_to: int, so_far: Callable[[], Run]) -> Said:
        earlier = "\n\n".join(entry.text for entry in outline(self._requests.run) if entry.kind == "user")
        visible = (entry for entry in outline(so_far()) if entry.kind in ("user", "answer"))
        text, cost = self._model.ask(_PROMPT.format(earlier=earlier, transcript=transcript(visible), stop=STOP))
        said = Said([], [Change("guessed_user", f"the user was played by {self._model.name}")], [cost])
        if not text:
            return said._replace(error=f"the simulated user {self._model.name} said nothing")
        return said if STOP in text else said._replace(messages=self._requests.target.write_text(text))


def as_recorded(requests: RequestPlan, leads_to: int) -> Said:
    return Said(requests.user_turn(leads_to), guesses.guessed_users(requests.run))


def choose_user(
    name: str | None, requests: RequestPlan, model_client: Callable[[str, str], ModelClient]
) -> User | None:
    if name is None:
        return None
    if name == "recorded":
        return RecordedUser(requests)
    return SimulatedUser(requests, model_client("simulated user", name.removeprefix("simulate:")))
