"""A request that a span holds whole, as the arguments of an SDK's method."""

from dataclasses import dataclass, replace

from ....wire.dialects import Dialect
from ....wire.jsontext import Json, as_list, as_object, without
from .. import raw_requests
from ..drafts import Supplied
from ..foreign_fields import without_foreign_fields


@dataclass
class WholeRequest:
    given: Json  # as the span has it
    dialect: Dialect
    body: Json  # as the API has it
    left_out: set[str]  # the fields that the API does not have

    @classmethod
    def of(
        cls, given: Json, model: str | None, provider: str, supplied: Supplied, earlier: "WholeRequest | None" = None
    ) -> "WholeRequest":
        """The messages that `given` repeats from the `earlier` call are not converted again."""
        if earlier and (rest := earlier._beyond(given)):
            added = cls.of(rest, model, provider, supplied)
            key = earlier.dialect.history_key
            if added.dialect is earlier.dialect and added.left_out == earlier.left_out:
                return replace(added, given=given, body=added.body | {key: earlier.body[key] + added.body[key]})
        body = raw_requests.wire_form(given)
        if model and "contents" in body:
            body = {"model": model} | body
        dialect = raw_requests.recognise(body, supplied, provider)
        return cls(given, dialect, *without_foreign_fields(body, dialect, given))

    def _beyond(self, later: Json) -> Json | None:
        """A later request with only the messages that it adds, if it is the same otherwise."""
        key = self.dialect.history_key
        known, messages = as_list(self.given.get(key)), as_list(later.get(key))
        if not known or messages[: len(known)] != known or without(later, key) != without(self.given, key):
            return None
        if key in as_object(later.get("extra_body")):  # those are sent in their place
            return None
        return later | {key: messages[len(known) :]}
