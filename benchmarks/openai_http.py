"""The HTTP library that the installed OpenAI SDK sends with, and a client whose model is a function."""

import json

import httpx
import httpx2
import openai

HTTP = httpx2 if issubclass(openai.DefaultHttpxClient, httpx2.Client) else httpx


def reply_with(message):
    return HTTP.Response(200, json={"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


def client_of(answer):
    """`answer` takes each HTTP request, and no socket is opened."""
    http = HTTP.Client(transport=HTTP.MockTransport(answer))
    return openai.OpenAI(api_key="none", base_url="http://127.0.0.1:9/v1", http_client=http)


def client_making(calls, then_saying):
    """Takes a tool's name and arguments from the list for each reply, and answers while the list is empty."""

    def answer(_request):
        if not calls:
            return reply_with({"role": "assistant", "content": then_saying})
        name, arguments = calls.pop(0)
        function = {"name": name, "arguments": json.dumps(arguments)}
        return reply_with({"role": "assistant", "tool_calls": [{"id": name, "type": "function", "function": function}]})

    return client_of(answer)
