"""What spans say of the people in tau-bench's and tau2-bench's runs, under default settings.

python benchmarks/personal_data.py CORPUS

Each run's turns are played by an in-process provider, through `record` and through `Agent`. The values to look for are
read from the benchmarks' own fields, in all of a run's calls, results and expected actions.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from openai_http import client_of, reply_with

from runback import tracer

KINDS = {
    "first_name": "name",
    "last_name": "name",
    "full_name": "name",
    "dob": "birth date",
    "date_of_birth": "birth date",
    "payment_id": "payment id",
    "payment_method_id": "payment id",
    "user_id": "user id",
    "customer_id": "user id",
}
_FIELD = re.compile(rf'"({"|".join(KINDS)})\\*": ?\\*"([^"\\]+)')


def tau_bench(corpus):
    for result in json.loads((corpus / "runs/tau-bench/gpt-4o-airline.json").read_text()):
        yield result["traj"], _people(result)


def tau2_bench(corpus):
    for path in sorted((corpus / "runs/tau2-bench").glob("*.json")):
        for simulation in json.loads(path.read_text())["simulations"]:
            seen = (m for m in simulation["messages"] if m.get("requestor") != "user" and not _user_calls(m))
            yield [_as_chat(message) for message in seen][1:], _people(simulation)


def _user_calls(message):
    return message["role"] == "user" and message.get("tool_calls")


def _as_chat(message):
    chat = {"role": message["role"], "content": message.get("content") or ""}
    if message["role"] == "tool":
        chat["tool_call_id"] = message["id"]
    for call in message.get("tool_calls") or ():
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        chat.setdefault("tool_calls", []).append({"id": call["id"], "type": "function", "function": function})
    return chat


def _people(run):
    return {(KINDS[field], value) for field, value in _FIELD.findall(json.dumps(run))}


def _client(messages):
    replies = iter([message for message in messages if message["role"] == "assistant"])

    def answer(_request):
        reply = next(replies, {"role": "assistant", "content": "Goodbye."})
        return reply_with(reply)

    return client_of(answer)


def through_record(messages):
    client = tracer.record(_client(messages))
    with tracer.run():
        for at, message in enumerate(messages):
            if message["role"] == "assistant":
                client.post("/chat/completions", body={"model": "gpt-4o", "messages": messages[:at]}, cast_to=object)


def through_agent(messages):
    """One run for each of the user's turns, as a chat service has."""
    results = iter([message["content"] for message in messages if message["role"] == "tool"])
    names = {call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()}
    tools = [tracer.Tool(lambda **_: next(results, ""), name=name, schema={"type": "object"}) for name in names]
    agent = tracer.Agent(_client(messages), model="gpt-4o", tools=tools, max_steps=100)
    history = [message for message in messages[:1] if message["role"] == "system"]
    for message in messages:
        if message["role"] == "user":
            history = agent.run(message["content"], messages=history).messages


def leaks(spans, people):
    """{(where, kind)} for each kind of value that stands in the spans' arguments or plans."""
    attributes = [span.attributes for span in spans]
    places = {
        "arguments": [
            a.get(key, "") for a in attributes for key in ("runback.tool_calls", "gen_ai.tool.call.arguments")
        ],
        "plans": [a.get("runback.plan", "") for a in attributes],
    }
    return {
        (where, kind)
        for where, texts in places.items()
        for kind, value in people
        if re.search(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", "\n".join(texts))
    }


def main(corpus):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    for source in (tau_bench, tau2_bench):
        runs = list(source(corpus))
        for play in (through_record, through_agent):
            found = Counter()
            for messages, people in runs:
                exporter.clear()
                play(messages)
                found.update(leaks(exporter.get_finished_spans(), people))
            said = ", ".join(f"a {kind} in the {where} of {n}" for (where, kind), n in sorted(found.items()))
            print(f"{source.__name__}, {len(runs)} runs, {play.__name__}: {said or 'nothing'}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        tracer.configure(store=folder, auto_fold=False)
        main(Path(sys.argv[1]))
