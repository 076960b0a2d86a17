"""What a request from a file shows of the API that it was written for."""

from typing import NamedTuple

from ..jsontext import Json, as_list, as_text


class Spelling(NamedTuple):
    """A file can hold any API's messages under `messages`, as a bare array is read."""

    request: Json
    messages: list[Json]
    blocks: list[Json]  # of the messages' content
    keys: set[str]  # of the messages and the tools
    types: set[str]  # of the messages and the blocks

    @classmethod
    def of(cls, request: Json) -> "Spelling":
        messages = _objects(request.get("messages"))
        blocks = [block for message in messages for block in _objects(message.get("content"))]
        keys = {key for holder in messages + _objects(request.get("tools")) for key in holder}
        types = {as_text(holder.get("type")) for holder in messages + blocks}
        return cls(request, messages, blocks, keys, types)


def _objects(listed: object) -> list[Json]:
    return [item for item in as_list(listed) if isinstance(item, dict)]
