"""A user's program, for tests to record and rerun. Its arguments stand for edits to its code.

It posts with `httpx` and no SDK, so that it starts quickly.
"""

import json
import os
import sys
import time
from pathlib import Path

import httpx

from runback import tracer

FLAGS = sys.argv[1:]


def ran(name):
    with Path("ran.txt").open("a") as file:
        file.write(f"{name}\n")


@tracer.tool(read_only=True)
def delay(region):
    ran("delay")
    if region != "UTR":
        raise ValueError("no such region")
    return {"days": 4 if "mended-tool" in FLAGS else 3}


@tracer.tool(read_only=False)
def refund(order_id):
    ran("refund")
    return ("Refunded.", {"receipt": 7}) if "keeps-receipt" in FLAGS else '{"refunded":true}'


def email(to):
    ran("email")
    return "sent"


def result_of(block):
    result = {"type": "tool_result", "tool_use_id": block["id"]}
    try:
        value = globals()[block["name"]](**block["input"])
    except ValueError as error:
        return result | {"content": f"It failed: {error}", "is_error": True}
    if block["name"] == "delay" and "new-format" in FLAGS:
        value = f"{value['days']} days"
    if isinstance(value, tuple):
        value, kept = value
        print("Receipt", kept["receipt"])
    if "labels-results" in FLAGS:
        value = f"Result: {value}"
    return result | {"content": value if isinstance(value, str) else json.dumps(value)}


def ask(http, **body):
    url = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages"
    body = {"model": "claude-sonnet-4-6", "max_tokens": 100} | body
    return http.post(url, json=body, headers={"x-api-key": "the-programs-key"}).raise_for_status().json()["content"]


def main(http, question):
    if "classifies" in FLAGS:
        with tracer.run("classifier"):
            ask(http, messages=[{"role": "user", "content": f"Classify: {question}"}])
    tools = [{"name": name, "description": "Does it.", "input_schema": {}} for name in ("delay", "refund", "email")]
    if "described" in FLAGS:
        tools[0]["description"] = "Takes a three-letter code."
    if "writes-code" in FLAGS:
        tools = []
    system = f"It is {time.time_ns()}." if "clock" in FLAGS else "Be brief."
    messages = [{"role": "user", "content": question}]
    while True:
        content = ask(http, system=system, tools=tools, messages=messages)
        if "crashes" in FLAGS:
            raise KeyError("region")
        if (text := content[0].get("text", "")).startswith("Code: "):
            observed = str(eval(text.removeprefix("Code: ")))
            messages += [{"role": "assistant", "content": content}, {"role": "user", "content": observed}]
            continue
        results = [result_of(block) for block in content if block["type"] == "tool_use"]
        if not results or "gives-up" in FLAGS:
            return print(content[0].get("text"))
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


def run(question="Order A-1 is late.", **options):
    with httpx.Client(verify=False) as http, tracer.run("desk", **options) as scope:
        main(tracer.record(http), question)
    return scope.id


if __name__ == "__main__":
    run(json.loads(Path(os.environ["RUNBACK_REPLAY_INPUT"]).read_text())["question"])
