"""Which HTTP requests are model calls."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from ..wire.dialects import DIALECTS, Dialect
from .masking.redactor import mask_secrets

# The only headers that are kept: they change what the API does, and hold no secret.
KEPT_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")

_CLOUD_CLAUDE = re.compile(
    r"/model/(?P<bedrock>[^/]*(?:anthropic|claude|arn:)[^/]*)/invoke(?:-with-response-stream)?$"
    r"|/publishers/anthropic/models/(?!count-tokens:)(?P<vertex>[^/]+):(?:rawPredict|streamRawPredict)$"
)


class Endpoint(NamedTuple):
    dialect: Dialect
    base_url: str  # as the SDK would be given it; never with a user, password or query
    host: str
    port: int
    model: str | None = None  # Bedrock and Vertex name the model in the path
    api_version: str | None = None  # Azure names it in the query
    is_compaction: bool = False


@lru_cache(maxsize=256)
def endpoint_at(scheme: str, netloc: bytes, raw_path: bytes) -> Endpoint | None:
    path, _, query = raw_path.decode("ascii", "replace").partition("?")
    if is_compaction := path.endswith("/responses/compact"):
        path = path.removesuffix("/compact")
    if cloud := _CLOUD_CLAUDE.search(path):
        dialect, prefix, model = DIALECTS["anthropic"], path[: cloud.start()], cloud["bedrock"] or cloud["vertex"]
    elif dialect := next((dialect for dialect in DIALECTS.values() if path.endswith(dialect.path)), None):
        prefix, model = path.removesuffix(dialect.path), None
    else:
        return None
    address = netloc.decode("ascii", "replace")
    host, port = re.sub(r":\d+$", "", address), re.search(r":(\d+)$", address)
    base_url = mask_secrets(f"{scheme}://{address}{prefix}")
    usual_port = 443 if scheme == "https" else 80
    api_version = dict(parse_qsl(query)).get("api-version")
    return Endpoint(
        dialect,
        base_url,
        host,
        int(port[1]) if port else usual_port,
        model and unquote(model),
        api_version,
        is_compaction,
    )
