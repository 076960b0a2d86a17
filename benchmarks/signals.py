"""How well each of `why`'s signals tells tau-bench's failed runs from its passing ones; and the token estimate."""

import os
import statistics
import tempfile
from pathlib import Path

from runback import analysis
from runback.store import Store, import_files
from runback.store.ingest import growth

RUNS = Path(os.environ["RUNBACK_CORPUS"]) / "runs"
SINGLE = "ending tool_error loop token_jump schema_violation unseen_argument plan_mismatch".split()
EXPECTED = "wrong_call missing_call forbidden_call extra_write missing_text".split()
KINDS = [*SINGLE, *EXPECTED, "write_differs", "wrong_plan"]

with tempfile.TemporaryDirectory() as store:
    import_files(RUNS / "tau-bench/gpt-4o-airline.json", store=store, tools=RUNS / "tau-bench/airline-tools.json")
    found, runs = analysis.findings(store=store), analysis.runs(store=store)
    contrast = analysis.contrast(store=store)
failed = set(runs.run_id[runs.status == "failed"])
signals = {kind: [kind] for kind in KINDS} | {
    "any single-run signal": SINGLE,
    "any broken expectation": EXPECTED,
    "any": KINDS,
}
print(f"{len(failed)} of {len(runs)} runs failed")
for name, kinds in signals.items():
    flagged = set(found.run_id[found.kind.isin(kinds)])
    precision = f"{len(flagged & failed) / len(flagged):.0%}" if flagged else "–"
    print(
        f"{name:22} {len(flagged):3} flagged, precision {precision:>4}, recall {len(flagged & failed) / len(failed):.0%}"
    )
print(contrast)
print(f"flagging every run would have a precision of {len(failed) / len(runs):.0%}")

with tempfile.TemporaryDirectory() as store:
    import_files(RUNS / "tau2-bench", store=store)
    unexplained = analysis.findings(store=store, failed=True).groupby("run_id").kind.first().eq("nothing found")
    print(f"tau2-bench: nothing found in {unexplained.sum()} of {len(unexplained)} failed runs")
    print(analysis.contrast(store=store))
    rates = {}
    for run in Store(store).load_all():
        first, *_, last = growth.measure(run).values()
        rate = (last.size.history - first.size.history) / (last.read - first.read)
        rates.setdefault(run.steps[0].model, []).append(rate)
for model, measured in rates.items():
    rate = statistics.median(measured)
    error = rate / growth.CHARACTERS_PER_TOKEN - 1
    print(f"characters a token in tau2-bench's histories, {model}: {rate:.1f}; the estimate is off by {error:+.0%}")
