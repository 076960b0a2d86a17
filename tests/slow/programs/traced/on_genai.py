import os

import exporting
from google import genai
from openinference.instrumentation.google_genai import GoogleGenAIInstrumentor
from opentelemetry import trace

exporting.start()
GoogleGenAIInstrumentor().instrument()
client = genai.Client(api_key="none", http_options={"base_url": os.environ["MODEL_URL"]})
tracer = trace.get_tracer("desk")


def agent(name, prompt, question, tools):
    contents = [{"role": "user", "parts": [{"text": question}]}]
    declared = [{"name": tool, "parameters_json_schema": {"type": "object"}} for tool in tools]
    config = {"system_instruction": prompt, "tools": [{"function_declarations": declared}] if tools else None}
    with tracer.start_as_current_span(name):
        while True:
            reply = client.models.generate_content(model="gemini-2.5-flash", contents=contents, config=config)
            if not reply.function_calls:
                return {"result": reply.text}
            [call] = reply.function_calls
            with tracer.start_as_current_span(call.name, attributes={"openinference.span.kind": "TOOL"}):
                answer = {"name": call.name, "response": tools[call.name](**call.args)}
            contents += [reply.candidates[0].content, {"role": "user", "parts": [{"function_response": answer}]}]


def booker(request):
    return agent("booker", "You book couriers.", request, {})


agent("desk", "You help with parcels.", "Where is my parcel?", {"delay": lambda region: {"days": 3}, "booker": booker})
