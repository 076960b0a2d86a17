"""Made-up conversations, spelled as LangChain, Langfuse and LangSmith save them."""

import json
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from runback.store.importing import import_files

SYSTEM = "Be brief."
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "track", "description": "Finds a parcel.", "parameters": SCHEMA}}
TEXTS = ["In Utrecht.", '{"city": "Łódź"}', "[1, 2]", "two\nlines", '"quoted" first', "42", '{"role": "admin"}']
CLASSES = {"system": "SystemMessage", "human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}


@dataclass
class Conversation:
    messages: list  # as `model_dump` gives them

    @property
    def turns(self):
        """Each reply, with the messages before it."""
        return [(self.messages[:n], message) for n, message in enumerate(self.messages) if message["type"] == "ai"]

    def check(self, run):
        replies = [reply for _, reply in self.turns]
        assert len(run.steps) == len(run.branch()) == len(replies)
        assert [step.usage.input for step in run.steps] == [r["usage_metadata"]["input_tokens"] for r in replies]
        assert [step.usage.output for step in run.steps] == [r["usage_metadata"]["output_tokens"] for r in replies]
        assert {step.usage.cache_read for step in run.steps} == {64}
        calls = [(call["name"], call["args"]) for reply in replies for call in reply["tool_calls"]]
        assert [(made.name, made.arguments) for made in run.tool_calls] == calls
        results = [message["content"] for message in self.messages if message["type"] == "tool"]
        assert [made.result.text for made in run.tool_calls] == results
        assert run.text == replies[-1]["content"]
        assert run.steps[-1].dialect.system_prompt(run.steps[-1].request) == SYSTEM


def conversation(random=None, model="gpt-4o"):
    """Without `random`, one call and then the answer."""
    pick = random.choice if random else lambda choices: choices[0]
    messages = [{"type": "system", "content": SYSTEM}, {"type": "human", "content": "Where is order 7?"}]
    for turn in range(pick([1, 0, 3]), -1, -1):
        count = pick([1, 2]) if turn else 0
        calls = [{"name": "track", "args": {"order": f"{n}"}, "id": f"call_{turn}_{n}"} for n in range(count)]
        usage = {"input_tokens": pick([100, 250]), "output_tokens": pick([10, 30])}
        usage |= {"input_token_details": {"cache_read": 64}, "output_token_details": {"reasoning": 4}}
        reply = {"type": "ai", "content": "" if calls else pick(TEXTS), "tool_calls": calls, "usage_metadata": usage}
        messages.append(reply | {"response_metadata": {"model_name": model}})
        messages += [{"type": "tool", "content": pick(TEXTS), "tool_call_id": call["id"]} for call in calls]
    return Conversation(messages)


def constructor(message):
    path = ["langchain", "schema", "messages", CLASSES[message["type"]]]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": message}


def time_at(second):
    return (datetime(2026, 3, 1) + timedelta(seconds=second)).isoformat()


def observations(talk, trace="t1"):
    """As Langfuse's API gives them, for LangChain's callback handler."""

    def logged(message):
        role = {"human": "user", "ai": "assistant"}.get(message["type"], message["type"])
        return {"role": role} | {
            key: message[key] for key in ("content", "tool_calls", "tool_call_id") if key in message
        }

    def row(name, kind, start, end, **fields):
        times = {"startTime": time_at(start) + "Z", "endTime": time_at(end) + "Z"}
        return {"id": f"{trace}-{name}-{start}", "traceId": trace, "name": name, "type": kind} | times | fields

    rows = [row("support", "CHAIN", 0, 99)]
    for turn, (sent, reply) in enumerate(talk.turns):
        start, usage = 10 * turn + 1, reply["usage_metadata"]
        details = {"input": usage["input_tokens"] - 64, "input_cache_read": 64, "output_reasoning": 4}
        details |= {"output": usage["output_tokens"] - 4, "total": usage["input_tokens"] + usage["output_tokens"]}
        node = row("agent", "AGENT", start, start + 3, metadata={"langgraph_node": "agent"})
        call = row("ChatOpenAI", "GENERATION", start + 1, start + 2, parentObservationId=node["id"])
        call |= {"input": [*map(logged, sent), {"role": "tool", "content": TOOL}], "output": logged(reply)}
        call |= {"model": reply["response_metadata"]["model_name"], "usageDetails": details}
        rows += [node | {"parentObservationId": rows[0]["id"]}, call | {"costDetails": {"total": 0.25}}]
    return rows


def runs(talk, trace="00000000-0000-0000-0000-000000000001"):
    """As LangSmith's `list_runs` gives them, for LangChain."""

    def row(name, kind, start, end, parent=None, **fields):
        run_id = f"{trace[:-8]}{start:04}{trace[-4:]}"
        order = f"20260301T0000{start:02}000000Z{run_id}"
        place = {"id": run_id, "trace_id": trace, "parent_run_id": parent and parent["id"]}
        place["dotted_order"] = f"{parent['dotted_order']}.{order}" if parent else order
        return place | {"name": name, "run_type": kind, "start_time": time_at(start), "end_time": time_at(end)} | fields

    rows = [row("support", "chain", 0, 99, tags=["beta"], extra={"metadata": {"session_id": "s1", "plan": "pro"}})]
    for turn, (sent, reply) in enumerate(talk.turns):
        settings = {"model": reply["response_metadata"]["model_name"], "tools": [TOOL], "_type": "chat"}
        call = row("ChatOpenAI", "llm", 10 * turn + 1, 10 * turn + 2, rows[0], extra={"invocation_params": settings})
        call["inputs"] = {"messages": [list(map(constructor, sent))]}
        call["outputs"] = {"generations": [[{"text": reply["content"], "message": constructor(reply)}]]}
        rows.append(call | {"total_cost": "0.25"})
    return rows


def snake_case(row):
    return {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in row.items()}


def imported(store, *documents, problems=()):
    """Each list is a file of lines, and anything else a file of one document. Gives the runs."""
    paths = [Path(f"export-{number}.json") for number in range(len(documents))]
    for path, document in zip(paths, documents, strict=True):
        lines = document if isinstance(document, list) else [document]
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    result = import_files(paths, store=store)
    assert len(result.problems) == len(problems), result.problems
    for problem, expected in zip(result.problems, problems, strict=True):
        assert expected in problem
    return [store.load(run_id) for run_id in result.run_ids]


def scattered(random, rows):
    """In any order, some twice, over up to three files of lines or of one array."""
    rows = rows + random.sample(rows, random.randint(0, len(rows)))
    random.shuffle(rows)
    count = random.randint(1, min(3, len(rows)))
    return [random.choice([rows[n::count], [rows[n::count]]]) for n in range(count)]


def labels(run):
    return {label.name: (label.passed, label.score, label.category) for label in run.labels}
