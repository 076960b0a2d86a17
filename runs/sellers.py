"""Whose price list applies to a call. The same open weights cost one sum here, another there, and nothing on a laptop."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

    Listing = tuple[Provider, ModelInfo]

# Other servers copy these vendors' APIs, so speaking one says nothing of who is paid.
_COPIED_APIS = ("openai", "anthropic")
# Its customers' own servers, billed by the second, share a domain with the models that it sells by the token.
_HOSTS_PRIVATE_SERVERS = ("modal",)
# Names that only the maker's API serves, so that any other host must be a gateway in front of it.
_CLOSED_MODELS = {
    "anthropic": re.compile(r"claude-"),
    "openai": re.compile(r"gpt-(?!oss)|o\d|chatgpt-|codex-|computer-use|ft:gpt-"),
    "google": re.compile(r"gemini-"),
    "x-ai": re.compile(r"grok-"),
    "deepseek": re.compile(r"deepseek-(chat|reasoner)$"),
    "mistral": re.compile(r"[a-z0-9-]+-latest$"),
    "moonshotai": re.compile(r"moonshot-"),
}
# How gateways and Gemini's endpoint spell a maker's model.
_MAKER_PREFIX = re.compile(r"^(anthropic|openai|google|gemini|models|x-ai|xai)/")
_SEPARATOR = re.compile(r"[-_.:@/]")
_VERSION = re.compile(r"v?\d+|latest|preview|exp|beta")


def seller_at(base_url: str | None, default: str) -> str:
    """The company behind a known host, or else the API's own provider."""
    return _host_seller(base_url) or default


@lru_cache(maxsize=1024)
def listing(model: str, provider: str, base_url: str | None = None) -> "Listing | None":
    """The seller and its entry for a model that is called at `base_url` through `provider`'s API."""
    seller = _host_seller(base_url)
    if seller is None and provider not in _COPIED_APIS:
        seller = provider
    if seller and (found := _look_up(model, seller)):
        return found
    name = _MAKER_PREFIX.sub("", model.lower())
    maker = next((maker for maker, pattern in _CLOSED_MODELS.items() if pattern.match(name)), None)
    found = _look_up(name, maker) if maker else None
    return found if found and _is_a_version_of(name, found[1]) else None


def _is_a_version_of(name: str, model: "ModelInfo") -> bool:
    """Price lists match many names by their start, and open models are named after the closed ones that taught them."""
    is_listed_whole = not model.is_match(f"{name}-other")
    if is_listed_whole or name.startswith("ft:"):
        return True
    added = set(_SEPARATOR.split(name)) - set(_SEPARATOR.split(model.id.lower()))
    return all(map(_VERSION.fullmatch, added))


def any_listing(model: str, provider: str | None) -> "Listing | None":
    """For a what-if, which names no host: the provider's entry, or else that of the model's maker."""
    return _look_up(model, provider) or _look_up(model, None) or listing(model, provider or _COPIED_APIS[0])


@lru_cache(maxsize=256)
def _host_seller(base_url: str | None) -> str | None:
    if not base_url:
        return None
    from genai_prices.data_snapshot import get_snapshot

    for seller in get_snapshot().providers:
        if seller.id not in _HOSTS_PRIVATE_SERVERS and re.match(seller.api_pattern, base_url):
            return seller.id
    return None


def _look_up(model: str, seller: str | None) -> "Listing | None":
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, seller, None)
    except LookupError:
        return None
