"""Real replies of a small local model, by the digest of their request. At temperature 0, one reply serves each."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...tracer.sdks import clients
from ...tracer.sdks.anthropic import AnthropicSdk
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, canonical

FILE = Path(__file__).with_name("recordings.jsonl")
MODEL = "granite-4.0-350m"
PARAMETERS = {"max_tokens": 150, "temperature": 0}
SERVER = "http://127.0.0.1:8080"  # where llama.cpp serves by default; nothing is sent there


class Recordings:
    def __init__(self, ask_live: Callable[[Json], Json] | None = None) -> None:
        """With `ask_live`, it starts empty, and records what that answers."""
        self._ask_live = ask_live
        self._replies: dict[str, Json] = {} if ask_live else dict(map(json.loads, FILE.read_bytes().splitlines()))
        self._missed: list[Json] = []

    def client(self) -> Any:
        """Its calls are stored as a live model's are. Under `playback` they would not be."""
        library = AnthropicSdk().http_library()

        def answer(request: Any) -> Any:
            reply = self._reply_to(json.loads(request.content))
            return library.Response(200 if reply else 400, json=reply or {"error": {"message": "not recorded"}})

        return clients.connect("anthropic", SERVER, http_client=library.Client(transport=library.MockTransport(answer)))

    def require_no_miss(self) -> None:
        if self._missed:
            raise RunbackError(f"The demo sent a request that its recordings lack: {canonical(self._missed[0])}")

    def save(self) -> None:
        FILE.write_text("".join(f"{json.dumps(entry)}\n" for entry in self._replies.items()), encoding="utf-8")

    def _reply_to(self, request: Json) -> Json | None:
        digest = hashlib.sha256(canonical(request).encode()).hexdigest()[:16]
        if digest not in self._replies and self._ask_live:
            self._replies[digest] = self._ask_live(request)
        if digest not in self._replies:
            self._missed.append(request)
        return self._replies.get(digest)
