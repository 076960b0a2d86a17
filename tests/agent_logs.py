"""Writes logs in the forms that Claude Code and Codex keep, and adds up what a reader should find in them."""

import json
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta


class Log:
    def __init__(self, chance, start=None):
        self.chance, self.lines, self.totals = chance, [], Counter()
        self.now = start or datetime(2026, 6, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(10**7))

    def tick(self, seconds=1.0):
        self.now += timedelta(seconds=seconds)
        return self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def token(self, prefix):
        return f"{prefix}_{self.chance.getrandbits(96):024x}"

    def count(self, calls, read, written):
        self.totals.update(model_calls=1, tool_calls=calls, input_tokens=read, output_tokens=written)

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in self.lines), "utf-8")
        return path


class ClaudeLog(Log):
    def __init__(self, chance, session=None, agent=None, start=None):
        super().__init__(chance, start)
        self.session, self.agent, self.last = session or self.new_id(), agent, None

    def new_id(self):
        return str(uuid.UUID(int=self.chance.getrandbits(128), version=4))

    def line(self, kind, **fields):
        line = {"parentUuid": self.last, "isSidechain": bool(self.agent), "cwd": "/home/dev/shop", "type": kind}
        line |= {"sessionId": self.session, "uuid": self.new_id(), "timestamp": self.tick()} | fields
        self.lines.append(line | ({"agentId": self.agent} if self.agent else {}))
        self.last = line["uuid"]
        return self.last

    def user(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def reply(self, text, *results, model="claude-sonnet-4-6", interleaved=False, **result_fields):
        """With a call to `Read` for each of `results`. A result of None is never given."""
        usage = {"input_tokens": self.chance.randrange(50), "cache_read_input_tokens": self.chance.randrange(90_000)}
        written = self.chance.randrange(2, 900)
        self.count(len(results), sum(usage.values()), written)
        calls = [
            {"type": "tool_use", "id": self.token("toolu"), "name": "Read", "input": {"file_path": f"{number}.py"}}
            for number in range(len(results))
        ]
        message = {"id": self.token("msg"), "role": "assistant", "model": model, "stop_reason": None}
        blocks, waiting = [{"type": "text", "text": text}, *calls], []
        for block, result in zip(blocks, [None, *results], strict=True):
            so_far = usage | {"output_tokens": written if block is blocks[-1] else 1}
            at = self.line("assistant", message=message | {"content": [block], "usage": so_far})
            if result is not None:
                waiting.append((at, {"type": "tool_result", "tool_use_id": block["id"], "content": result}))
            while waiting and (interleaved or block is blocks[-1]):
                self.last, answer = waiting.pop()  # a result names its own call's line, so the chain forks
                self.user([answer], **{"toolUseResult": {"stdout": answer["content"]}} | result_fields)
        return self.last

    def compact(self, summary, **metadata):
        """Each value of `metadata` is given the id of the summary's line, as its anchor."""
        self.line("system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=self.last)
        anchor = {"anchorUuid": self.user(summary, isCompactSummary=True)}
        self.lines[-2]["compactMetadata"] = {name: kept | anchor for name, kept in metadata.items()}


class CodexLog(Log):
    """`counts` says where token counts stand: "after" the reply, "before" it, "last" after its results, or "twice"."""

    def __init__(self, chance, counts="after", start=None, **header):
        super().__init__(chance, start)
        self.counts, self.total, self.thread = counts, Counter(), self.new_id()
        instructions = {"text": "You are a coding agent."}
        header = {"id": self.thread, "timestamp": self.now.isoformat()} | header
        self.line("session_meta", cwd="C:\\work\\shop", base_instructions=instructions, **header)

    def new_id(self):
        return str(uuid.UUID(f"{int(self.now.timestamp() * 1000):012x}7{self.chance.getrandbits(76):019x}"))

    def line(self, kind, seconds=1.0, **payload):
        self.lines.append({"timestamp": self.tick(seconds), "type": kind, "payload": payload})

    def user(self, text, model="gpt-5.4"):
        turn = self.new_id()
        self.line("event_msg", type="task_started", turn_id=turn)
        self.line("turn_context", turn_id=turn, model=model)
        self.line("response_item", type="message", role="user", content=[{"type": "input_text", "text": text}])
        self.line("event_msg", type="user_message", message=text)

    def reply(self, text, *results):
        call_ids = [self.token("call") for _ in results]
        if self.counts == "before":
            self.token_count(len(results))
        self.line("response_item", type="reasoning", summary=[], content=None, encrypted_content=self.token("g"))
        self.line("event_msg", type="agent_message", message=text)
        self.line("response_item", type="message", role="assistant", content=[{"type": "output_text", "text": text}])
        outputs = [
            {"type": "function_call_output", "call_id": call_id, "output": result}
            for call_id, result in zip(call_ids, results, strict=True)
        ]
        for call_id in call_ids:
            self.line("response_item", type="function_call", name="shell", arguments='{"cmd":"ls"}', call_id=call_id)
            if self.counts == "before":
                self.line("response_item", **outputs.pop(0))
        if self.counts in ("after", "twice"):
            self.token_count(len(results))
        for output in outputs:
            self.line("response_item", **output)
        if self.counts == "last":
            self.token_count(len(results))

    def token_count(self, calls=0):
        usage = {"input_tokens": self.chance.randrange(1000, 90_000), "cached_input_tokens": self.chance.randrange(999)}
        usage["output_tokens"] = self.chance.randrange(1, 900)
        self.count(calls, usage["input_tokens"], usage["output_tokens"])
        self.total.update(usage)
        if self.counts == "twice":
            self.line("token_usage_record", response_id=self.token("resp"), usage=usage)
        for _ in range(self.chance.choice([1, 2])):
            info = {"total_token_usage": dict(self.total), "last_token_usage": usage}
            self.line("event_msg", type="token_count", info=info)

    def fork(self, **header):
        """A thread that begins with a copy of this one's lines, under the time of the fork."""
        self.tick()
        child = CodexLog(self.chance, self.counts, self.now, forked_from_id=self.thread, **header)
        child.lines += [line | {"timestamp": child.tick(0.001)} for line in self.lines]
        child.total = self.total.copy()
        return child
