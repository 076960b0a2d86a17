"""The proxy's server, between a plain HTTP client and an upstream on loopback."""

import json

import httpx2
import pytest
from providers import Provider, say

from runback.tracer.proxy.messages import Answer, Forward
from runback.tracer.proxy.server import Proxy

QUESTION = {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(scope="module")
def proxy():
    with Proxy() as started:
        yield started


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False) as client:
        yield client


def messages_url(child):
    return child.environment["ANTHROPIC_BASE_URL"] + "/v1/messages"


def test_each_child_reaches_its_own_handler_with_the_upstreams_url(proxy, http):
    def answering(name):
        async def handle(request):
            return Answer(200, "text/plain", f"{name} {request.url}".encode())

        return handle

    with proxy.child(answering("one")) as one, proxy.child(answering("two")) as two:
        assert http.post(messages_url(one) + "?beta=true").text == "one http://127.0.0.1:9/v1/messages?beta=true"
        assert http.post(two.own_url + "/tool").text == "two /tool"
    assert http.post(messages_url(one)).status_code == 403


def test_a_handler_can_forward_a_changed_body(proxy, http):
    async def lengthen(request):
        return Forward(request._replace(body=json.dumps(json.loads(request.body) | {"max_tokens": 1000}).encode()))

    provider = Provider(say("Hi"))
    with provider.listening() as url, proxy.child(lengthen, {"ANTHROPIC_BASE_URL": url}) as child:
        response = http.post(messages_url(child), json=QUESTION, headers={"x-api-key": "dummy"})

    assert response.json()["content"][0]["text"] == "Hi"
    assert provider.requests == [QUESTION | {"max_tokens": 1000}]
    assert provider.headers[0]["x-api-key"] == "dummy"
