"""What all prompt caches have in common. An entry holds a request's prefix, in the order that the model reads it."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ...jsontext import Json, as_text
from ..fitting import plain_name

if TYPE_CHECKING:
    from ..base import Dialect

Place = tuple[str | int, ...]  # the keys and indexes that lead to a block


class CacheRules(NamedTuple):
    """Of one model."""

    least_tokens: int  # a shorter prefix is not cached
    seconds: float = 300  # that an entry lasts after its last use
    write_price: float = 1.25  # as shares of the input's price
    read_price: float = 0.1
    is_best_effort: bool = False  # any prefix may be cached, at no charge, and no hit is promised


class Block(NamedTuple):
    """One part of a request."""

    content: Any  # without its marks
    place: Place | None = None  # none where no mark can go
    marks: tuple[str, ...] = ()  # the lifetime of each that the request has here already: 5m or 1h
    is_setting: bool = False  # it has no tokens, but no later block is cached across a change to it


class PromptCache:
    """This one caches nothing."""

    # Patterns for a whole name without its date. A model that is not listed is not known to have a cache.
    models: ClassVar[dict[str, CacheRules]] = {}
    most_marks: ClassVar[int] = 0
    look_back: ClassVar[int] = 20  # the blocks in which a mark finds an entry, its own included
    change: ClassVar[str] = ""  # what `marked` does, in words

    def rules(self, body: Json) -> CacheRules | None:
        name = plain_name(as_text(body.get("model")))
        return next((rules for pattern, rules in self.models.items() if re.fullmatch(pattern, name)), None)

    def blocks(self, dialect: "Dialect", body: Json) -> Iterator[Block]:
        yield Block(dialect.output_schema(body))
        yield Block(dialect.tool_entries(body))
        yield Block(dialect.system(body))
        yield from map(Block, dialect.history(body))

    def marked(self, body: Json, places: Sequence[Place], key: str) -> Json:
        """The request with a mark at each place. `key` is equal for the requests that should share an entry."""
        return body


def with_item(holder: Any, place: Place, item: Any) -> Any:
    """A copy that has `item` at the place, and shares all else."""
    if not place:
        return item
    copied = holder.copy()
    copied[place[0]] = with_item(holder[place[0]], place[1:], item)
    return copied


def item_at(holder: Any, place: Place) -> Any:
    for step in place:
        holder = holder[step]
    return holder
