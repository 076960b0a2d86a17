"""Makes the demo's recordings again, by running it live.

Serve IBM's granite-4.0-350m with llama.cpp (`llama-server --jinja`), then: python scripts/record_demo.py URL
"""

import sys
import tempfile

import httpx

from runback import tracer
from runback.app.cli.walkthrough import run_recorded
from runback.app.demo import recordings

server = sys.argv[1].rstrip("/") if len(sys.argv) > 1 else recordings.SERVER


def ask_live(request):
    return httpx.post(f"{server}/v1/messages", json=request, timeout=300).raise_for_status().json()


made = recordings.Recordings(ask_live)
with tempfile.TemporaryDirectory() as folder:
    tracer.configure(store=folder, auto_fold=False)
    if not run_recorded(made):
        sys.exit("This time no fix was proved, so the recordings were left as they were.")
made.save()
print(f"\nWrote {recordings.FILE}")
