"""The caches of OpenAI and Gemini, which need no mark.

Sources: developers.openai.com/api/docs/guides/prompt-caching and ai.google.dev/gemini-api/docs/caching.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from ...jsontext import Json
from ...paths import value_at
from .base import Block, CacheRules, Place, PromptCache

if TYPE_CHECKING:
    from ..base import Dialect

_KEY = "prompt_cache_key"


def _best_effort(least_tokens: int) -> CacheRules:
    return CacheRules(least_tokens, write_price=1, is_best_effort=True)


class OpenAICache(PromptCache):
    """From GPT-5.6, the provider marks each request's end, bills the write, and matches best among equal keys."""

    models: ClassVar = {
        r"gpt-(5\.6|6(\.\d)?)(-sol|-terra|-luna|-astra)?": CacheRules(1024, seconds=1800),
        r"(gpt-(4o|4\.1|5(\.[1-5])?)|o[134])(-mini|-nano|-chat|-codex|-max)*": _best_effort(1024),
    }
    change = f"`{_KEY}` was set, so that trials which send the same text share a cache"

    def rules(self, body: Json) -> CacheRules | None:
        is_up_to_the_request = value_at(body, "prompt_cache_options.mode") == "explicit"
        return None if is_up_to_the_request else super().rules(body)

    def blocks(self, dialect: "Dialect", body: Json) -> Iterator[Block]:
        *earlier, last = super().blocks(dialect, body)
        yield from earlier
        yield last._replace(marks=("5m",))

    def marked(self, body: Json, places: Sequence[Place], key: str) -> Json:
        """Earlier models go by a request's opening text, and a key would only keep different runs from sharing that."""
        rules = self.rules(body)
        return body if body.get(_KEY) or rules is None or rules.is_best_effort else body | {_KEY: key}


class GeminiCache(PromptCache):
    models: ClassVar = {
        r"(models/)?gemini-2\.5-.+": _best_effort(2048),
        r"(models/)?gemini-[34].+": _best_effort(4096),
    }
