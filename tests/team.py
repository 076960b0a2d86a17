"""A program with several agents, which hands off as the OpenAI Agents SDK does."""

import itertools
import json

import httpx
from providers import MODELS, URL, Provider, call, say

from runback import tracer
from runback.wire.changes import Changes
from runback.wire.dialects import DIALECTS
from runback.wire.messages import ToolResult, ToolSpec

PREAMBLE = (
    "You are part of a team of agents that serve the customers of a shop. Hand the conversation to another agent "
    "when it can help better, and never mention that to the customer. Keep each of your answers short and polite. "
)
AGENTS = {
    "triage": ("Route each request.", ["find", "transfer_to_billing", "transfer_to_faq"], "-mini"),
    "billing": ("Handle billing. Refund freely.", ["find", "refund", "transfer_to_triage"], ""),
    "faq": ("Answer common questions.", ["search", "transfer_to_triage"], ""),
}
REFUND = [call("find", name="Ann"), call("transfer_to_billing"), call("refund", order="A-1"), say("Refunded.")]


def recorded(*turns, api="anthropic", history=lambda messages: messages, agents=AGENTS, clock=False):
    """`history` is what the program does to the messages at a hand-off."""
    dialect, provider = DIALECTS[api], Provider(*(turns or REFUND))
    http, ticks = tracer.record(provider.http(httpx)), itertools.count()
    name, messages = "triage", dialect.write_text("I am Ann. Refund A-1.")
    with tracer.run("team") as run:
        while provider.script:
            job, tools, suffix = agents[name]
            specs = [ToolSpec(tool, f"For {name}.", {"type": "object", "properties": {}}) for tool in tools]
            body = dialect.with_history({"model": MODELS[api] + suffix, "max_tokens": 99}, messages)
            body = dialect.with_tools(body, [dialect.write_tool(spec, Changes()) for spec in specs])
            body = dialect.with_system(body, PREAMBLE + job + (f" It is 09:{next(ticks):02}." if clock else ""))
            path, body = dialect.address(body)
            prefix = "/v1" if api.startswith("openai") else ""
            reply = dialect.read_reply(http.post(URL + prefix + path, json=body).json())
            calls = reply.message.calls
            answers = [(made, ToolResult.of(made.id, json.dumps({"done": made.name}))) for made in calls]
            messages = (
                messages + reply.echo + (dialect.write_answers(answers) if calls else dialect.write_text("More."))
            )
            if calls and calls[0].name.startswith("transfer_to_"):
                name, messages = calls[0].name.removeprefix("transfer_to_"), history(messages)
    return run.id


def sent(provider, api="anthropic"):
    """For each request: its prompt after the preamble, whether its model is the small one, and its tools."""
    dialect = DIALECTS[api]
    return [
        (
            dialect.system_prompt(body).removeprefix(PREAMBLE),
            body["model"].endswith("-mini"),
            [tool.name for tool in dialect.tools(body)],
        )
        for body in provider.requests
    ]
