"""The GenAI token and duration metrics, for an application that has a meter provider."""

import sys
from functools import lru_cache
from typing import TYPE_CHECKING

from ...wire.reply import Reply
from ..never_raise import harmless
from ..outgoing import Outgoing

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram, MeterProvider


@harmless
def measure(request: Outgoing, seconds: float, reply: Reply | None, error: str | None) -> None:
    api = sys.modules.get("opentelemetry.metrics")
    histograms = _histograms(api.get_meter_provider()) if api else None
    if histograms is None:
        return
    duration, tokens = histograms
    endpoint = request.endpoint
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": endpoint.provider,
        "gen_ai.request.model": request.model,
        "server.address": endpoint.host,
    }
    if reply and reply.model:
        attributes["gen_ai.response.model"] = reply.model
    duration.record(seconds, attributes | {"error.type": error} if error else attributes)
    if reply is None:
        return
    for kind, count in (("input", reply.usage.input), ("output", reply.usage.output)):
        if count is not None:
            tokens.record(count, attributes | {"gen_ai.token.type": kind})


@lru_cache(maxsize=4)
def _histograms(provider: "MeterProvider") -> "tuple[Histogram, Histogram] | None":
    if type(provider).__module__.startswith("opentelemetry.metrics"):  # the API's placeholder
        return None
    meter = provider.get_meter("runback")
    seconds, counts = [0.01 * 2**n for n in range(14)], [4**n for n in range(14)]
    return (
        meter.create_histogram("gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=seconds),
        meter.create_histogram("gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=counts),
    )
