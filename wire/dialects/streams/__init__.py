"""Each API's stream, both ways: events put together into the unstreamed reply, and a reply cut into events.

Servers that copy an API number and cut their fragments in their own ways, so an index is only ever a hint.
"""

from .chat_completions import openai, openai_events
from .cohere_chat import cohere, cohere_events, cohere_v1, cohere_v1_events
from .converse import bedrock, bedrock_events
from .events import INCOMPLETE, read_events, write_events
from .generate_content import gemini, gemini_events
from .messages import anthropic, anthropic_events
from .responses import openai_responses, openai_responses_events

__all__ = [
    "INCOMPLETE",
    "anthropic",
    "anthropic_events",
    "bedrock",
    "bedrock_events",
    "cohere",
    "cohere_events",
    "cohere_v1",
    "cohere_v1_events",
    "gemini",
    "gemini_events",
    "openai",
    "openai_events",
    "openai_responses",
    "openai_responses_events",
    "read_events",
    "write_events",
]
