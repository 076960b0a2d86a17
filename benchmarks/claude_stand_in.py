"""A stand-in for Anthropic's Messages API that bills by its documented cache rules. It uses none of Runback's code.

The rules are those of platform.claude.com/docs/en/build-with-claude/prompt-caching:

- A prefix runs through the tools, the system prompt and the messages, in that order, and must match exactly.
- An entry is written only at a mark, and only for a prefix of the model's least length.
- Each mark looks for an entry in 20 blocks, its own included. A top-level mark goes on the last block that takes one.
- An entry is usable once its response has begun, and lasts for 5 minutes or an hour from its last use.
- A fifth mark, a mark on thinking or on empty text, and a 1-hour mark after a 5-minute one are refused.
- Another `tool_choice`, or adding the first image, spoils the messages. Another `speed` spoils the prompt too.
- A write costs 1.25 times the input's price, or twice for an hour, and a read a tenth.

Where the page leaves it open, this takes the dearer reading: thinking and effort spoil the tools too, each of several
parallel calls counts toward the 20 blocks, and a hit refreshes no shorter entry. A token is four characters of JSON.
"""

import hashlib
import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

# The least length in tokens, and the dollars for a million tokens of input and of output.
MODELS = {"claude-sonnet-4-6": (1024, 3, 15), "claude-haiku-4-5": (4096, 1, 5)}
LIFETIMES = {"5m": 300, "1h": 3600}
MOST_MARKS, LOOK_BACK = 4, 20


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


class Position(NamedTuple):
    """The end of one block."""

    digest: str
    tokens: int
    lifetime: str | None  # of its mark
    takes_mark: bool


class Call(NamedTuple):
    body: dict
    marks: int
    read: int
    written: int
    cost_usd: float


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def positions_of(body):
    history = [(message["role"], block) for message in body["messages"] for block in blocks_of(message["content"])]
    has_image = any(block["type"] == "image" for _, block in history)
    levels = [
        (
            [body["model"], body.get("thinking"), body.get("output_config")],
            [("tool", t) for t in body.get("tools", [])],
        ),
        ([body.get("speed")], [("system", block) for block in blocks_of(body.get("system"))]),
        ([body.get("tool_choice"), has_image], history),
    ]
    digest, tokens, positions = hashlib.sha256(), 0, []
    for settings, blocks in levels:
        digest.update(json.dumps(settings).encode())
        for role, block in blocks:
            text = json.dumps({key: value for key, value in block.items() if key != "cache_control"})
            digest.update(f"{role}{text}".encode())
            tokens += len(text) // 4
            lifetime = block["cache_control"].get("ttl", "5m") if block.get("cache_control") else None
            takes_mark = block.get("type") not in ("thinking", "redacted_thinking") and block.get("text") != ""
            positions.append(Position(digest.hexdigest(), tokens, lifetime, takes_mark))
    return positions


def marks_of(body, positions):
    """Each mark's lifetime, by its position."""
    marks = {at: position.lifetime for at, position in enumerate(positions) if position.lifetime}
    if not all(positions[at].takes_mark for at in marks):
        raise Refused("cache_control cannot be set on this block")
    if len(marks) + bool(body.get("cache_control")) > MOST_MARKS:
        raise Refused(f"At most {MOST_MARKS} blocks may have cache_control")
    if body.get("cache_control"):
        last = max(at for at, position in enumerate(positions) if position.takes_mark)
        lifetime = body["cache_control"].get("ttl", "5m")
        if marks.setdefault(last, lifetime) != lifetime:
            raise Refused("The last block's ttl differs from the request's")
    if ("5m", "1h") in itertools.pairwise(marks[at] for at in sorted(marks)):
        raise Refused("A mark with ttl 1h must not come after one with ttl 5m")
    return marks


class Claude:
    """`model` takes a request and returns the reply's blocks. It may take its time, or raise `Refused`.

    `now` is the cache's clock, in seconds. Set it at will; each response adds `seconds_a_call`.
    """

    def __init__(self, model, *, output_tokens=200, seconds_a_call=0.0):
        self.model, self.output_tokens, self.seconds_a_call = model, output_tokens, seconds_a_call
        self.now, self.calls = 0.0, []
        self._entries = {}  # a prefix's digest -> (when it was last used, its lifetime)
        self._mutex, self._ids = threading.Lock(), itertools.count(1)

    @property
    def bill(self):
        return sum(call.cost_usd for call in self.calls)

    def respond(self, body):
        """The status and the JSON of the response."""
        try:
            return 200, self._answer(body)
        except Refused as refused:
            return refused.status, {"type": "error", "error": {"type": "error", "message": str(refused)}}

    def _answer(self, body):
        least, input_price, output_price = MODELS[body["model"]]
        positions = positions_of(body)
        marks = marks_of(body, positions)
        long_enough = {at: lifetime for at, lifetime in marks.items() if positions[at].tokens >= least}
        hit = self._look_up(positions, long_enough)
        writes = {at: lifetime for at, lifetime in long_enough.items() if at > hit}

        read = positions[hit].tokens if hit >= 0 else 0
        for_an_hour = max((positions[at].tokens - read for at in writes if writes[at] == "1h"), default=0)
        written = max((positions[at].tokens - read for at in writes), default=0)
        fresh = positions[-1].tokens - read - written
        billed = fresh + 0.1 * read + 2 * for_an_hour + 1.25 * (written - for_an_hour)
        cost = (billed * input_price + self.output_tokens * output_price) / 1e6

        content = self.model(body)
        with self._mutex:
            self._entries |= {positions[at].digest: (self.now, lifetime) for at, lifetime in writes.items()}
            self.now += self.seconds_a_call
            self.calls.append(Call(body, len(marks), read, written, cost))
            number = next(self._ids)
        content = [
            block | {"id": f"toolu_{number:06}_{place}"} if block["type"] == "tool_use" else block
            for place, block in enumerate(content)
        ]
        usage = {
            "input_tokens": fresh,
            "output_tokens": self.output_tokens,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": written - for_an_hour,
                "ephemeral_1h_input_tokens": for_an_hour,
            },
        }
        stop_reason = "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"
        reply = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"]}
        return reply | {"content": content, "stop_reason": stop_reason, "usage": usage}

    def _look_up(self, positions, marks):
        """The last position that has a live entry, which is then refreshed; -1 if none has."""
        in_reach = {at for mark in marks for at in range(max(mark - LOOK_BACK + 1, 0), mark + 1)}
        with self._mutex:
            for at in sorted(in_reach, reverse=True):
                used, lifetime = self._entries.get(positions[at].digest, (None, None))
                if lifetime and self.now - used < LIFETIMES[lifetime]:
                    self._entries[positions[at].digest] = (self.now, lifetime)
                    return at
        return -1

    @contextmanager
    def listening(self):
        """Gives its address, on a free loopback port."""
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status, response = stand_in.respond(json.loads(self.rfile.read(int(self.headers["content-length"]))))
                content = json.dumps(response).encode()
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

        with Server(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()


def say(text):
    return [{"type": "text", "text": text}]


def call(tool, /, **arguments):
    return [{"type": "tool_use", "name": tool, "input": arguments}]
