"""One model call as a request and a response.

Some instrumentations keep the bodies whole (OpenInference, MLflow, early Logfire). The rest keep messages in a form of
their own, from which the nearest API's bodies are rebuilt.
"""

import re
from typing import NamedTuple

from ....wire.dialects import DIALECTS, Dialect
from ....wire.jsontext import Json, as_list, as_text
from ....wire.messages import Message, ToolCall
from ....wire.reply import Stop
from ..drafts import Supplied, nearest_dialect, reply_body
from .attributes import first_text, parsed
from .content import Content
from .figures import model_of, response_id, usage_of
from .layers import Call
from .settings import Settings
from .span import Span
from .whole_requests import WholeRequest
from .writing import write_messages

_PROVIDERS = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "mlflow.llm.provider")
_FINISH_REASONS = ("anthropic.message.stop_reason", "llm.finish_reason", "gen_ai.completion.0.finish_reason")
_STOPS: dict[str, Stop] = {
    "length": "truncated",
    "max_tokens": "truncated",
    "content_filter": "refused",
    "content-filter": "refused",
    "content_filtered": "refused",
    "guardrail_intervened": "refused",
    "safety": "refused",
    "refusal": "refused",
}
_BEDROCK_MODEL = re.compile(r"arn:aws[\w-]*:bedrock:|([a-z-]+\.)?(anthropic|amazon|cohere|meta|mistral)\.")


class _History(NamedTuple):
    given: list[Json]  # as the span has it
    opening: list[Message]  # its system messages
    written: list[Json]  # the rest, in the API's form
    added: list[Json] | None = None  # the end of `written`, where all before it is the earlier call's


class Exchange:
    def __init__(self, call: Call, agent: Json, supplied: Supplied, earlier: "Exchange | None") -> None:
        self.call = call
        self._content = content = Content(call.layers, agent)
        self.attributes = content.attributes
        self._whole: WholeRequest | None = None
        self._history: _History | None = None
        self._settings: Settings | None = None
        self.left_out: set[str] = set()
        model, provider = model_of(self.attributes), _provider(call.layers)
        sent, received = content.bodies()
        if sent:
            self._whole = whole = WholeRequest.of(sent, model, provider, supplied, earlier and earlier._whole)
            self.dialect, self.request, self.left_out = whole.dialect, whole.body, whole.left_out
        else:
            self.dialect = _nearest_dialect(model, provider, supplied)
            self.request = self._rebuild_request(model, earlier)

        self.response: Json | None = None
        self.calls: list[ToolCall] = []
        self._echo: list[Json] = []
        self.shows_reply = True
        if call.has_tokens or not call.error:  # a stream that broke off has still cost its tokens
            self._read_response(received)

    def _read_response(self, received: Json) -> None:
        reply = self.dialect.read_reply(received)
        if reply is None:
            message = self._content.reply(received)
            self.shows_reply = bool(message and message.parts)
            self._rebuild_response(write_messages(self.dialect, [message] if message else []))
        elif (reply.usage.input is None and usage_of(self.attributes).input is not None) or (
            reply.finish_reason is None and self._finish_reason()
        ):
            self._rebuild_response(reply.echo)  # as when an SDK's dump spells the figures otherwise than the API
        else:
            self.response, self._echo, self.calls = received, reply.echo, reply.message.calls

    def add_calls(self, calls: list[ToolCall]) -> None:
        """Calls of the reply that its own span does not show."""
        said = Message.joined(map(self.dialect.read_message, self._echo))
        self._rebuild_response(write_messages(self.dialect, [Message("assistant", (*said.parts, *calls))]))

    def _rebuild_response(self, echo: list[Json]) -> None:
        reason, attributes = self._finish_reason(), self.attributes
        self.response = reply_body(
            self.dialect,
            echo,
            usage_of(attributes),
            _STOPS.get(reason.lower()),
            finish_reason=reason or None,
            id=response_id(attributes),
            model=first_text(attributes, "gen_ai.response.model", "llm.response.model_name") or None,
        )
        if reply := self.dialect.read_reply(self.response):
            self._echo, self.calls = reply.echo, reply.message.calls

    def _finish_reason(self) -> str:
        listed = parsed(self.attributes.get("gen_ai.response.finish_reasons"))
        return (
            first_text(self.attributes, *_FINISH_REASONS)
            or as_text(next(iter(as_list(listed)), listed))
            or first_text(self.attributes, "finish_reason")  # of a `gen_ai.choice` event
        )

    def _rebuild_request(self, model: str | None, earlier: "Exchange | None") -> Json:
        dialect, content = self.dialect, self._content
        known = earlier._history if earlier and earlier.dialect is dialect else None
        given = content.sent_messages(known.given if known else [])
        if earlier and "runback.step" in self.attributes and given and dialect.history(earlier.request):
            # Runback's own spans carry only what each step adds.
            added = write_messages(dialect, list(map(content.read, given)), earlier.calls)
            return earlier._request_with(earlier._echo + added)

        self._history = history = self._read_history(given, known)
        self._settings = settings = content.settings(dialect, model)
        if earlier and history.added is not None and settings == earlier._settings:
            return earlier._request_with(history.added)
        prompts = [settings.instructions(), *(message.text for message in history.opening)] if given else []
        request = dialect.with_history(settings.request(), history.written)
        return dialect.with_system(request, "\n\n".join(dict.fromkeys(filter(None, prompts))))

    def _request_with(self, added: list[Json]) -> Json:
        return self.dialect.with_history(self.request, self.dialect.history(self.request) + added)

    def _read_history(self, given: list[Json], known: _History | None) -> _History:
        """Each call repeats the history of the one before, which need not be read again."""
        if known and known.written and given[: len(known.given)] == known.given:
            added = list(map(self._content.read, given[len(known.given) :]))
            if not added or added[0].role == "assistant":
                written = write_messages(self.dialect, added)
                return _History(given, known.opening, known.written + written, written)
        messages = list(map(self._content.read, given))
        start = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
        return _History(given, messages[:start], write_messages(self.dialect, messages[start:]))


def _provider(layers: list[Span]) -> str:
    """The innermost layer knows it best. Google ADK names Google whatever the model is."""
    for span in reversed(layers):
        is_adk = "gcp.vertex.agent.invocation_id" in span.attributes
        if not is_adk and (provider := first_text(span.attributes, *_PROVIDERS, "ai.model.provider")):
            return provider
    return ""


def _nearest_dialect(model: str | None, provider: str, supplied: Supplied) -> Dialect:
    if provider.endswith(".responses"):  # as the Vercel AI SDK names it
        return DIALECTS["openai-responses"]
    if _BEDROCK_MODEL.match(model or "") and "anthropic" not in provider:
        return DIALECTS["bedrock"]
    return nearest_dialect(model, supplied, provider)
