import pytest

from runback.runs.assemble import assemble
from runback.runs.records import Ended, Received, Sent
from runback.runs.run import Run
from runback.runs.steps import Call
from runback.wire.messages import ToolCall, ToolResult

RUN = "a" * 18


def test_an_error_under_http_200_fails_the_run_with_the_providers_message():
    events = [
        Sent(run=RUN, step=1, at=1, api="openai", body={"messages": [1, 1]}),
        Received(run=RUN, step=1, api="openai", status=200, body=-1),
        Ended(run=RUN, at=2),
    ]
    pieces = {1: b'{"role":"user","content":"Hi"}', -1: b'{"message":"upstream down","code":502}'}

    run = assemble(RUN, events, pieces)

    assert run.failure == "provider_error"
    assert run.detail == "HTTP 200: upstream down"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"paid": true}', {"paid": True}),
        ("{'paid': True, 'items': (1, None)}", {"paid": True, "items": [1, None]}),
        ("False", False),
        ("1, 2", "1, 2"),
        ("[see above]", "[see above]"),
        ("{1, 2}", "{1, 2}"),
        ("[len('x')]", "[len('x')]"),
    ],
)
def test_a_result_reads_as_json_where_it_is_json_or_a_python_literal(text, value):
    call = Call(1, 1, ToolCall("c1", "look", {}), ToolResult.of("c1", text), None)

    assert call.result_json == value


def test_turns_of_a_conversation_and_trials_of_a_task_are_one_unit():
    assert Run("a", conversation_id="c").unit == Run("b", conversation_id="c").unit
    assert Run("a", tags={"task": "7"}).unit == Run("b", tags={"task": "7"}).unit
    assert Run("a").unit != Run("b").unit
