"""The CPU that `exec --proxy` spends on a call, beside LiteLLM's proxy and a bare relay.

    python benchmarks/proxying.py LITELLM_VENV      # pip install 'litellm[proxy]'

Each request of the usual workload goes through all three in turn, to one scripted upstream on loopback. Streamed
events are sent 2 ms apart, so that each is handled alone, as a model's are. The figure is the CPU time of the proxy's
process. Runback records every call; folding its journal is left out, since a child process does that later. LiteLLM
stores nothing, and is asked on its pass-through route, which costs it no more than `/v1/messages`. The relay
copies bytes between two asyncio streams and reads none of them, so it shows what waking for each event costs.
"""

import secrets
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import peers
import psutil
from workload import MODEL, Workload

from runback.store import Store

EVENT_GAP_SECONDS = 0.002
# Its name, the number of runs, the steps in each, and how the replies are made.
CASES = [
    ("plain, 4 steps a run", 50, 4, {}),
    ("plain, 100 steps a run", 2, 100, {}),
    ("about 20 events, 4 steps a run", 50, 4, {"stream": True}),
    ("about 20 events, 100 steps a run", 2, 100, {"stream": True}),
    ("about 200 events, 4 steps a run", 10, 4, {"stream": True, "plan_bytes": 3000}),
]
RELAY = """
import asyncio, sys

async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()

async def relay(reader, writer):
    from_upstream, to_upstream = await asyncio.open_connection("127.0.0.1", int(sys.argv[1]))
    await asyncio.gather(copy(reader, to_upstream), copy(from_upstream, writer))

async def main():
    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()

asyncio.run(main())
"""


class EveryProxy:
    """Stands for the workload's client, and sends each request to every address."""

    def __init__(self, workload, http):
        self.messages, self.workload, self.http = self, workload, http
        self.addresses, self.reply, self.calls = [], None, 0

    def create(self, **request):
        self.reply = self.workload.next_reply()
        self.calls += 1
        for address in self.addresses:
            self.http.post(f"{address}/v1/messages", json=request).raise_for_status()
        return []


@contextmanager
def upstream_of(client):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            kind, body = client.reply
            head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\n".encode()
            if "stream" not in kind:
                self.wfile.write(head + b"content-length: %d\r\n\r\n%s" % (len(body), body))
                return
            self.wfile.write(head + b"transfer-encoding: chunked\r\n\r\n")
            for event in body.split(b"\n\n")[:-1]:
                time.sleep(EVENT_GAP_SECONDS)
                self.wfile.write(b"%x\r\n%s\n\n\r\n" % (len(event) + 2, event))
            self.wfile.write(b"0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def runback_proxy(upstream, folder):
    """Its program only says where the proxy is, and waits."""
    program = ["/bin/sh", "-c", "echo $ANTHROPIC_BASE_URL; read line"]
    command = [Path(sys.executable).with_name("runback"), "exec", "--proxy", "--", *program]
    environment = {"ANTHROPIC_BASE_URL": upstream, "RUNBACK_AUTO_FOLD": "0"}
    with peers.running(*command, env=environment, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process, process.stdout.readline().strip()


def main(venv, folder):
    workload, key = Workload(), f"sk-{secrets.token_hex(24)}"
    with ExitStack() as stack:
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
        client = EveryProxy(
            workload, stack.enter_context(httpx2.Client(headers=headers, timeout=None, trust_env=False))
        )
        upstream = stack.enter_context(upstream_of(client))
        ours, our_url = stack.enter_context(runback_proxy(upstream, folder))
        theirs, their_url = stack.enter_context(peers.litellm(venv, folder, MODEL, upstream, key))
        relaying = peers.running(sys.executable, "-c", RELAY, upstream.rpartition(":")[2], stdout=subprocess.PIPE)
        relay = stack.enter_context(relaying)
        client.addresses = [our_url, f"{their_url}/anthropic", relay.stdout.readline().strip()]
        processes = [psutil.Process(one.pid) for one in (ours, theirs, relay)]

        def play(runs, steps, replies):
            """Each proxy's CPU seconds so far."""
            for _ in range(runs):
                workload.run(client, workload.script(steps, **replies))
            time.sleep(0.5)  # for work that is left until after the response
            return [sum(process.cpu_times()[:2]) for process in processes]

        for name, runs, steps, replies in CASES:
            before, after = play(1, 4, replies), play(runs, steps, replies)  # the first warms up
            mine, peer, bare = ((end - start) / (runs * steps) * 1000 for start, end in zip(before, after, strict=True))
            print(
                f"{name}: {mine:.1f} ms; LiteLLM {peer:.1f} ms; {mine / peer:.2f}; bare relay {bare:.1f} ms", flush=True
            )
        print("memory: {:.0f} MB; LiteLLM {:.0f} MB".format(*(one.memory_info().rss / 1e6 for one in processes)))
    assert Store(folder / ".runback").sql("SELECT count(input_tokens) AS steps FROM steps") == [{"steps": client.calls}]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).absolute(), Path(scratch))
