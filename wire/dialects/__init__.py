"""One dialect per API. Nothing outside this package branches on the provider's wire format."""

import copy
import difflib
import re
from itertools import chain
from typing import Any

from ..errors import RunbackError
from ..jsontext import Json, as_object, as_text, readable
from .anthropic import Anthropic
from .base import Dialect
from .bedrock import Bedrock
from .cohere import Cohere
from .cohere_v1 import CohereV1
from .gemini import Gemini
from .openai import OpenAI
from .openai_responses import OpenAIResponses
from .spelling import Spelling
from .streams import read_events

__all__ = [
    "DIALECTS",
    "Dialect",
    "dialect_hinted_by",
    "dialect_named",
    "dialect_spelled_by",
    "error_message",
    "parse_model",
    "whole_body",
]

DIALECTS: dict[str, Dialect] = {
    dialect.api: dialect
    for dialect in (Anthropic(), Cohere(), CohereV1(), OpenAI(), OpenAIResponses(), Gemini(), Bedrock())
}

# What follows the colon in a model's own name is a size or a version, never a vendor's model.
_HOSTED_MODEL = re.compile(r"(claude|command|deepseek|gemini|gpt|grok|llama|mistral|qwen)[-\d]|o\d")


def dialect_named(api: str) -> Dialect:
    if api not in DIALECTS:
        raise RunbackError(f"There is no API named {api!r}. Choose from {', '.join(DIALECTS)}.")
    return DIALECTS[api]


def dialect_hinted_by(names: str) -> Dialect:
    """The likeliest API for a provider's and a model's name. Most servers copy OpenAI's."""
    names = f" {names.lower()}"
    for dialect in DIALECTS.values():
        if any(hint in names for hint in dialect.name_hints):
            return dialect
    return DIALECTS["openai"]


def dialect_spelled_by(request: Json, likely: Dialect) -> Dialect:
    """The API that a request from a file was written for. Where plain text leaves that open, the likely one."""
    if "messages" not in request:
        holding = [dialect for dialect in DIALECTS.values() if request.keys() & dialect.history_fields]
        return max(holding, key=lambda dialect: dialect.history_key in request, default=likely)
    spelling = Spelling.of(request)
    if recognising := [dialect for dialect in DIALECTS.values() if dialect.recognises(spelling)]:
        return max(recognising, key=lambda dialect: dialect.distinctness)
    return likely if likely.could_take(spelling) else DIALECTS["openai"]


def parse_model(model: str) -> tuple[Dialect | None, str]:
    """`API:NAME`, or a bare name for the run's own API. A name may hold colons, as `deepseek-r1:8b` does."""
    api, colon, name = model.partition(":")
    if not model or (not name and (colon or api in DIALECTS)):
        raise RunbackError(f"{model!r} names no model. Write it as API:NAME, such as anthropic:claude-sonnet-5-6.")
    if api in DIALECTS:
        return DIALECTS[api], name
    if colon and _is_meant_as_api(api, name):
        raise RunbackError(
            f"There is no API named {api!r}. Write the model as API:NAME, with one of {', '.join(DIALECTS)}.\n"
            f"If {model} is the model's whole name, put its API before it, as in openai:{model}."
        )
    return None, model


def _is_meant_as_api(prefix: str, rest: str) -> bool:
    """Whether the text before a colon is a mistaken API, and not the start of a model's name."""
    if prefix == "ft":  # OpenAI's fine-tuned models
        return False
    if not re.fullmatch(r"[a-zA-Z_-]*(v\d)?", prefix):
        return False
    return bool(_HOSTED_MODEL.match(rest) or difflib.get_close_matches(prefix.lower(), DIALECTS, cutoff=0.75))


def whole_body(dialect: Dialect, response: Any) -> Json | None:
    """A successful response as one object, whether it came as one or as the text of a stream."""
    if isinstance(response, str):
        events = read_events(response)
    elif isinstance(response, list) and dialect.streams_as_array:
        events = iter(copy.deepcopy(response))
    else:
        return response if isinstance(response, dict) else None
    try:
        return dialect.assemble(chain([next(events)], events))
    except (StopIteration, AttributeError, KeyError, TypeError, IndexError):
        return None


def error_message(response: Any) -> str:
    body = as_object(response[0] if isinstance(response, list) and response else response)  # Gemini's can be in a list
    said = as_object(body.get("error")).get("message") or body.get("message") or body.get("error")
    return as_text(said) or readable(response)[:500]
