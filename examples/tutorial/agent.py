"""The tutorial's agent, before Runback is added. It answers each line of a file: python agent.py questions.txt"""

import json
import os
import sys
from pathlib import Path

import openai

MODEL = os.environ.get("MODEL", "gpt-4.1-mini")
SYSTEM = "You are a logistics assistant. Use the tools to answer, in one sentence."
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "warehouse_status",
            "description": "Gets a warehouse's delayed shipments.",
            "parameters": {
                "type": "object",
                "properties": {
                    "region": {"type": "string"},
                },
                "required": ["region"],
            },
        },
    }
]
CITIES = {"AMS": "Amsterdam", "RTM": "Rotterdam", "UTR": "Utrecht"}
DELAYED = {"AMS": 4, "RTM": 12, "UTR": 7}


def warehouse_status(region):
    return {"warehouse": CITIES.get(region), "delayed_shipments": DELAYED.get(region, 0)}


def answer(client, question):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    for _ in range(8):
        reply = client.chat.completions.create(
            model=MODEL, messages=messages, tools=TOOLS, temperature=0, max_tokens=100
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = warehouse_status(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    raise RuntimeError("The model gave no answer in eight steps.")


def main():
    client = openai.OpenAI()
    for question in Path(sys.argv[1]).read_text().splitlines():
        print(answer(client, question))


if __name__ == "__main__":
    main()
