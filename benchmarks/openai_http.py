"""The HTTP library that the installed OpenAI SDK sends with, and a client whose model is a function."""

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
