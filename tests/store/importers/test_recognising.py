import json

import pytest

from runback import replay
from runback.store import import_files
from runback.store.importers.foreign_fields import without_foreign_fields
from runback.wire.dialects import DIALECTS

CHAT = [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Here."}]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (lines(*({"level": "info", "msg": number} for number in range(500))), "its fields are level, msg"),
        (lines({"a": 1}, {"b": 1}, {"c": 1}), "other 2 records"),
        (b"Starting up\n" * 500, "it is not JSON"),
        (b"id,name,input,output\n1,a,{},b\n", "CSV"),
        (b"PAR1\x15\x04\xff", "Parquet"),
        (lines(*[{"display": "hello", "pastedContents": {}}] * 9), "~/.claude/projects"),
        (lines({"type": "thread.started", "thread_id": "a"}, {"type": "turn.started"}), "codex exec --json"),
        (lines({"sessionId": "a", "projectHash": "b", "messages": [{"type": "user"}]}), "Gemini CLI"),
        (json.dumps([{"mapping": {}, "current_node": "a"}] * 9).encode(), "ChatGPT"),
        (lines({"log": {"entries": []}}), "HAR"),
        (lines(*[{"level": "info", "message": "Started"}] * 9), "its fields are level, message"),
        (lines({"input": "2 + 2", "target": "4"}), "its fields are input, target"),
        (lines({"message": "Unauthorized"}), "a server's error"),
        (lines({"data": None, "total": 0, "errors": [{"code": 404}]}), "a server's error"),
        (lines({"type": "user", "sessionId": "a", "uuid": "b", "message": {"parts": [{"text": "Hi"}]}}), "Qwen Code"),
        (lines(*({"role": message["role"], "message": message} for message in CHAT)), "Cursor"),
        (lines({"type": "session"}, *({"type": "message", "message": message} for message in CHAT)), "Pi's"),
        (lines({"role": "user", "text": "Where?"}, {"role": "assistant", "text": "Here."}), "no API has: text"),
    ],
)
def test_a_file_that_cannot_be_read_gets_one_message_that_names_it(content, named, tmp_path):
    (tmp_path / "file").write_bytes(content)

    [problem] = import_files("file").problems

    assert named in problem


def test_a_fault_of_many_records_is_told_once_beside_the_good_ones(tmp_path):
    (tmp_path / "file").write_bytes(lines({"messages": CHAT}, *[{"level": "info"}] * 50))

    result = import_files("file")

    assert len(result.added) == 1
    assert len(result.problems) == 1
    assert "49 more records" in result.problems[0]


def test_notes_beside_a_conversation_are_left_out_and_never_sent(tmp_path, store):
    notes = {"answer": "private", "metadata": {"answer": "private"}}
    (tmp_path / "file").write_bytes(lines({"model": "gpt-4o", "messages": [*CHAT, CHAT[0]], "temperature": 0} | notes))

    result = import_files("file")

    assert len(store.load("last").steps) == 1
    assert replay.dry_run("last").request == {"model": "gpt-4o", "messages": CHAT[:1], "temperature": 0}
    assert "answer, metadata" in result.notes[0]


@pytest.mark.parametrize("saved", [lambda rows: lines(*rows), lines, lambda rows: lines({"messages": rows})])
def test_notes_on_a_message_are_left_out_and_never_sent(saved, tmp_path):
    notes = {"type": "text", "messageId": "m", "reward": 1}
    (tmp_path / "file").write_bytes(saved([message | notes for message in CHAT * 2]))

    result = import_files("file", model="gpt-4o")

    assert replay.dry_run("last", from_step=2).request["messages"] == [*CHAT, CHAT[0]]
    assert "message_id, reward, type" in result.notes[0]


def test_every_field_of_the_public_requests_is_known_as_a_requests(cassettes):
    for api, dialect in DIALECTS.items():
        requests = [exchange["request"] for exchanges in cassettes(api).values() for exchange in exchanges]
        left_out = {name for sent in requests for name in without_foreign_fields(sent, dialect, {})[1]}
        assert left_out == set()


def test_tools_are_drafted_from_the_calls_and_hold_none_of_their_values(tmp_path, cli):
    def turn(number, **arguments):
        call = {"type": "tool_use", "id": f"c{number}", "name": "find", "input": arguments}
        result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": "None."}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]

    history = [CHAT[0], *turn(1, name="Ada", limit=3), *turn(2, name="Bo", tags=["x"]), CHAT[1]]
    (tmp_path / "file").write_bytes(lines(history))
    import_files("file", model="claude-sonnet-4-6")

    assert "--tools" in cli("replay", "last", "--dry-run").stderr
    assert "--as tools" in cli("replay", "last", status=2).stderr
    assert "drafted" in cli("export", "--as", "tools", "-o", "tools.json").stderr

    [tool] = replay.dry_run("last", tools="tools.json").request["tools"]
    assert tool["input_schema"] == {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "limit": {"type": "number"},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["name"],
    }
