"""One small agent, written in several ways, and traced by LangSmith's or Langfuse's own SDK.

Usage: on_platforms.py PLATFORM MODEL_URL PLATFORM_URL. Each way is one trace, named after its function.
"""

import json
import sys

import anthropic
import openai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.load import dumpd
from langchain_core.messages import messages_to_dict
from langchain_openai import ChatOpenAI

platform, model_url, platform_url = sys.argv[1:]
OPENAI = {"api_key": "test-key", "base_url": f"{model_url}/v1"}
ANTHROPIC = {"api_key": "test-key", "base_url": model_url}
SYSTEM, QUESTION = "Be brief.", {"role": "user", "content": "Where is order 7?"}
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOL = {"name": "track", "description": "Finds a parcel."}


def track(order: str) -> str:
    """Finds a parcel."""
    return '{"city": "Utrecht"}'


def on_langchain(name, model, tool=track):
    agent = create_agent(model, [tool], system_prompt=SYSTEM)
    config = {"run_name": name, "callbacks": callbacks(), "tags": ["shop"], "metadata": {"thread_id": "t-1"}}
    messages = agent.invoke({"messages": [QUESTION]}, config)["messages"]
    forms = {
        "dumpd": dumpd(messages),
        "dict": messages_to_dict(messages),
        "state": {"messages": [message.model_dump() for message in messages]},
    }
    for form, saved in forms.items():
        with open(f"{name}-{form}.json", "w") as file:
            json.dump(saved, file)


def ask_a_colleague(order: str) -> str:
    """Asks another agent."""
    colleague = create_agent(ChatOpenAI(model="gpt-4o", **OPENAI), [track], system_prompt="Track.", name="tracker")
    return colleague.invoke({"messages": [QUESTION]})["messages"][-1].content


def openai_chat():
    create = wrap_openai(openai.OpenAI(**OPENAI)).chat.completions.create
    asked = {"model": "gpt-4o", "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]}
    messages = [{"role": "system", "content": SYSTEM}, QUESTION]
    reply = create(messages=messages, temperature=0.5, **asked).choices[0].message
    result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": traced_track("7")}
    create(messages=[*messages, reply, result], temperature=0.5, **asked)


def openai_responses():
    create = wrap_openai(openai.OpenAI(**OPENAI)).responses.create
    asked = {"model": "gpt-4o", "instructions": SYSTEM, "tools": [{"type": "function", "parameters": SCHEMA} | TOOL]}
    output = create(input=[QUESTION], **asked).output
    result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": traced_track("7")}
    create(input=[QUESTION, *output, result], **asked)


def anthropic_messages():
    create = wrap_anthropic(anthropic.Anthropic(**ANTHROPIC)).messages.create
    asked = {
        "model": "claude-haiku-4-5",
        "max_tokens": 99,
        "system": SYSTEM,
        "tools": [TOOL | {"input_schema": SCHEMA}],
    }
    content = create(messages=[QUESTION], **asked).content
    result = {"type": "tool_result", "tool_use_id": content[-1].id, "content": traced_track("7")}
    create(
        messages=[QUESTION, {"role": "assistant", "content": content}, {"role": "user", "content": [result]}], **asked
    )


def run_on_langchain():
    on_langchain("langchain_openai", ChatOpenAI(model="gpt-4o", temperature=0.5, **OPENAI))
    on_langchain("langchain_responses", ChatOpenAI(model="gpt-4o", use_responses_api=True, **OPENAI))
    on_langchain("langchain_v1", ChatAnthropic(model="claude-haiku-4-5", output_version="v1", **ANTHROPIC))
    on_langchain("langchain_anthropic", ChatAnthropic(model="claude-haiku-4-5", max_tokens=99, **ANTHROPIC))
    on_langchain("langchain_nested", ChatOpenAI(model="gpt-4o", **OPENAI), ask_a_colleague)


if platform == "langsmith":
    from langsmith import Client, traceable, tracing_context
    from langsmith.wrappers import wrap_anthropic, wrap_openai

    client = Client(api_url=platform_url, api_key="test-key", auto_batch_tracing=False, info={})
    callbacks, traced_track = list, traceable(run_type="tool")(track)
    with tracing_context(enabled=True, client=client):
        run_on_langchain()
        for agent in (openai_chat, openai_responses, anthropic_messages):
            traceable(agent)()
else:
    from langfuse import Langfuse, observe
    from langfuse.langchain import CallbackHandler

    def callbacks():
        return [CallbackHandler()]

    def wrap_openai(client):
        import langfuse.openai  # noqa: F401  (importing it patches the SDK)

        return client

    client = Langfuse(base_url=platform_url, public_key="test-key", secret_key="test-key")
    traced_track = observe(as_type="tool")(track)
    run_on_langchain()
    for agent in (openai_chat, openai_responses):
        observe(agent)()
client.flush()
