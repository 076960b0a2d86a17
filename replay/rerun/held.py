"""History that a program leaves to the provider. A rerun writes it out, so that it never adds to the original's."""

from ...runs.steps import Step
from ...wire.dialects import Dialect
from ...wire.jsontext import Json
from ...wire.reply import Reply


class HeldHistory:
    def __init__(self, recorded: list[Step]) -> None:
        self._turns: dict[str, tuple[Json, Reply]] = {}  # by the id of a reply, or of its conversation
        for step in recorded:
            earlier = None if step.follows else step.continues  # a step of another run
            if earlier and earlier.reply:
                self.add(earlier.dialect, earlier.whole_request(strict=False), earlier.reply)

    def add(self, dialect: Dialect, whole_request: Json, reply: Reply) -> None:
        for key in filter(None, (reply.id, dialect.conversation(whole_request))):
            self._turns[key] = (whole_request, reply)

    def written_out(self, dialect: Dialect, request: Json) -> Json:
        """A request that goes on from an unknown reply comes back as it is."""
        found = self._turns.get(dialect.continues(request) or dialect.conversation(request) or "")
        if found is None:
            return request
        earlier, reply = found
        history = [*dialect.history(earlier), *reply.echo, *dialect.history(request)]
        return dialect.with_history(dialect.inherit(request, earlier), history)
