"""Recording conversations of several user turns, and replaying runs on a scripted model."""

from providers import Provider, ask

from runback import replay, tracer


def rerun(run, *turns, **options):
    return replay.replay(run, client=Provider(*turns).client("anthropic"), **options)


def conversation(*turns, result="ok"):
    """Records the model's turns in one run, with a user who speaks after each answer."""
    provider = Provider(*turns)
    client = tracer.record(provider.client("anthropic"))
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("look", "pay", "login")]
    messages = [{"role": "user", "content": "Hello."}]
    with tracer.run() as run:
        while provider.script:
            blocks = ask(client, messages=messages, tools=tools).to_dict()["content"]
            calls = [block for block in blocks if block["type"] == "tool_use"]
            results = [{"type": "tool_result", "tool_use_id": call["id"], "content": result} for call in calls]
            messages.append({"role": "assistant", "content": blocks})
            messages.append({"role": "user", "content": results or f"Go on, {len(messages)}."})
    return run.id


def changes_of(result, kind):
    return [change.detail for change in result.changes if change.kind == kind]
