"""Every real exchange, through the real SDKs and the store and back out."""

import json
import re

import pytest
from providers import APIS, Provider, Raw, named_in

from runback import replay, tracer
from runback.tracer.sdks.clients import Sender
from runback.wire.dialects.streams import write_events
from runback.wire.jsontext import without

EXCHANGES = {
    "anthropic": 833,
    "cohere": 110,
    "cohere-v1": 33,
    "openai": 685,
    "openai-responses": 529,
    "gemini": 594,
    "bedrock": 203,
}
WITH_PASSWORDS = {("gemini", 84), ("gemini", 349)}


def frames_in(stream):
    """As botocore reads them."""
    frames = pytest.importorskip("botocore.eventstream").EventStreamBuffer()
    frames.add_data(stream)
    return [(frame.headers[":event-type"], json.loads(frame.payload)) for frame in frames]


def as_stored(exchange):
    """The model and the stream flag that a path names are not in the body, and frames are kept as their events."""
    stored = exchange | {"request": without(exchange["request"], *named_in(exchange["path"]))}
    if isinstance(exchange["response"], bytes):
        stored["response"] = write_events({name: payload} for name, payload in frames_in(exchange["response"]))
    return stored


def providers_counts(api, response):
    """Billed input and output, read from the raw response without Runback's dialects."""
    if isinstance(response, bytes):
        objects = [payload for _, payload in frames_in(response)]
    elif isinstance(response, str):
        objects = [
            json.loads(line.removeprefix("data:")) for line in response.splitlines() if re.match(r"(data: ?)?\{", line)
        ]
    else:
        objects = [response]
    usage = {}
    for found in objects:
        for holder in (found, found.get("message"), found.get("delta"), found.get("response")):
            if isinstance(holder, dict):
                given = holder.get("usage") or holder.get("meta") or holder.get("usageMetadata") or {}
                usage |= {key: value for key, value in given.items() if value is not None}
    if api == "anthropic":
        billed = [usage, *(part for part in usage.get("iterations", []) if part["type"] == "compaction")]
        read = sum(
            part.get(f"{kind}input_tokens", 0) for part in billed for kind in ("", "cache_read_", "cache_creation_")
        )
        return read, sum(part["output_tokens"] for part in billed)
    if api == "gemini":  # checked against its total, which Runback does not read
        if "promptTokenCount" not in usage:
            return None, None
        read = usage["promptTokenCount"] + usage.get("toolUsePromptTokenCount", 0)
        return read, usage["totalTokenCount"] - read
    if api == "bedrock":
        return usage["totalTokens"] - usage["outputTokens"], usage["outputTokens"]
    if api == "openai":
        return usage.get("prompt_tokens"), usage.get("completion_tokens")
    if api == "openai-responses" and usage.get("total_tokens") == 0:  # OpenAI has sent zeros beside a real reply
        return None, None
    usage = usage.get("billed_units", {}) if "cohere" in api else usage
    return usage.get("input_tokens"), usage.get("output_tokens")


@pytest.mark.parametrize("api", APIS)
def test_every_exchange_comes_back_equal_with_the_providers_counts(api, cassettes, store):
    provider, run_ids = Provider(), {}
    sender = Sender(tracer.record(provider.client(api)), api)
    for number, exchanges in cassettes(api).items():
        with tracer.run() as run:
            for exchange in exchanges:
                provider.script.append(Raw(exchange["response"], exchange["status"]))
                try:
                    sender.send(exchange["request"], {})
                except Exception as error:
                    assert error.status_code == exchange["status"]
        run_ids[run.id] = number
        assert provider.requests[-len(exchanges) :] == [exchange["request"] for exchange in exchanges], number

    counted = {}
    for row in store.sql(
        "SELECT run_id, input_tokens, output_tokens FROM steps WHERE coalesce(error, '') NOT LIKE 'HTTP%' ORDER BY step"
    ):
        counted.setdefault(row["run_id"], []).append((row["input_tokens"], row["output_tokens"]))
    seen = 0
    for run in store.load_all():
        exchanges, wire = cassettes(api)[run_ids[run.run_id]], replay.as_wire(run)
        is_masked = (api, run_ids[run.run_id]) in WITH_PASSWORDS
        assert ("[masked]" in json.dumps(wire)) is is_masked
        for field in ("status",) if is_masked else ("request", "status", "response"):
            assert [row[field] for row in wire] == [as_stored(exchange)[field] for exchange in exchanges], run_ids[
                run.run_id
            ]
        assert [row.get("model") for row in wire] == [named_in(exchange["path"]).get("model") for exchange in exchanges]
        expected = [providers_counts(api, exchange["response"]) for exchange in exchanges if exchange["status"] == 200]
        assert counted.get(run.run_id, []) == expected, run_ids[run.run_id]
        seen += len(wire)
    assert seen == EXCHANGES[api]
