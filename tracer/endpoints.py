"""Which URLs are those of model calls."""

import re
from functools import lru_cache
from urllib.parse import parse_qsl, quote, urlsplit

from msgspec import Struct

from ..wire.dialects import DIALECTS, Dialect
from .masking.redactor import mask_secrets


class Endpoint(Struct, frozen=True):
    dialect: Dialect
    base_url: str  # as the SDK would be given it; never with a user, password or query
    host: str
    port: int
    provider: str  # by its name in OpenTelemetry's conventions
    model: str | None = None  # where the path names it
    streams: bool = False  # where the path says so
    api_version: str | None = None  # Azure names it in the query, and the Gemini API in the path
    is_compaction: bool = False


@lru_cache(maxsize=256)
def find_endpoint(url: str) -> Endpoint | None:
    parts = urlsplit(url)
    for dialect in DIALECTS.values():
        route = dialect.match(parts.path)
        if route is None:
            continue
        address = parts.netloc.rpartition("@")[2]
        host = re.sub(r":\d+$", "", address)
        usual_port = 443 if parts.scheme == "https" else 80
        return Endpoint(
            dialect,
            base_url=mask_secrets(f"{parts.scheme}://{address}{route.prefix}"),
            host=host,
            port=parts.port or usual_port,
            provider=route.cloud or dialect.provider,
            model=route.model,
            streams=route.streams,
            api_version=route.api_version or dict(parse_qsl(parts.query)).get("api-version"),
            is_compaction=route.is_compaction,
        )
    return None


def url_for_model(url: str, old: str, new: str) -> str:
    """A model call's URL with another model in its path. The host and a gateway's prefix may hold the name too."""
    parts = urlsplit(url)
    spelled = "".join(
        f"(?:{re.escape(letter)}|%{ord(letter):02X})" for letter in old
    )  # SDKs differ in what they escape
    name = quote(new.removeprefix("models/"), safe="@:")
    path = re.sub(rf"(?i)(.*/){spelled}(?=[:/])", lambda found: found[1] + name, parts.path, count=1)
    return parts._replace(path=path).geturl()


def reply_fetched_at(url: str) -> str | None:
    """The id of a reply that was made in the background, and that a request to this URL fetches."""
    path = urlsplit(url).path
    return next(filter(None, (dialect.fetched_reply(path) for dialect in DIALECTS.values())), None)
