"""Who the proxy answers, where it forwards to, and what a handler can do."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from providers import Provider, say

from runback.tracer.capture import proxied
from runback.tracer.proxy.messages import Answer, Forward
from runback.tracer.proxy.server import Child
from runback.tracer.proxy.upstreams import direct_to_loopback, upstreams

QUESTION = {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
GATEWAY = "http://127.0.0.1:9/gateway"


def messages_url(child):
    return child.environment["ANTHROPIC_BASE_URL"] + "/v1/messages"


def answering(name):
    """A handler that forwards nothing."""

    async def handle(request):
        return Answer(200, "text/plain", f"{name} {request.url}".encode())

    return handle


def test_each_child_reaches_its_own_handler_with_the_upstreams_url(proxy, http):
    with proxy.child(answering("one")) as one, proxy.child(answering("two")) as two:
        assert http.post(messages_url(one) + "?beta=true").text == "one http://127.0.0.1:9/v1/messages?beta=true"
        assert http.post(two.own_url + "/tool").text == "two /tool"
    assert http.post(messages_url(one)).status_code == 403


def test_a_handler_can_forward_a_changed_body(proxy, http):
    async def lengthen(request):
        return Forward(request._replace(body=json.dumps(json.loads(request.body) | {"max_tokens": 1000}).encode()))

    provider = Provider(say("Hi"))
    with provider.listening() as url, proxy.child(lengthen, {"ANTHROPIC_BASE_URL": url}) as child:
        response = http.post(messages_url(child), json=QUESTION)

    assert response.json()["content"][0]["text"] == "Hi"
    assert provider.requests == [QUESTION | {"max_tokens": 1000}]


def test_only_the_childs_secret_and_its_own_upstreams_are_answered(proxy, http):
    with Provider(say("Hi")).listening() as other, proxy.child(answering("child")) as child:
        server, secret = child.url.rsplit("/", 1)
        refused = [
            f"{server}/v1/messages",
            messages_url(child).replace(secret, secret[::-1]),
            child.url,
            proxied.through(child.url, other),
            f"{child.url}/http/127.0.0.1:9@{other.removeprefix('http://')}/",
            f"{child.url}/https/127.0.0.1:9/",
        ]

        assert [http.post(url).status_code for url in refused] == [403] * len(refused)


def test_anthropics_address_without_its_version_means_the_same_as_it_does_to_vercels_sdk(proxy, http):
    with proxy.child(answering("to"), {}) as child:
        for path in ("/messages", "/v1/messages"):
            answer = http.post(child.environment["ANTHROPIC_BASE_URL"] + path)
            assert answer.text == "to https://api.anthropic.com/v1/messages"


@given(
    st.sampled_from(["http", "https"]),
    st.sampled_from(["", "user:p%40ss@"]),
    st.sampled_from(["api.example", "127.0.0.1:8", "[::1]:8"]),
    st.from_regex(r"(/[a-z%@:]{0,5}){0,3}(\?[a-z]=http://b@c)?", fullmatch=True),
)
def test_an_address_behind_two_proxies_is_read_back_without_their_secrets(monkeypatch, scheme, user, host, path):
    outer, inner = "http://127.0.0.1:1/aaaa", "http://127.0.0.1:2/bbbb"
    monkeypatch.setenv(proxied.VARIABLE, f"{inner} {outer}")

    address = proxied.through(inner, proxied.through(outer, f"{scheme}://{user}{host}{path}"))

    assert address.startswith(f"http://{user}127.0.0.1:2/bbbb/")
    assert proxied.original(address) == f"{scheme}://{host}{path}"


def test_a_variable_that_is_unset_stands_for_the_vendor_only_where_there_is_one():
    urls = upstreams({"AZURE_OPENAI_ENDPOINT": GATEWAY})

    assert urls["OPENAI_BASE_URL"] == "https://api.openai.com/v1"
    assert urls["AZURE_OPENAI_ENDPOINT"] == GATEWAY
    assert "GOOGLE_VERTEX_BASE_URL" not in urls


def test_the_vendors_address_never_outranks_a_frameworks_own_variable():
    urls = upstreams({"OPENAI_API_BASE": GATEWAY})

    assert urls["OPENAI_API_BASE"] == GATEWAY
    assert "OPENAI_BASE_URL" not in urls


@pytest.mark.parametrize(
    ("file", "text", "is_taken"),
    [
        (".env", "KEY=1\r\nexport OPENAI_BASE_URL = x\r\n", False),
        (".env.local", "\ufeffOPENAI_API_BASE=x", False),
        ("service/.env", "OPENAI_BASE_URL=x", False),
        (".env", "# OPENAI_BASE_URL=x", True),
        (".env.example", "OPENAI_BASE_URL=x", True),
    ],
)
def test_the_vendors_address_never_outranks_one_in_an_env_file(file, text, is_taken, tmp_path):
    (tmp_path / "service").mkdir()
    (tmp_path / file).write_bytes(text.encode())

    assert ("OPENAI_BASE_URL" in upstreams({})) == is_taken
    assert upstreams({"OPENAI_BASE_URL": GATEWAY})["OPENAI_BASE_URL"] == GATEWAY


@pytest.mark.parametrize(
    ("variable", "header", "key", "is_the_vendors"),
    [
        ("OPENAI_BASE_URL", b"authorization", b"Bearer sk-proj-dummy", True),
        ("OPENAI_BASE_URL", b"authorization", b"Bearer sk-dummyT3BlbkFJdummy", True),
        ("OPENAI_BASE_URL", b"authorization", b"Bearer sk-or-v1-dummy", False),
        ("ANTHROPIC_BASE_URL", b"authorization", b"Bearer sk-ant-oat01-dummy", True),
        ("ANTHROPIC_BASE_URL", b"x-api-key", b"sk-ant-api03-dummy", True),
        ("ANTHROPIC_BASE_URL", b"x-api-key", b"a-gateways-key", False),
    ],
)
def test_an_address_that_was_only_assumed_gets_no_other_servers_key(variable, header, key, is_the_vendors):
    """Only the decision is asked for, so nothing is sent."""
    vendor = upstreams({})[variable]

    async def forward(request):
        return Forward(request)

    def decide(environment):
        child = Child("http://127.0.0.1:9/secret", forward, environment, redirect=True)
        return asyncio.run(child.decide("GET", f"{vendor}/models", [(header, key)], b""))

    assumed = decide({})
    assert isinstance(assumed, Forward) == is_the_vendors
    assert is_the_vendors or f"Export {variable}" in assumed.body.decode()
    assert isinstance(decide({variable: vendor}), Forward)


def test_bedrock_is_taken_over_only_with_an_api_key_since_a_signature_would_break():
    signed = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": GATEWAY}

    assert "AWS_ENDPOINT_URL_BEDROCK_RUNTIME" not in upstreams(signed)
    assert signed.items() <= upstreams(signed | {"AWS_BEARER_TOKEN_BEDROCK": "dummy"}).items()


def test_the_program_reaches_the_proxy_without_a_networks_proxy():
    assert direct_to_loopback({"NO_PROXY": ".corp"}) == {"no_proxy": ".corp,127.0.0.1", "NO_PROXY": ".corp,127.0.0.1"}
    assert direct_to_loopback({"no_proxy": "*"}) == {}
