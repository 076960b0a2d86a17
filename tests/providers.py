"""Stand-ins for the APIs, behind the real SDKs. They spell replies themselves, without Runback's dialects."""

import importlib
import inspect
import io
import itertools
import json
import re
import ssl
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import httpx
import httpx2
import pytest

APIS = ("anthropic", "cohere", "cohere-v1", "openai", "openai-responses", "gemini", "bedrock")
MODELS = {
    "anthropic": "claude-sonnet-4-6",
    "cohere": "command-a-03-2025",
    "cohere-v1": "command-a-03-2025",
    "openai": "gpt-4o",
    "openai-responses": "gpt-4o",
    "gemini": "gemini-2.5-flash",
    "bedrock": "us.amazon.nova-pro-v1:0",
}
PATHS = {
    "/v1/messages": "anthropic",
    "/v2/chat": "cohere",
    "/v1/chat": "cohere-v1",
    "/v1/chat/completions": "openai",
    "/v1/responses": "openai-responses",
}
URL = "http://127.0.0.1:9"  # in-process transports never connect to it
_ids = itertools.count(1)


@dataclass
class Turn:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    finish: str | None = None
    tokens: tuple = (100, 10)


@dataclass
class Raw:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def say(text, **more):
    return Turn(text, **more)


def call(tool, /, plan="", **arguments):
    return Turn(plan, [(tool, arguments)])


def error(status, message="no"):
    return Raw({"type": "error", "error": {"type": "error", "message": message}}, status, {"retry-after-ms": "1"})


def sse(*events):
    return "".join(f"event: {event.get('type', 'chunk')}\ndata: {json.dumps(event)}\n\n" for event in events)


def named_in(path):
    """The fields that Gemini and Converse have in the path."""
    found = re.search(r"/models/([^/]+):(stream)?[gG]enerateContent", path)
    found = found or re.search(r"/model/(.+)/converse(-stream)?$", path)
    if not found:
        return {}
    return {"model": unquote(found[1])} | ({"stream": True} if found[2] else {})


def api_at(path):
    if named_in(path):
        return "gemini" if "enerateContent" in path else "bedrock"
    return PATHS.get(path.partition("?")[0], "anthropic")


def spell(api, turn, model):
    number, (read, written) = next(_ids), turn.tokens
    calls = [(f"call_{number}_{n}", name, arguments) for n, (name, arguments) in enumerate(turn.calls)]
    texts = [(id, name, given if isinstance(given, str) else json.dumps(given)) for id, name, given in calls]
    functions = [{"id": id, "type": "function", "function": {"name": name, "arguments": t}} for id, name, t in texts]
    billed = {
        "billed_units": {"input_tokens": read, "output_tokens": written},
        "tokens": {"input_tokens": read + 500, "output_tokens": written},
    }
    if api == "anthropic":
        content = [{"type": "text", "text": turn.text}] if turn.text else []
        content += [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in calls]
        return {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": turn.finish or ("tool_use" if calls else "end_turn"),
            "usage": {"input_tokens": read, "output_tokens": written},
        }
    if api == "cohere":
        said = (
            {"tool_plan": turn.text, "tool_calls": functions}
            if calls
            else {"content": [{"type": "text", "text": turn.text}]}
        )
        finish = turn.finish or ("TOOL_CALL" if calls else "COMPLETE")
        return {"id": f"c{number}", "finish_reason": finish, "message": {"role": "assistant", **said}, "usage": billed}
    if api == "cohere-v1":
        made = [{"name": name, "parameters": given} for _, name, given in calls]
        return {"text": turn.text, "tool_calls": made, "finish_reason": turn.finish or "COMPLETE", "meta": billed}
    if api == "openai":
        message = {"role": "assistant", "content": turn.text or None} | ({"tool_calls": functions} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": turn.finish or ("tool_calls" if calls else "stop")}
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return {"id": f"chat{number}", "object": "chat.completion", "model": model, "choices": [choice], "usage": usage}
    if api == "gemini":
        parts = [{"text": turn.text}] if turn.text else []
        parts += [{"functionCall": {"name": name, "args": given}} for _, name, given in calls]
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": turn.finish or "STOP"}],
            "usageMetadata": {"promptTokenCount": read, "candidatesTokenCount": written},
            "modelVersion": model,
            "responseId": f"g{number}",
        }
    if api == "bedrock":
        content = [{"text": turn.text}] if turn.text else []
        content += [{"toolUse": {"toolUseId": id, "name": name, "input": given}} for id, name, given in calls]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": turn.finish or ("tool_use" if calls else "end_turn"),
            "usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written},
            "metrics": {"latencyMs": 1},
        }
    text = {"type": "output_text", "text": turn.text, "annotations": []}
    output = [{"type": "message", "id": f"m{number}", "role": "assistant", "content": [text]}] if turn.text else []
    output += [{"type": "function_call", "call_id": id, "name": name, "arguments": t} for id, name, t in texts]
    return {
        "id": f"resp_{number}",
        "object": "response",
        "model": model,
        "status": "incomplete" if turn.finish else "completed",
        "incomplete_details": turn.finish and {"reason": turn.finish},
        "output": output,
        "usage": {"input_tokens": read, "output_tokens": written},
    }


def anthropic_events(message):
    """A whole message as the events that would stream it, with text in fragments of five characters."""
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        is_text = block["type"] == "text"
        whole = block["text"] if is_text else json.dumps(block["input"])
        empty = {"text": ""} if is_text else {"input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for fragment in (whole[at : at + 5] for at in range(0, len(whole), 5)):
            delta = (
                {"type": "text_delta", "text": fragment}
                if is_text
                else {"type": "input_json_delta", "partial_json": fragment}
            )
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    yield {"type": "message_stop"}


class Provider:
    """Answers with its script in order. An entry, or the whole script, may be a function of the request."""

    def __init__(self, *script):
        self.script, self.requests, self.headers, self.paths = list(script), [], [], []
        self.always = script[0] if len(script) == 1 and callable(script[0]) else None

    def answer(self, path, content, headers):
        body = json.loads(content) | named_in(path)
        self.paths.append(path)
        self.requests.append(body)
        self.headers.append(dict(headers))
        entry = self.always or (self.script.pop(0) if self.script else error(400, "the script has run out"))
        entry = entry(body) if callable(entry) else entry
        if isinstance(entry, Turn):
            api = api_at(path)
            spelled = spell(api, entry, body.get("model", MODELS[api]))
            entry = Raw(sse(*anthropic_events(spelled)) if body.get("stream") and api == "anthropic" else spelled)
        is_text = isinstance(entry.body, str | bytes)
        content = entry.body if is_text else json.dumps(entry.body)
        kind = {"content-type": "text/event-stream" if is_text else "application/json"}
        if is_text and path.endswith("/converse-stream"):
            kind = {"content-type": "application/vnd.amazon.eventstream"}
        return entry.status, kind | entry.headers, content.encode() if isinstance(content, str) else content

    def http(self, library, asynchronous=False):
        def handle(request):
            status, headers, content = self.answer(request.url.path, request.content, request.headers)
            headers = headers | {"content-length": str(len(content))}
            return library.Response(status, headers=headers, stream=library.ByteStream(content))

        return (library.AsyncClient if asynchronous else library.Client)(transport=library.MockTransport(handle))

    def client(self, api, asynchronous=False, **options):
        return sdk_client(api, self.http(http_library(api), asynchronous), **options)

    def listening(self):
        """The same provider on a loopback port, for other processes."""
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                content = self.rfile.read(int(self.headers["content-length"]))
                status, headers, content = provider.answer(self.path, content, self.headers)
                self.send_response(status)
                for name, value in (headers | {"content-length": len(content)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        return on_loopback(Handler)


@contextmanager
def on_loopback(handler):
    class Quiet(handler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def http_library(api):
    """The library that the installed SDK sends with. Each refuses a client of the other."""
    if api.startswith("cohere") or api in ("gemini", "bedrock"):
        return httpx
    sdk = importlib.import_module(api.partition("-")[0])
    return httpx2 if issubclass(sdk.DefaultHttpxClient, httpx2.Client) else httpx


def sdk_client(api, http, max_retries=0):
    prefix = "Async" if isinstance(http, httpx.AsyncClient | httpx2.AsyncClient) else ""
    options = {"api_key": "test-key", "base_url": URL, "max_retries": max_retries}
    if api == "anthropic":
        import anthropic

        return getattr(anthropic, f"{prefix}Anthropic")(http_client=http, **options)
    if api.startswith("cohere"):
        import cohere

        make = getattr(cohere, f"{prefix}ClientV2" if api == "cohere" else f"{prefix}Client")
        if "max_retries" not in inspect.signature(make).parameters:  # as in version 5
            del options["max_retries"]
        return make(httpx_client=http, **options)
    if api == "gemini":
        return gemini_client(http, max_retries)
    if api == "bedrock":
        return bedrock_client(http, max_retries)
    import openai

    return getattr(openai, f"{prefix}OpenAI")(http_client=http, **options | {"base_url": f"{URL}/v1"})


@cache
def unused_tls():
    """google-genai loads the system's certificates for each client, unless it is given a context."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def gemini_client(http=None, max_retries=0, url=URL, **arguments):
    """With `http`, the client or its `aio`, as that is sync or async."""
    genai = pytest.importorskip("google.genai")
    is_async = isinstance(http, httpx.AsyncClient)
    options = {
        "base_url": url,
        "retry_options": {"attempts": max_retries + 1, "initial_delay": 0.001, "jitter": 0.001},
        "client_args": {"verify": unused_tls(), "trust_env": False},
        "async_client_args": {"verify": unused_tls(), "ssl": unused_tls(), "trust_env": False},
        "httpx_async_client" if is_async else "httpx_client": http,
    }
    client = genai.Client(**arguments or {"api_key": "test-key"}, http_options=options)
    return client.aio if is_async else client


@cache
def aws_session():
    boto3 = pytest.importorskip("boto3")
    return boto3.Session("test-key", "test-secret", region_name="us-east-1")


def bedrock_client(http=None, max_retries=0, url=URL):
    """With `http`, its requests go through that client of httpx."""
    if isinstance(http, httpx.AsyncClient):
        pytest.skip("boto3 has no async client")
    session = aws_session()
    import urllib3
    from botocore.awsrequest import AWSResponse
    from botocore.config import Config

    def send(request):
        response = http.post(request.url, content=request.body, headers=dict(request.headers))
        raw = urllib3.HTTPResponse(io.BytesIO(response.content), preload_content=False)
        return AWSResponse(request.url, response.status_code, dict(response.headers), raw)

    config = Config(retries={"total_max_attempts": max_retries + 1})
    client = session.client("bedrock-runtime", endpoint_url=url, config=config)
    if http:
        client._endpoint.http_session = SimpleNamespace(send=send, close=http.close)
    return client


def ask(client, text="Hello", **more):
    """One call on an Anthropic client."""
    more.setdefault("messages", [{"role": "user", "content": text}])
    return client.messages.create(model=MODELS["anthropic"], max_tokens=100, **more)
