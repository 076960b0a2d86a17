"""Making an edited request one that its target accepts: translation, repairs, headers and the API's rules."""

from collections.abc import Mapping
from typing import Any

from ...runs.steps import Step
from ...tracer.sdks import SDKS
from ...wire.changes import Changes
from ...wire.dialects import Dialect
from ...wire.dialects.base import Altered
from ...wire.errors import RunbackError
from ...wire.jsontext import Json
from ...wire.translate import Translator


class Adapter:
    """For the requests of one replay. It gathers the headers that they need."""

    def __init__(
        self, first: Step, target: Dialect, model: str | None, changes: Changes, *, unbind: bool, names_api: bool
    ) -> None:
        self._source, self._target, self._changes = first.dialect, target, changes
        self.changes_model = target is not first.dialect or model != first.requested_model
        self._changes_service = names_api and target is first.dialect and _leaves_its_service(first)
        self.translator = Translator(first.dialect, target, changes)
        recorded = first.sent.headers if first.sent and target is first.dialect else {}
        self.headers = {name: value for name, value in recorded.items() if name in target.kept_headers}
        self.unbinds = unbind  # whether recorded thinking has to go

    def on_same_api(self, body: Json, recorded: Json, *, accepted: bool, masked: bool) -> Json:
        """`accepted` says that the provider is known to have taken the recorded request."""
        dialect, changes = self._source, self._changes
        other_model = body.get("model") != recorded.get("model")
        if not accepted or (other_model and dialect.knows_model(body)):
            body = self._repaired(body)
        # A run that was imported, or stored without its headers, shows by its fields which it must have sent.
        for name, value in dialect.implied_headers(recorded).items():
            self.headers.setdefault(name, value)
        body = dialect.move_to_headers(body, self.headers, changes)
        self.unbinds |= masked or _prefix(dialect, body) != _prefix(dialect, recorded)
        if self.unbinds:
            body = dialect.repair(body, changes)
        altered = Altered(self.unbinds, self.changes_model or other_model, self._changes_service)
        return dialect.unbind_thinking(body, self.headers, changes, altered)

    def fitted(self, body: Json, recorded: Json, given: Mapping[str, Any], *, always: bool) -> Json:
        """Without what the model is known to refuse. `given` are the fields that the user set."""
        target = self._target
        body = target.with_parameters(body, given)
        given = {path: value for name, value in given.items() for path in target.nested_paths(name) or [name]}
        # Where the table objects to the recording itself, that either worked or is the failure to reproduce.
        if always or self._fits_as_recorded(recorded):
            body = target.fit(body, self._changes, self.headers, given)
        self._add_needed_headers(body, recorded)
        return body

    def _repaired(self, body: Json) -> Json:
        dialect = self._source
        if (problem := next(dialect.own_problems(body), None)) is None:
            return body
        at, fault = problem
        self._changes.add("repaired_history", f"the history was written anew, because in message {at + 1} {fault}")
        messages = [dialect.read_message(raw) for raw in dialect.history(body)]
        return dialect.with_history(body, self.translator.history(messages))

    def _fits_as_recorded(self, recorded: Json) -> bool:
        try:
            return self._source.fit(recorded, Changes(), self.headers) == recorded
        except RunbackError:
            return False

    def _add_needed_headers(self, body: Json, recorded: Json) -> None:
        """For fields that the recording did not have, such as a `temperature` from --set."""
        unchanged = self._source.implied_headers(recorded)
        for name, value in self._target.implied_headers(body).items():
            if name not in unchanged and self.headers.get(name) != value:
                self._changes.add("added_header", f"the header `{name}: {value}` is sent, as the request's fields need")
                self.headers[name] = value


def _leaves_its_service(first: Step) -> bool:
    """Whether the environment names another of the provider's services than the one that the step was sent to."""
    sdk = SDKS.get(first.dialect.provider)
    if sdk is None or first.sent is None or not first.sent.url:
        return False
    return sdk.service_name(first.sent.url) != sdk.service_name(sdk.usual_url())


def _prefix(dialect: Dialect, body: Json) -> tuple[Any, ...]:
    return dialect.system(body), dialect.tool_entries(body), dialect.history(body)
