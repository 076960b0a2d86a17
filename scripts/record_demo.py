"""Makes the demo's recordings again, by running it live.

Serve IBM's granite-4.0-350m with llama.cpp (`llama-server --jinja`), then: python scripts/record_demo.py URL
"""

import sys
import tempfile

from runback import tracer
from runback.app import demo
from runback.app.cli.walkthrough import run_demo
from runback.store import Store
from runback.store.exporters import bundle

base_url = sys.argv[1].rstrip("/") if len(sys.argv) > 1 else demo.RECORDED_SERVER
with tempfile.TemporaryDirectory() as folder:
    tracer.configure(store=folder, auto_fold=False)
    passed = run_demo(f"anthropic:{demo.RECORDED_MODEL}", base_url)
    store = Store()
    if not passed or not store.select(failed=True):
        sys.exit("This time the model did not fail and then pass, so the recordings were left as they were.")
    recorded = b"".join(bundle.export(store, sorted(store.select(replays=True))))
    demo.RECORDINGS.write_bytes(recorded.replace(base_url.encode(), demo.RECORDED_SERVER.encode()))
print(f"\nWrote {demo.RECORDINGS}")
