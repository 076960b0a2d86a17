"""What a rerun adds to a program whose requests all equal the recording's.

    python benchmarks/rerunning.py

The program is the usual workload, in a process of its own. The baseline runs it against a bare loopback server that
returns the same replies in order and reads nothing, which is the least that any tool that serves a recording can do.
The figure is the CPU time of both sides together, as the least of a few rounds. A rerun's includes loading the run
and storing the trial. With `--from-step`, the prompt holds the time, so that every request is served by position.
"""

import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
from workload import Workload

ROUNDS = 3


def program(steps, prompt_ending=""):
    workload = Workload()
    script = workload.script(steps)
    workload.system += prompt_ending
    workload.run(anthropic.Anthropic(api_key="none"), script)


def cpu_seconds(work):
    def spent():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    before = spent()
    work()
    return spent() - before


class Bare(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, replies = "HTTP/1.1", True, iter(())

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        kind, body = next(Bare.replies)
        self.send_response_only(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def measure(steps):
    from runback import replay, tracer
    from runback.store import Store

    workload = Workload()
    script = workload.script(steps)
    with tracer.run() as run:
        workload.run(tracer.record(workload.client()), script)
    Store().select()  # folds it
    command = [sys.executable, __file__, str(steps)]

    def baseline():
        Bare.replies = (reply for reply, _, _ in script)
        subprocess.run(command, check=True)

    def rerun(*words, live_from=None):
        Bare.replies = iter([script[-1][0]])
        result = replay.replay(run.id, command=[*command, *words], from_step=live_from)
        assert (result.outcome, result.live_from) == ("finished", live_from), result

    kinds = {
        "baseline": baseline,
        "rerun": rerun,
        "--from-step": partial(rerun, f" It is {time.time()}.", live_from=steps),
    }
    rounds = [{name: cpu_seconds(work) for name, work in kinds.items()} for _ in range(ROUNDS)]
    least = {name: min(times[name] for times in rounds) for name in kinds}
    ratios = (f"{name} {seconds:.2f} s ({seconds / least['baseline']:.2f}×)" for name, seconds in least.items())
    print(f"{steps} steps: {', '.join(ratios)}")


def main():
    with ThreadingHTTPServer(("127.0.0.1", 0), Bare) as server, tempfile.TemporaryDirectory() as store:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        os.environ.update(ANTHROPIC_BASE_URL=address, RUNBACK_STORE=store, RUNBACK_AUTO_FOLD="0")
        for steps in (8, 50, 200):
            measure(steps)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        program(int(sys.argv[1]), *sys.argv[2:])
    else:
        main()
