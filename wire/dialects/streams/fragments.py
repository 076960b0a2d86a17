"""What every assembler needs: text that grows, and the parts of a reply that fragments belong to."""

from typing import Any

from ...jsontext import Json, as_object


class Growing:
    """Text fields that grow by deltas. Joined once at the end, since `+=` on a dict's value is quadratic."""

    def __init__(self) -> None:
        self._fields: dict[tuple[int, str | int], tuple[Any, list[str]]] = {}

    def add(self, holder: Any, key: str | int, delta: Any) -> None:
        """`holder` is an object, or a list that has this index."""
        if not isinstance(delta, str):
            return
        field = (id(holder), key)
        if field not in self._fields:
            start = holder[key] if isinstance(key, int) else holder.get(key)
            self._fields[field] = (holder, [start or ""])
        self._fields[field][1].append(delta)

    def finish(self) -> None:
        for (_, key), (holder, deltas) in self._fields.items():
            holder[key] = joined(deltas)


def joined(deltas: list[str]) -> str:
    """A server that cuts UTF-16 text can send the two halves of an emoji apart."""
    return "".join(deltas).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


class Parts:
    """The blocks or items of a reply, for APIs that announce each one. Announcing one never replaces another."""

    def __init__(self) -> None:
        self._started: list[tuple[Any, Json]] = []
        self._latest_at: dict[Any, Json] = {}

    def start(self, index: Any, part: Json) -> Json:
        self._started.append((index, part))
        self._latest_at[index] = part
        return part

    def has(self, index: Any) -> bool:
        return index in self._latest_at

    def at(self, index: Any) -> Json | None:
        """The part that was last started under this index, or else the last of all."""
        if index is not None and index in self._latest_at:
            return self._latest_at[index]
        return self._started[-1][1] if self._started else None

    def in_order(self) -> list[Json]:
        return in_order(self._started)


def in_order(numbered: list[tuple[Any, Json]]) -> list[Json]:
    """By index where each has its own, and otherwise as they came."""
    indexes = {index for index, _ in numbered if isinstance(index, int)}
    if len(indexes) == len(numbered):
        numbered = sorted(numbered, key=lambda entry: entry[0])
    return [part for _, part in numbered]


def given(fields: Any) -> Json:
    return {key: value for key, value in as_object(fields).items() if value is not None}
