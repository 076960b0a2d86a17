"""Claude's cache, which holds a prefix only up to a mark, on the Messages API and on Bedrock's Converse.

Sources: platform.claude.com/docs/en/build-with-claude/prompt-caching, and Bedrock's user guide on prompt caching.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ...jsontext import Json, as_list, as_object, as_text, without
from ...paths import value_at
from ..bedrock_blocks import CACHE_POINT
from .base import Block, CacheRules, Place, PromptCache, item_at, with_item

if TYPE_CHECKING:
    from ..base import Dialect

_CONTROL = "cache_control"
_MARKS_WERE_ADDED = "prompt cache marks were added, so that text which is sent again costs less"
# The least length of the 5.6 models and of Fable and Mythos 5.2 is taken to be that of the models before them.
_ON_BOTH = {
    r"claude-(opus-5(-[56])?|sonnet-5-[56]|haiku-5-5|(fable|mythos)-5(-[12])?)": CacheRules(512),
    r"claude-(opus-4(-[018])?|sonnet-(4(-[056])?|5)|3-7-sonnet)": CacheRules(1024),
    r"claude-3-5-haiku": CacheRules(2048),
    r"claude-(opus-4-[56]|haiku-4-5)": CacheRules(4096),
}


class MessagesCache(PromptCache):
    models: ClassVar = _ON_BOTH | {r"claude-(opus-4-7|mythos-preview)": CacheRules(2048)}
    most_marks = 4
    change = _MARKS_WERE_ADDED

    def blocks(self, dialect: "Dialect", body: Json) -> Iterator[Block]:
        blocks = list(self._blocks(dialect, body))
        last = next((index for index in reversed(range(len(blocks))) if blocks[index].place), None)
        if body.get(_CONTROL) and last is not None:  # the provider then marks the last block that it can
            blocks[last] = blocks[last]._replace(marks=(*blocks[last].marks, _lifetime(body[_CONTROL])))
        return iter(blocks)

    def _blocks(self, dialect: "Dialect", body: Json) -> Iterator[Block]:
        # Some models read the settings for thinking before the tools.
        yield Block([body.get(field) for field in ("thinking", "output_config", "output_format")], is_setting=True)
        tools = list(map(as_object, dialect.tool_entries(body)))
        for index, tool in enumerate(tools):
            takes_mark = index == len(tools) - 1 and tool and not tool.get("defer_loading")
            yield Block(without(tool, _CONTROL), ("tools", index) if takes_mark else None, _marks_in(tool))
        yield Block(body.get("speed"), is_setting=True)
        yield from _content("system", body.get("system"), ("system",), takes_marks=True)
        yield Block(body.get("tool_choice"), is_setting=True)
        for index, message in enumerate(map(as_object, dialect.history(body))):
            role, place = message.get("role"), ("messages", index, "content")
            yield from _content(role, message.get("content"), place, takes_marks=role != "system")

    def marked(self, body: Json, places: Sequence[Place], key: str) -> Json:
        for place in places:
            blocks = _as_blocks(item_at(body, place[:-1]))
            marked = item_at(blocks, place[-1:]) | {_CONTROL: {"type": "ephemeral"}}
            body = with_item(body, place[:-1], with_item(blocks, place[-1:], marked))
        return body


def _as_blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_list(content)


def _content(role: object, content: Any, place: Place, *, takes_marks: bool) -> Iterator[Block]:
    for index, block in enumerate(map(as_object, _as_blocks(content))):
        has_text = block.get("type") == "text" and bool(as_text(block.get("text")).strip())
        fits = has_text or block.get("type") in ("image", "document", "search_result", "tool_use", "tool_result")
        own_place = (*place, index) if takes_marks and fits else None
        yield Block([role, without(block, _CONTROL)], own_place, _marks_in(block))


def _marks_in(block: Json) -> tuple[str, ...]:
    """The blocks inside a result or a document can have marks too."""
    inner = [*as_list(block.get("content")), *as_list(value_at(block, "source.content"))]
    marks = tuple(mark for one in inner for mark in _marks_in(as_object(one)))
    return (*marks, _lifetime(block[_CONTROL])) if block.get(_CONTROL) else marks


def _lifetime(mark: Any) -> str:
    return as_text(as_object(mark).get("ttl")) or "5m"


class ConverseCache(PromptCache):
    """A mark is a block of its own here, after the one that ends the prefix."""

    models: ClassVar = _ON_BOTH | {r"claude-opus-4-7": CacheRules(4096)}
    most_marks = 4
    change = _MARKS_WERE_ADDED

    def blocks(self, dialect: "Dialect", body: Json) -> Iterator[Block]:
        yield Block([body.get("additionalModelRequestFields"), body.get("outputConfig")], is_setting=True)
        tools = _before_points("tools", dialect.tool_entries(body), ("toolConfig", "tools"))
        yield from (tool._replace(place=None) for tool in tools[:-1])
        yield from tools[-1:]
        yield from _before_points("system", body.get("system"), ("system",))
        yield Block(value_at(body, "toolConfig.toolChoice"), is_setting=True)
        for index, message in enumerate(map(as_object, dialect.history(body))):
            yield from _before_points(message.get("role"), message.get("content"), ("messages", index, "content"))

    def marked(self, body: Json, places: Sequence[Place], key: str) -> Json:
        for *holder, index in sorted(places, reverse=True):  # last first, so that the earlier places stay right
            blocks = list(item_at(body, tuple(holder)))
            blocks.insert(int(index) + 1, {CACHE_POINT: {"type": "default"}})
            body = with_item(body, tuple(holder), blocks)
        return body


def _before_points(role: object, content: Any, place: Place) -> list[Block]:
    """The blocks of one list, each with the cache points that follow it."""
    blocks: list[Block] = []
    for index, block in enumerate(map(as_object, as_list(content))):
        if CACHE_POINT in block:
            before = blocks.pop() if blocks else Block(None, is_setting=True)
            blocks.append(before._replace(marks=(*before.marks, _lifetime(block[CACHE_POINT]))))
        else:
            has_text = bool(as_text(block.get("text")).strip())
            takes_mark = has_text or bool(block.keys() & {"image", "toolSpec", "toolUse", "toolResult"})
            blocks.append(Block([role, block], (*place, index) if takes_mark else None))
    return blocks
