"""`fix` on a live model, from tools with no descriptions, against their authors' definitions and against gepa.

    python benchmarks/repair.py TOOLS_JSON SERVER_URL [--proposer] [--gepa] [--only TOOL]...

Of each tool's first 48 questions, every other one is learnt from. The rest are the test, which neither search sees.
gepa (`pip install gepa`) gets as many calls of the model as `fix` made, and its reflections are free.
"""

import argparse
import copy
import json
import tempfile
from collections import Counter
from pathlib import Path

import openai

from runback import replay, tracer
from runback.runs.records import CallPattern, Expectations
from runback.store import Store
from runback.wire.changes import Changes
from runback.wire.dialects import DIALECTS

MODEL = "granite-4.0-350m"
SYSTEM = "Use the tools to answer."
MAX_CALLS = 400


def request_for(tool, case, system=SYSTEM):
    return {
        "model": MODEL,
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": case["question"]}],
        "tools": [{"type": "function", "function": tool}],
        "temperature": 0,
        "max_tokens": 100,
    }


def arguments_given(client, request):
    """Those of the model's first call, or None."""
    try:
        calls = client.chat.completions.create(**request).choices[0].message.tool_calls
        return json.loads(calls[0].function.arguments) if calls else None
    except (ValueError, openai.InternalServerError):  # the server's answer to a call that was cut short
        return None


def is_right(given, case):
    return given is not None and all(name in given and given[name] == due for name, due in case["arguments"].items())


def count_passes(client, cases, make_request):
    return sum(is_right(arguments_given(client, make_request(case)), case) for case in cases)


def with_edit(request, edit):
    edits, dialect = replay.Edits.of(edit or {}), DIALECTS["openai"]
    request, _ = edits.on_prompt(dialect, request)
    return edits.on_schemas(dialect, edits.on_tools(dialect, request, Changes()), Changes())


def run_fix(client, tool, cases, proposer):
    with tempfile.TemporaryDirectory() as folder:
        tracer.configure(store=folder, auto_fold=False)
        passed = {}
        for case in cases:
            with tracer.run("repair", conversation=case["id"]) as run:
                is_passing = is_right(arguments_given(client, request_for(tool, case)), case)
            passed[run.id] = is_passing
        for (run_id, is_passing), case in zip(passed.items(), cases, strict=True):
            expected = Expectations([CallPattern(tool["name"], case["arguments"])])
            Store().mark(run_id, "ok" if is_passing else "failed", checks=expected)
        return replay.fix(failed=True, client=client, proposer=proposer, max_calls=MAX_CALLS, concurrency=1)


def run_gepa(client, tool, cases, calls):
    """It may rewrite the prompt and every description, and is told what each wrong call should have been."""
    import gepa

    def request_of(texts, case):
        described = copy.deepcopy(tool) | {"description": texts["tool description"]}
        for name, schema in described["parameters"]["properties"].items():
            if text := texts[f"description of the parameter {name}"]:
                schema["description"] = text
        return request_for(described, case, texts["system prompt"])

    class Adapter:
        propose_new_texts = None

        def evaluate(self, batch, candidate, capture_traces=False):
            given = [arguments_given(client, request_of(candidate, case)) for case in batch]
            scores = [float(is_right(one, case)) for one, case in zip(given, batch, strict=True)]
            return gepa.EvaluationBatch(given, scores, list(zip(batch, given, strict=True)))

        def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
            records = [
                {
                    "Inputs": case["question"],
                    "Generated Outputs": json.dumps(given),
                    "Feedback": "Correct."
                    if is_right(given, case)
                    else f"Wrong. {tool['name']} should be called with {json.dumps(case['arguments'])}.",
                }
                for case, given in eval_batch.trajectories
            ]
            return dict.fromkeys(components_to_update, records)

    def reflect(prompt):
        messages = [{"role": "user", "content": prompt}]
        reply = client.chat.completions.create(model=MODEL, messages=messages, temperature=0, max_tokens=300)
        return reply.choices[0].message.content or ""

    class Silent:
        def log(self, message):
            pass

    seed = {"tool description": tool["description"], "system prompt": SYSTEM}
    seed |= {f"description of the parameter {name}": "" for name in tool["parameters"]["properties"]}
    found = gepa.optimize(
        seed, cases, adapter=Adapter(), reflection_lm=reflect, max_metric_calls=calls, logger=Silent()
    )
    return lambda case: request_of(found.best_candidate, case)


def measure(client, entry, options):
    bare, cases = entry["bare"], entry["cases"][:48]
    learnt, test = cases[0::2], cases[1::2]
    result = run_fix(client, bare, learnt, f"openai:{MODEL}" if options.proposer else None)
    row = {
        "questions": len(test),
        "bare": count_passes(client, test, lambda case: request_for(bare, case)),
        "authors": count_passes(client, test, lambda case: request_for(entry["written"], case)),
        "fix": count_passes(client, test, lambda case: with_edit(request_for(bare, case), result.edit)),
        "calls": result.calls,
    }
    if options.gepa:
        row["gepa"] = count_passes(client, test, run_gepa(client, bare, learnt, result.calls))
    return row, result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tools", type=Path)
    parser.add_argument("server")
    parser.add_argument("--proposer", action="store_true", help="let the same model propose edits too")
    parser.add_argument("--gepa", action="store_true")
    parser.add_argument("--only", action="append", metavar="TOOL")
    parser.add_argument("--reports", action="store_true", help="print each fix's report")
    options = parser.parse_args()

    client = tracer.record(openai.OpenAI(api_key="none", base_url=f"{options.server.rstrip('/')}/v1", max_retries=0))
    totals = Counter()
    for name, entry in json.loads(options.tools.read_bytes()).items():
        if not options.only or name in options.only:
            row, result = measure(client, entry, options)
            totals.update(row)
            print(name, row, result.verdict, flush=True)
            if options.reports:
                print(result, *result.candidate_rows(), sep="\n", end="\n\n", flush=True)
    print("all", dict(totals))


if __name__ == "__main__":
    main()
