"""Conversations saved as LangChain's messages."""

from random import Random

import pytest
from platform_exports import CLASSES, constructor, conversation, imported

from runback.store.importers.platforms import langchain

HUMAN = {"type": "human", "content": "Hi"}


def javascript(message):
    fields = {key: value for key, value in message.items() if key != "type"}
    return constructor(message) | {"id": ["langchain_core", "messages", CLASSES[message["type"]]], "kwargs": fields}


SPELLINGS = {
    "dumpd": constructor,
    "javascript": javascript,
    "messages_to_dict": lambda message: {"type": message["type"], "data": message},
    "model_dump": lambda message: message,
    "chunks": lambda message: message | {"type": "AIMessageChunk"} if message["type"] == "ai" else message,
}
HOLDERS = {
    "lines": lambda messages: messages,
    "array": lambda messages: [messages],
    "state": lambda messages: {"messages": messages, "account": "private"},
    "snapshot": lambda messages: {"values": {"messages": messages}, "next": []},
    "checkpoint": lambda messages: {"checkpoint": {"channel_values": {"messages": messages}}},
}


def reply(content, model="claude-haiku-4-5", **fields):
    return {"type": "ai", "content": content, "response_metadata": {"model_name": model}} | fields


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_every_spelling_gives_the_same_run(spelling, holder, store):
    random = Random(spelling + holder)
    talk = conversation(random, random.choice(["gpt-4o", "claude-haiku-4-5"]))

    [run] = imported(store, HOLDERS[holder](list(map(SPELLINGS[spelling], talk.messages))))

    talk.check(run)
    assert run.steps[0].request.keys() <= {"model", "system", "messages"}


@pytest.mark.parametrize(
    "thought",
    [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln", "index": 0},
        {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "c2ln"}},
    ],
)
def test_signed_thinking_images_and_failed_tools_are_written_for_the_provider(thought, store):
    image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    use = {"type": "tool_use", "id": "c1", "name": "track", "input": {}}
    asked = reply([thought, use], tool_calls=[{"id": "c1", "name": "track", "args": {}}])
    result = {
        "type": "tool",
        "content": "No such order",
        "tool_call_id": "c1",
        "status": "error",
        "artifact": "private",
    }

    [run] = imported(store, [{"type": "human", "content": [image]}, asked, result])

    question, echo, answer = (message["content"] for message in run.messages)
    assert question == [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}]
    assert echo == [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, use]
    assert answer == [{"type": "tool_result", "tool_use_id": "c1", "content": "No such order", "is_error": True}]


def test_older_messages_give_their_calls_tokens_and_ending(store):
    about = {"model_name": "gpt-4o", "token_usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    asked = reply("", additional_kwargs={"function_call": {"name": "track", "arguments": '{"order": "7"}'}})
    result = {"type": "function", "name": "track", "content": "Utrecht"}
    cut_off = reply("It is in", response_metadata=about | {"finish_reason": "length"})

    [run] = imported(store, [HUMAN, asked | {"response_metadata": about}, result, cut_off])

    assert [(made.arguments, made.result.text) for made in run.tool_calls] == [({"order": "7"}, "Utrecht")]
    assert [step.usage.input for step in run.steps] == [100, 100]
    assert run.failure == "truncated"


def test_a_call_whose_arguments_are_not_json_is_kept(store):
    [run] = imported(
        store, [HUMAN, reply("", "gpt-4o", invalid_tool_calls=[{"id": "c", "name": "track", "args": "{"}])]
    )

    assert [made.arguments for made in run.tool_calls] == ["{"]


def test_a_thread_that_has_grown_updates_its_run(store):
    opening = [HUMAN, reply("Hello")]
    [before] = imported(store, {"thread_id": "1", "values": {"messages": opening}})

    [after] = imported(store, {"thread_id": "1", "values": {"messages": [*opening, HUMAN, reply("Hello again")]}})

    assert after.run_id == before.run_id
    assert after.conversation_id == "1"
    assert len(after.steps) == 2


def test_conversations_that_only_begin_alike_are_separate_runs(store):
    states = [{"messages": [HUMAN, reply("Hello", id="r1"), HUMAN, reply(text)]} for text in ("Yes", "No")]

    assert [run.text for run in imported(store, states)] == ["Yes", "No"]


def test_an_item_that_is_no_message_is_named(store):
    assert imported(store, {"messages": [HUMAN, 7]}, problems=["item 2 of its messages is not a message"]) == []


@pytest.mark.parametrize(
    "value",
    [
        [{"role": "user", "content": "Hi"}],
        {"messages": []},
        [{"type": "system", "content": "Compacted", "uuid": "u", "sessionId": "s"}],
        [{"type": "message", "role": "user", "content": "Hi"}],
        {"values": 3},
        None,
    ],
)
def test_other_formats_are_left_to_their_readers(value):
    assert not langchain.recognises(value)
