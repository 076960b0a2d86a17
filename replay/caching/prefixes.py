"""The prefixes of a request that its provider could cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import pairwise
from typing import Any, NamedTuple

from ...runs.sellers import seller_at
from ...runs.steps import Step
from ...store.ingest import growth
from ...wire.dialects import Dialect
from ...wire.dialects.caches.base import Block, CacheRules, Place
from ...wire.jsontext import Json, dumps
from ..sending.request_plan import RequestPlan

# Any host that is no known seller's counts as a gateway to the model's maker, as it does for prices.
_SELLERS_WITH_THE_MAKERS_CACHE = ("anthropic", "aws", "azure", "google", "openai", "openrouter")
_ENCODED_CHARACTERS = 5000  # what an image or a file counts as, however long its encoding is


class Prefix(NamedTuple):
    digest: bytes
    tokens: float  # an estimate
    blocks: int
    place: Place | None  # for a mark of Runback's; none where the prefix is cached without one


class Prefixes:
    """Of one request, shortest first. Only those that are long enough, and that have a mark or can get one."""

    def __init__(self, dialect: Dialect, body: Json, rules: CacheRules, server: str, token_share: float) -> None:
        self.rules, self.look_back = rules, dialect.cache.look_back
        blocks = list(dialect.cache.blocks(dialect, body))
        self.room = dialect.cache.most_marks - sum(len(block.marks) for block in blocks)  # for more marks
        # A mark for five minutes may not come before one for an hour.
        last_for_an_hour = max((index for index, block in enumerate(blocks) if "1h" in block.marks), default=-1)
        self.listed: list[Prefix] = []
        self.tokens = self.tokens_for_an_hour = 0.0
        digest = blake2b(dumps([server, dialect.api, body.get("model")]), digest_size=16)
        for index, block in enumerate(blocks):
            text = dumps(block.content)
            digest.update(text)
            self.tokens += _characters(block, text) * token_share
            if index == last_for_an_hour:
                self.tokens_for_an_hour = self.tokens
            if self.tokens < rules.least_tokens:
                continue
            if block.marks or rules.is_best_effort:
                self.listed.append(Prefix(digest.digest(), self.tokens, index, None))
            elif block.place and self.room > 0 and index > last_for_an_hour:
                self.listed.append(Prefix(digest.digest(), self.tokens, index, block.place))
        self.digest = digest.digest()  # of the whole request
        self.by_digest = {prefix.digest: prefix for prefix in self.listed}


@dataclass(eq=False)
class Fork:
    """Where the trials of one run and one edit go live. They all send the same first request."""

    requests: RequestPlan
    covered: Sequence[Step]  # the recorded steps that a trial stands in for
    server: str
    is_one_step: bool
    may_end_early: bool = False  # as soon as a call settles its checks

    @cached_property
    def first_request(self) -> Json:
        return self.requests.request(self.requests.start)

    @cached_property
    def prefixes(self) -> Prefixes | None:
        """Of the first request."""
        return self.prefixes_of(self.first_request)

    def prefixes_of(self, body: Json) -> Prefixes | None:
        """None where the model or the server is not known to cache."""
        dialect = self.requests.target
        rules = dialect.cache.rules(body)
        if rules is None or seller_at(self.server, dialect.provider) not in _SELLERS_WITH_THE_MAKERS_CACHE:
            return None
        return Prefixes(dialect, body, rules, self.server, self._token_share)

    def recording_resends(self, number: int) -> bool:
        """Whether the request of this live step, counted from 0, was the start of the original's next request."""
        if self.is_one_step or number + 1 >= len(self.covered):
            return False
        return self.covered[number + 1] in self._only_appending

    def is_likely_resent(self, number: int) -> bool:
        """Before any trial has shown it. The original is no guide to a trial that a check can end."""
        return not self.may_end_early and self.recording_resends(number)

    @cached_property
    def _only_appending(self) -> set[Step]:
        """The covered steps that keep all that the step before them would have cached."""
        grown, found = growth.measure(self.requests.run), set[Step]()
        choices = [step.dialect.tool_choice(step.opening_request) for step in self.covered]
        for step, (before, choice) in zip(self.covered[1:], pairwise(choices), strict=True):
            if choice == before and step in grown and grown[step].prefix_change is None:
                found.add(step)
        return found

    @cached_property
    def _token_share(self) -> float:
        """Tokens for each character: by the provider's count of the recorded request, if that is of all its text."""
        requests = self.requests
        blocks = requests.source.cache.blocks(requests.source, requests.recorded_request(requests.start))
        characters = sum(_characters(block, dumps(block.content)) for block in blocks)
        share = (requests.first.usage.context or 0) / max(characters, 1)
        return share if 1 / 8 <= share <= 1 else 1 / growth.CHARACTERS_PER_TOKEN


def _characters(block: Block, text: bytes) -> int:
    if block.is_setting:
        return 0
    return len(text) if len(text) <= _ENCODED_CHARACTERS else len(text) - _excess(block.content)


def _excess(value: Any) -> int:
    """The characters of encoded data beyond what they count as. Text of such a length has spaces."""
    if isinstance(value, str):
        return max(len(value) - _ENCODED_CHARACTERS, 0) if value.isascii() and " " not in value else 0
    if isinstance(value, dict):
        return sum(map(_excess, value.values()))
    return sum(map(_excess, value)) if isinstance(value, list) else 0
