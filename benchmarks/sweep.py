"""Every command, Python function and page, on a usual input and on one ten times its size.

    python benchmarks/sweep.py [--baseline VENV] [--shape NAME]... [--only TEXT]... [--keep FOLDER]

A figure is CPU seconds, with the peak memory beside it. A command's is that of its whole process. A function's or a
page's is its second call in one process, which for a search comes from the viewer's cache.
`growth` is large ÷ usual, and should not be much over 10. VENV has another
Runback, which records the same runs itself; `÷ baseline` is for the large input. A dash is something that it lacks,
or could not do in five minutes and 6 GB. The model is a loopback server that always gives the same answer.
"""

import argparse
import json
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).parent
# The usual size of each shape of store. See sweep_stores.py.
SHAPES = {
    "runs": 5_000,
    "heavy_runs": 25,
    "chat_runs": 200,
    "steps": 200,
    "result_bytes": 500_000,
    "screenshots": 5,
    "tools": 50,
}
MODEL = "--base-url {url} --key-env SWEEP_KEY"

ON_MANY_RUNS = f"""
    runback runs --limit 1
    runback runs --json
    runback runs --containing zebra-crossing
    runback runs --containing A-1204
    runback runs --containing 'José Álvarez'
    runback runs --containing Exception
    runback show last
    runback why last
    runback why --failed
    runback versions
    runback costs
    runback costs --by day
    runback costs --html out.html
    runback sql 'SELECT name, count(*) FROM tool_calls GROUP BY name'
    runback export --as csv -o out.csv
    runback export --as parquet -o out/
    runback export --limit {{some}} --as bundle -o out.bundle
    runback export --limit {{some}} --as atif -o out.json
    runback export --limit {{some}} --as wire -o out.json
    ! runback mark last --failed
    ! runback scan --limit {{some}} --expect-text zebra
    ! runback forget --limit {{some}} --yes
    ! runback prune --limit {{some}} --yes
    ! runback compare --limit 10 --trials 2 --system Brief. --expect-text Done {MODEL}
    ! runback fix --failed --expect-text Done --max-calls 300 {MODEL}
    ! runback rebuild
    analysis.runs()
    analysis.steps()
    analysis.tool_calls()
    analysis.costs()
    Store().select(failed=True)
    page("/")
    page("/?q=zebra-crossing")
    page("/failures")
    page("/costs")
    page("/comparisons")
"""
ON_ONE_RUN = f"""
    runback show last
    runback show last --json
    runback show last --html out.html
    runback why last
    runback diff last last
    runback costs
    runback versions
    runback runs --containing zebra-crossing
    runback replay last --dry-run --from-step last
    runback export last --as wire -o out.json
    runback export last --as atif -o out.json
    runback export last --as openai -o out.json
    runback export last --as bundle -o out.bundle
    ! runback export last --as bundle -o out.bundle && runback --store other import out.bundle
    ! runback replay last --from-step last {MODEL}
    ! runback compare last --from-step last --trials 3 --system Brief. --expect-text Done {MODEL}
    ! runback bisect last --expect-text Done --max-calls 20 {MODEL}
    ! runback export last --as bundle -o out.bundle && runback test out.bundle --from-step last --expect-text Done {MODEL}
    ! runback scan --expect-text zebra
    ! runback rebuild
    Store().load("last")
    analysis.messages()
    page("/runs/{{last}}")
    page("/runs/{{last}}/replay")
"""

IN_PYTHON = """
import sys, time
from starlette.testclient import TestClient
from runback import analysis
from runback.app.server import create_app
from runback.store import Store

client = TestClient(create_app(Store()), base_url="http://127.0.0.1")
page = lambda path: client.get(path).raise_for_status()
for _ in range(2):
    started = time.process_time()
    eval(sys.argv[1])
print(time.process_time() - started)
"""


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6"}
        reply |= {"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
        body = json.dumps(reply | {"usage": {"input_tokens": 10, "output_tokens": 2}}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def limit_resources():
    resource.setrlimit(resource.RLIMIT_CPU, (300, 300))
    resource.setrlimit(resource.RLIMIT_DATA, (6 * 10**9, 6 * 10**9))


def measure(task, programs, store, **values):
    """CPU seconds and peak megabytes, or None. A task that starts with `!` changes the store, and so gets a copy."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        if task.startswith("!"):
            store = shutil.copytree(store, Path(scratch, "store"))
        environment = {"RUNBACK_STORE": str(store), "SWEEP_KEY": "none", "HOME": scratch, "PATH": os.defpath}
        for line in task.lstrip("! ").format(**values).split(" && "):  # only the last is timed
            is_command = line.startswith("runback ")
            words = shlex.split(line) if is_command else ["python", "-c", IN_PYTHON, line]
            process = subprocess.Popen(
                [programs / words[0], *words[1:]],
                cwd=scratch,
                env=environment,
                stdout=output,
                stderr=subprocess.DEVNULL,
                preexec_fn=limit_resources,
            )
            _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in ((0, 1) if is_command else (0,)):  # 1 is a verdict
            return None
        output.seek(0)
        return usage.ru_utime + usage.ru_stime if is_command else float(output.read()), usage.ru_maxrss / 1000


def store_of(programs, folder, shape, size):
    """The store, and the id of its last run."""
    store = folder / f"{shape}-{size}"
    if not store.exists():
        subprocess.run([programs / "python", HERE / "sweep_stores.py", store, shape, str(size)], check=True)
    listed = subprocess.check_output([programs / "runback", "--store", store, "runs", "--limit", "1", "--json"])
    return store, json.loads(listed)[0]["run_id"]


def some_of(shape, size):
    """How many runs an export or an erasure takes."""
    return size * 4 // 5 if shape == "heavy_runs" else size * 6 // 100


def shown(figures):
    return f"{figures[0]:7.2f} s {figures[1]:5.0f} MB" if figures else f"{'–':>18}"


def ratio(first, second):
    return f"{first[0] / second[0]:10.2f}" if first and second else f"{'–':>10}"


def sweep(shape, options, folder, url):
    ours, usual = Path(sys.executable).parent, SHAPES[shape]
    inputs = [(ours, folder, usual), (ours, folder, 10 * usual)]
    if options.baseline:
        inputs.append((options.baseline.absolute() / "bin", folder / "baseline", 10 * usual))
    stores = [(programs, size, *store_of(programs, place, shape, size)) for programs, place, size in inputs]
    print(f"\n{shape:<62}{usual:>18,}{10 * usual:>18,}    growth" + "          baseline ÷ baseline" * len(inputs[2:]))
    for task in map(str.strip, (ON_MANY_RUNS if shape.endswith("runs") else ON_ONE_RUN).strip().splitlines()):
        if options.only and not any(text in task for text in options.only):
            continue
        small, large, *baseline = (
            measure(task, programs, store, url=url, last=last, some=some_of(shape, size))
            for programs, size, store, last in stores
        )
        name = task.rpartition(" && ")[2].lstrip("! ").removesuffix(MODEL)[:60]
        compared = "".join(shown(theirs) + ratio(large, theirs) for theirs in baseline)
        print(f"{name:<62}{shown(small)}{shown(large)}{ratio(large, small)}{compared}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path, metavar="VENV")
    parser.add_argument("--shape", action="append", choices=SHAPES)
    parser.add_argument("--only", action="append", metavar="TEXT", help="the tasks that have this text")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the stores there, and use them again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for shape in options.shape or SHAPES:
            sweep(shape, options, (options.keep or Path(scratch)).absolute(), f"http://127.0.0.1:{server.server_port}")


if __name__ == "__main__":
    main()
