"""A call that goes on from the one before is read as it would be alone, whatever else has changed."""

import json
import random

import pytest
from spanning import chat, export, span, text

from runback.runs.assemble import from_records
from runback.store.importers.drafts import Supplied
from runback.store.importers.traces import read_trace
from runback.store.importers.traces.otlp import read_export
from runback.tracer.masking.redactor import Redactor


def in_the_conventions(model, said, prompt, tools, temperature):
    return chat([text(role, content) for role, content in said], model=model) | {
        "gen_ai.system_instructions": prompt,
        "gen_ai.tool.definitions": json.dumps(tools),
        "gen_ai.request.temperature": temperature,
    }


def flattened(model, said, prompt, tools, temperature):
    attributes = {"openinference.span.kind": "LLM", "llm.model_name": model}
    attributes["llm.invocation_parameters"] = json.dumps({"temperature": temperature})
    for number, (role, content) in enumerate([("system", prompt), *said]):
        attributes[f"llm.input_messages.{number}.message.role"] = role
        attributes[f"llm.input_messages.{number}.message.content"] = content
    return attributes | {f"llm.tools.{number}.tool.json_schema": json.dumps(one) for number, one in enumerate(tools)}


def as_a_whole_request(model, said, prompt, tools, temperature):
    messages = [{"role": role, "content": content} for role, content in [("system", prompt), *said]]
    for message in messages:
        if message["content"] == "Noted.":
            message["note"] = "a field that no API has"
    request = {"model": model, "messages": messages, "temperature": temperature, "user": "ann"}
    request["tools"] = [{"type": "function", "function": one} for one in tools]
    return {"mlflow.spanType": "CHAT_MODEL", "mlflow.spanInputs": json.dumps(request)}


def calls(form, model, chance, count):
    said, prompt, tools, temperature = [("user", "Hello.")], "Be brief.", ["find"], 0.5
    for number in range(1, count + 1):
        defined = [{"name": name, "description": "", "parameters": {"type": "object"}} for name in tools]
        yield span(number, 2 * number, 2 * number + 1, form(model, said, prompt, defined, temperature))
        match chance.randrange(16):
            case 0:
                prompt = f"Be brief {number}."
            case 1:
                tools = [*tools, f"tool_{number}"]
            case 2:
                temperature = number / 100
            case 3:
                said = [*said[:-1], ("user", f"Edited {number}.")]
        said = [*said, ("assistant", f"Reply {number}."), ("user", "Noted." if number == 30 else f"Question {number}.")]


def request_of(one):
    [draft] = read_trace(list(read_export(export(one))), Supplied(Redactor()))
    return from_records(draft.records).steps[0].request


@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-4-6"])
@pytest.mark.parametrize("form", [in_the_conventions, flattened, as_a_whole_request])
def test_each_step_has_the_request_that_its_span_gives_alone(form, model, bring):
    spans = list(calls(form, model, random.Random(1), 40))

    [run] = bring(export(*spans[25:]), export(*spans[:25])).values()

    assert [step.request for step in run.steps] == list(map(request_of, spans))
