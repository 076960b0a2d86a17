"""The CPU that `exec --proxy` spends on a call, beside LiteLLM's proxy.

    python benchmarks/proxying.py LITELLM_VENV      # pip install 'litellm[proxy]'

The Anthropic SDK plays the same runs through each proxy in turn, to one scripted upstream on loopback. A streamed reply
has about 20 events, sent 2 ms apart so that each is handled alone, as a model's are. The figure is the CPU time of the
proxy's process, and the median of the rounds. Runback records every call; folding its journal is left out, since a
child process does that later. LiteLLM stores nothing. It has two routes to Anthropic, and the cheaper one counts.
"""

import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anthropic
import peers
import psutil
from workload import MODEL, Workload

from runback.store import Store

ROUNDS = 3
CALLS_A_ROUND = 100
EVENT_GAP_SECONDS = 0.002


@contextmanager
def upstream_of(workload):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            kind, body = workload.next_reply()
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
        upstream = stack.enter_context(upstream_of(workload))
        ours = stack.enter_context(runback_proxy(upstream, folder))
        litellm, url = stack.enter_context(peers.litellm(venv, folder, MODEL, upstream, key))
        proxies = [
            (psutil.Process(process.pid), anthropic.Anthropic(api_key=key, base_url=address, max_retries=0))
            for process, address in (ours, (litellm, url), (litellm, f"{url}/anthropic"))
        ]
        made = 0

        def play_round(steps, stream, calls):
            """Each proxy's CPU a call, in milliseconds."""
            nonlocal made
            scripts = [workload.script(steps, stream=stream) for _ in range(calls // steps)]
            made += calls
            spent = []
            for process, client in proxies:
                before = sum(process.cpu_times()[:2])
                for script in scripts:
                    workload.run(client, script)
                time.sleep(0.5)  # for work that is left until after the response
                spent.append((sum(process.cpu_times()[:2]) - before) / calls * 1000)
            return spent

        for stream in (False, True):
            play_round(4, stream, 8)  # warms up
            for steps in (4, 100):
                rounds = [play_round(steps, stream, CALLS_A_ROUND) for _ in range(ROUNDS)]
                mine, routed, passed = map(statistics.median, zip(*rounds, strict=True))
                print(
                    f"{'streamed' if stream else 'plain'}, {steps} steps a run: {mine:.1f} ms; LiteLLM {routed:.1f} ms, "
                    f"and {passed:.1f} ms on its pass-through route; {mine / min(routed, passed):.2f}",
                    flush=True,
                )
        print("memory: {:.0f} MB; LiteLLM {:.0f} MB".format(*(one.memory_info().rss / 1e6 for one, _ in proxies)))
    assert Store(folder / ".runback").sql("SELECT count(input_tokens) AS steps FROM steps") == [{"steps": made}]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).absolute(), Path(scratch))
