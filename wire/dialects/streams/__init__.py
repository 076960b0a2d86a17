"""Streams put back together: each function turns one API's events into its unstreamed reply.

Servers that copy an API number and cut their fragments in their own ways, so an index is only ever a hint.
"""

from .chat_completions import openai
from .cohere_chat import cohere, cohere_v1
from .events import INCOMPLETE, read_events
from .messages import anthropic
from .responses import openai_responses

__all__ = ["INCOMPLETE", "anthropic", "cohere", "cohere_v1", "openai", "openai_responses", "read_events"]
