"""CPU that recording adds to a call, in runs of the usual size and of ten times that.

An SDK takes far longer over a large request than Runback does, and would hide it. So the bodies are made off the clock and
posted with `httpx2` alone, with and without `record`. Beside each figure is its ratio to `json.dumps` of the request and
`json.loads` of the reply, which is the least that an SDK does. No spans are exported. It takes about a minute.
"""

import argparse
import base64
import contextlib
import json
import random
import tempfile
import time
from dataclasses import dataclass, replace

import httpx2
import msgspec
from workload import MODEL, events, prose

from runback import tracer

SAMPLES = 10  # of a run's requests, for the time of `json.dumps`


@dataclass(frozen=True)
class Shape:
    steps: int = 20
    tools: int = 10
    plan_bytes: int = 120
    screenshot_bytes: int = 0
    stream: bool = False
    cache: bool = False  # a mark that moves to the newest message, on Anthropic's API
    block: str = "run"  # what a `tracer.run` block holds: the `run`, each `call`, or `nothing`


# Each is a shape, and the field that is then made ten times as large.
CASES = {
    "steps": (Shape(steps=200), "steps"),
    "steps, a cache mark": (Shape(steps=200, cache=True), "steps"),
    "steps, outside a block": (Shape(steps=200, block="nothing"), "steps"),
    "screenshots": (Shape(steps=10, screenshot_bytes=200_000), "steps"),
    "screenshots, a cache mark": (Shape(steps=10, screenshot_bytes=200_000, cache=True), "steps"),
    "tools": (Shape(tools=50), "tools"),
    "tools, a cache mark": (Shape(tools=50, cache=True), "tools"),
    "tools, a run a call": (Shape(tools=50, block="call"), "tools"),
    "stream": (Shape(steps=10, plan_bytes=20_000, stream=True), "plan_bytes"),
}


class Anthropic:
    path = "/v1/messages"

    def tool(self, name, description, schema):
        return {"name": name, "description": description, "input_schema": schema}

    def turn(self, call_id, plan):
        call = {"type": "tool_use", "id": call_id, "name": "tool_0", "input": {"query": "next"}}
        return {"role": "assistant", "content": [{"type": "text", "text": plan}, call]}

    def reply(self, turn, stream):
        usage = {"input_tokens": 1500, "output_tokens": 60}
        message = {"id": "msg_1", "type": "message", "model": MODEL, **turn, "stop_reason": "tool_use", "usage": usage}
        return events(message) if stream else json.dumps(message).encode()

    def answers(self, call_id, text, image):
        content = [{"type": "text", "text": text}]
        if image:
            content.append({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}})
        return [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": content}]}]


class OpenAI:
    path = "/v1/chat/completions"

    def tool(self, name, description, schema):
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    def turn(self, call_id, plan):
        call = {"id": call_id, "type": "function", "function": {"name": "tool_0", "arguments": '{"query":"next"}'}}
        return {"role": "assistant", "content": plan, "tool_calls": [call]}

    def reply(self, turn, stream):
        def body(**choice):
            return json.dumps({"id": "chatcmpl-1", "model": "gpt-5", "choices": [{"index": 0, **choice}]})

        if not stream:
            return body(message=turn, finish_reason="tool_calls").encode()
        plan, [call] = turn["content"], turn["tool_calls"]
        chunks = [body(delta={"content": plan[at : at + 16]}) for at in range(0, len(plan), 16)]
        chunks += [body(delta={"tool_calls": [call | {"index": 0}]}, finish_reason="tool_calls"), "[DONE]"]
        return "".join(f"data: {chunk}\n\n" for chunk in chunks).encode()

    def answers(self, call_id, text, image):
        messages = [{"role": "tool", "tool_call_id": call_id, "content": text}]
        if image:
            shown = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
            messages.append({"role": "user", "content": [shown]})
        return messages


def calls(api, shape, chance):
    """Each request's body, and its reply's."""
    schema = {"type": "object", "properties": {"query": {"type": "string", "description": prose(chance, 200)}}}
    tools = [api.tool(f"tool_{number}", prose(chance, 400), schema) for number in range(shape.tools)]
    tools[-1] = api.tool("log_in", "Logs in.", {"type": "object", "properties": {"password": {"type": "string"}}})
    rest = msgspec.json.encode({"model": MODEL, "stream": shape.stream, "tools": tools})[1:]
    history = [msgspec.json.encode({"role": "user", "content": [{"type": "text", "text": prose(chance, 200)}]})]
    for _ in range(shape.steps):
        last = history[-1]
        if shape.cache:
            last = last.removesuffix(b"}]}") + b',"cache_control":{"type":"ephemeral"}}]}'
        call_id = f"call_{chance.getrandbits(96):024x}"
        turn = api.turn(call_id, prose(chance, shape.plan_bytes))
        yield b'{"messages":[%b],%b' % (b",".join([*history[:-1], last]), rest), api.reply(turn, shape.stream)
        image = base64.b64encode(chance.randbytes(shape.screenshot_bytes)).decode()
        history += map(msgspec.json.encode, [turn, *api.answers(call_id, prose(chance, 2000), image)])


def json_seconds(request, reply, stream):
    value = json.loads(request)
    texts = [line[6:] for line in reply.splitlines() if line.startswith(b"data: {")] if stream else [reply]
    started = time.thread_time()
    json.dumps(value, ensure_ascii=False).encode()
    for text in texts:
        json.loads(text)
    return time.thread_time() - started


def measure(api, shape, chance):
    """Milliseconds a call for recording, and for the JSON."""

    def respond(request):
        kind = "text/event-stream" if shape.stream else "application/json"
        return httpx2.Response(200, headers={"content-type": kind}, stream=httpx2.ByteStream(reply))

    def block_for(held):
        return tracer.run("benchmark") if shape.block == held else contextlib.nullcontext()

    url = f"http://127.0.0.1:9{api.path}"
    plain = httpx2.Client(transport=httpx2.MockTransport(respond))
    recorded = tracer.record(httpx2.Client(transport=httpx2.MockTransport(respond)))
    added, for_json, every = 0, [], max(shape.steps // SAMPLES, 1)
    with block_for("run"):
        for step, (request, reply) in enumerate(calls(api, shape, chance)):
            started = time.thread_time()
            with block_for("call"):
                recorded.post(url, content=request)
            between = time.thread_time()
            plain.post(url, content=request)
            added += (between - started) - (time.thread_time() - between)
            if step % every == every // 2:
                for_json.append(json_seconds(request, reply, shape.stream))
    return added / shape.steps * 1000, sum(for_json) / len(for_json) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"any of: {'; '.join(CASES)}")
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        tracer.configure(store=folder, auto_fold=False)
        print(f"{'API':9}  {'what grows':26}  {'from':>6}  {'ms':>6}  ÷ JSON  {'to':>6}  {'ms':>6}  ÷ JSON")
        for name in parser.parse_args().cases:
            usual, field = CASES[name]
            for api in [Anthropic()] if usual.cache else [Anthropic(), OpenAI()]:
                measure(api, replace(usual, steps=2), chance)  # warms up
                row = f"{type(api).__name__:9}  {name:26}"
                for size in (getattr(usual, field), 10 * getattr(usual, field)):
                    ours, least = measure(api, replace(usual, **{field: size}), chance)
                    row += f"  {size:6}  {ours:6.2f}  {ours / least:6.2f}"
                print(row, flush=True)


if __name__ == "__main__":
    main()
