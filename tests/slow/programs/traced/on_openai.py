import json
import os

import exporting
from openai import OpenAI
from opentelemetry import trace
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

exporting.start()
OpenAIInstrumentor().instrument()
client = OpenAI(base_url=f"{os.environ['MODEL_URL']}/v1", api_key="none")
tracer = trace.get_tracer("desk")


def agent(name, prompt, question, tools):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
    listed = [{"type": "function", "function": {"name": tool, "parameters": {"type": "object"}}} for tool in tools]
    with tracer.start_as_current_span(name):
        while True:
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=listed).choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages.append(reply.to_dict())
            for call in reply.tool_calls:
                about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.function.name}
                with tracer.start_as_current_span("tool", attributes=about):
                    result = tools[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def booker(request):
    return agent("booker", "You book couriers.", request, {})


agent("desk", "You help with parcels.", "Where is my parcel?", {"delay": lambda region: "3 days", "booker": booker})
