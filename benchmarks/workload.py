"""The agent that the benchmarks record: the real Anthropic SDK on an in-process transport."""

import json
import random
import re
from pydoc_data.topics import topics

import anthropic
import httpx2

MODEL = "claude-sonnet-4-6"
WORDS = re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))


def prose(chance, size):
    """Phrases of Python's reference manual in a random order, so that no two texts are alike."""
    phrases, length = [], 0
    while length < size:
        start = chance.randrange(len(WORDS) - 5)
        phrases.append(" ".join(WORDS[start : start + chance.randint(2, 5)]))
        length += len(phrases[-1]) + 1
    return " ".join(phrases)[:size]


class Workload:
    """A 2 KB system prompt, 10 tools, and one 2 KB tool result a step."""

    def __init__(self, seed=0):
        self.chance = chance = random.Random(seed)
        self.system = prose(chance, 2000)
        schema = {"type": "object", "properties": {"query": {"type": "string"}, "limit": {"type": "integer"}}}
        self.tools = [
            {"name": f"tool_{n}", "description": prose(chance, 200), "input_schema": schema} for n in range(10)
        ]
        self._replies = iter(())

    def next_reply(self):
        """The content type and the body that answer the run's next request."""
        return next(self._replies)

    def client(self, **options):
        def respond(request):
            kind, body = self.next_reply()
            return httpx2.Response(200, headers={"content-type": kind}, stream=httpx2.ByteStream(body))

        http = httpx2.Client(transport=httpx2.MockTransport(respond))
        return anthropic.Anthropic(api_key="none", base_url="http://127.0.0.1:9", http_client=http, **options)

    def script(self, steps, *, stream=False, plan_bytes=120, result_bytes=2000):
        """Everything that a run needs, made before the clock starts."""
        chance, made = self.chance, []
        for step in range(steps):
            name = f"{chance.getrandbits(96):024x}"
            content = [{"type": "text", "text": prose(chance, plan_bytes)}]
            if step < steps - 1:
                arguments = {"query": prose(chance, 40), "limit": 5}
                content.append(
                    {"type": "tool_use", "id": f"toolu_{name}", "name": f"tool_{step % 10}", "input": arguments}
                )
            message = {
                "id": f"msg_{name}",
                "type": "message",
                "role": "assistant",
                "model": MODEL,
                "content": content,
                "stop_reason": "tool_use" if len(content) > 1 else "end_turn",
                "usage": {"input_tokens": 1500 + 600 * step, "output_tokens": 60},
            }
            reply = (
                ("text/event-stream", events(message)) if stream else ("application/json", json.dumps(message).encode())
            )
            made.append((reply, content, prose(chance, result_bytes)))
        return made

    def run(self, client, script, *, cache=False, after_step=lambda: None):
        """Returns the last request with the last reply added: the run's transcript."""
        self._replies = (reply for reply, _, _ in script)
        request = {"model": MODEL, "max_tokens": 4096, "system": self.system, "tools": self.tools}
        messages = [{"role": "user", "content": [{"type": "text", "text": script[-1][2][:200]}]}]
        for (kind, _), content, result in script:
            sent = messages
            if cache:
                marked = messages[-1]["content"][0] | {"cache_control": {"type": "ephemeral"}}
                sent = [*messages[:-1], {"role": "user", "content": [marked]}]
            reply = client.messages.create(**request, messages=sent, **({"stream": True} if "stream" in kind else {}))
            if "stream" in kind:
                list(reply)
            after_step()
            messages.append({"role": "assistant", "content": content})
            if len(content) > 1:
                answer = {"type": "tool_result", "tool_use_id": content[1]["id"], "content": result}
                messages.append({"role": "user", "content": [answer]})
        return request | {"messages": messages}

    def chat(self, client, turns, message_bytes, *, scope, after_turn=lambda: None):
        """A chat with a run for each turn, and no prompt or tools. Returns its transcript."""
        request, messages = {"model": MODEL, "max_tokens": 4096}, []
        for _ in range(turns):
            [(reply, content, question)] = self.script(1, plan_bytes=message_bytes, result_bytes=message_bytes)
            self._replies = iter([reply])
            messages.append({"role": "user", "content": question})
            with scope():
                client.messages.create(**request, messages=messages)
            after_turn()
            messages.append({"role": "assistant", "content": content})
        return request | {"messages": messages}


def events(message):
    made = [{"type": "message_start", "message": message | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(message["content"]):
        is_text = block["type"] == "text"
        whole = block["text"] if is_text else json.dumps(block["input"])
        kind, field = ("text_delta", "text") if is_text else ("input_json_delta", "partial_json")
        made.append(
            {
                "type": "content_block_start",
                "index": index,
                "content_block": block | ({"text": ""} if is_text else {"input": {}}),
            }
        )
        for at in range(0, len(whole), 16):
            made.append(
                {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: whole[at : at + 16]}}
            )
        made.append({"type": "content_block_stop", "index": index})
    made.append({"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]})
    made.append({"type": "message_stop"})
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in made).encode()


def size_of(transcript):
    return len(json.dumps(transcript, separators=(",", ":"), ensure_ascii=False).encode())
