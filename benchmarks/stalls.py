"""How long a 5 MB tool result holds up an async agent's event loop, recorded and not.

A task ticks every millisecond while an agent takes three steps, of which the second sends the result and the third sends
it again. The stall is the longest time between two ticks. Unrecorded, that is the SDK encoding the request. The arms take
turns with spans exported over OTLP, and a figure is the median of its rounds. It takes about a minute.
"""

import argparse
import asyncio
import base64
import gc
import json
import random
import statistics
import sysconfig
import tempfile
import time
from pathlib import Path

import anthropic
import httpx2
from overhead import exporting
from workload import MODEL, Workload, prose

from runback import tracer

SIZE = 5_000_000
HINTS = "\nsort key: price\nthe bearer of this letter\n"
NETWORK_SECONDS = 0.01


def repeated(make_line):
    lines, length = [], 0
    while length < SIZE:
        lines.append(make_line())
        length += len(lines[-1]) + 1
    return lines


def source_code(chance):
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*/*.py"))
    return "\n".join(repeated(lambda: chance.choice(files).read_text(errors="replace")))[:SIZE] + HINTS


def logs(chance):
    def line():
        return (
            f"2026-03-{chance.randint(10, 28)}T10:{chance.randint(10, 59)}:07Z INFO api.orders "
            f"request_id={chance.getrandbits(128):032x} user_id={chance.randrange(10**6)} "
            f"cache_key=orders:{chance.randrange(999)} auth=bearer status=200 took={chance.randrange(900)}ms"
        )

    return "\n".join(repeated(line))


def rows(chance):
    def row():
        customer = {"name": prose(chance, 12), "email": f"c{chance.randrange(10**6)}@example.com"}
        fields = {"key": f"ORD-{chance.randrange(10**6)}", "customer": customer, "items": [1, 2], "error": None}
        return json.dumps(fields | {"note": prose(chance, 60)})

    return f'{{"note": {json.dumps(HINTS)}, "rows": [{",".join(repeated(row))}]}}'


CONTENTS = {
    "prose": lambda chance: prose(chance, SIZE) + HINTS,
    "prose, one secret": lambda chance: prose(chance, SIZE) + f"\napi_key: {chance.getrandbits(128):032x}\n",
    "Russian": lambda chance: (prose(chance, SIZE // 2).translate({97 + n: 1072 + n for n in range(26)})) + HINTS,
    "source code": source_code,
    "logs": logs,
    "JSON": rows,
    "base64": lambda chance: base64.b64encode(chance.randbytes(SIZE * 3 // 4)).decode() + HINTS,
    "a secret a line": lambda chance: "\n".join(
        repeated(lambda: f"{prose(chance, 200)} Authorization: Bearer {chance.getrandbits(128):032x}")
    ),
}


def client_for(workload):
    replies = [body for (_, body), _, _ in workload.script(3)]

    async def respond(request):
        await asyncio.sleep(NETWORK_SECONDS)
        headers = {"content-type": "application/json"}
        return httpx2.Response(200, headers=headers, stream=httpx2.ByteStream(replies.pop(0)))

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    return anthropic.AsyncAnthropic(
        api_key="none", base_url="http://127.0.0.1:9", http_client=http, open_telemetry=False
    )


async def own_loop(client, result):
    messages = [{"role": "user", "content": "Go."}]
    for answer in (result, "Done.", None):
        reply = await client.messages.create(model=MODEL, max_tokens=4096, messages=messages)
        if answer:
            answered = {"type": "tool_result", "tool_use_id": reply.content[1].id, "content": answer}
            messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
            messages.append({"role": "user", "content": [answered]})


async def with_record(client, result):
    async with tracer.run("benchmark"):
        await own_loop(tracer.record(client), result)


async def with_agent(client, result):
    async def tool_0(query: str, limit: int) -> str:
        return result

    async def tool_1(query: str, limit: int) -> str:
        return "Done."

    await tracer.Agent(client, model=MODEL, tools=[tool_0, tool_1]).arun("Go.")


async def longest_gap(work, clock):
    """In milliseconds."""
    task, longest = asyncio.create_task(work), 0
    while not task.done():
        started = clock()
        await asyncio.sleep(0.001)
        longest = max(longest, clock() - started)
    await task
    return longest * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contents", nargs="*", default=list(CONTENTS), help=f"any of: {'; '.join(CONTENTS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="count the process's CPU time, for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    workload, arms = Workload(), (own_loop, with_record, with_agent)
    with exporting(), tempfile.TemporaryDirectory() as folder:
        tracer.configure(store=folder, auto_fold=False)
        for arm in arms:  # imports and caches
            asyncio.run(arm(client_for(workload), "Done."))
        print("content            unrecorded ms  record ms  Agent ms  record ÷  Agent ÷")
        for name in options.contents:
            content, gaps = CONTENTS[name](workload.chance), {arm: [] for arm in arms}
            for _ in range(options.rounds):
                for arm in arms:
                    result = content + " " * random.randrange(1, 4096)  # so that no two runs share it
                    gc.collect()
                    gaps[arm].append(asyncio.run(longest_gap(arm(client_for(workload), result), clock)))
            plain, recorded, agent = map(statistics.median, gaps.values())
            print(
                f"{name:17}  {plain:13.0f}  {recorded:9.0f}  {agent:8.0f}  {recorded / plain:8.2f}  {agent / plain:7.2f}"
            )


if __name__ == "__main__":
    main()
