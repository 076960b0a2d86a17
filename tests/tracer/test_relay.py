"""What is recorded of a tool so that a rerun can answer it, and how that answer becomes a value again."""

import threading

import pydantic
import pytest
from providers import Provider, ask, call, say

from runback import tracer
from runback.tracer.capture.raised import as_data, as_exception
from runback.tracer.relay import ToolAnswer

SECRET = "sk-ant-api03-" + "aB3x" * 20


class Retry(Exception):
    def __init__(self, *, message):
        super().__init__(message)
        self.message = message


class Order(pydantic.BaseModel):
    id: str


@tracer.tool
def find_order(order_id):
    if order_id == "none":
        raise Retry(message=f"No such order for {SECRET}.")
    return object() if order_id == "odd" else {"order": Order(id=order_id), "password": "hunter2hunter2"}


def client(*turns):
    return tracer.record(Provider(*turns).client("anthropic"))


def test_what_a_tool_gives_to_a_models_code_is_recorded_masked(store, files_holding):
    with tracer.run() as run:
        find_order("before")
        ask(client(say("<code>print(find_order('A-1'))</code>")))
        find_order("A-1")
        find_order("odd")
        with pytest.raises(Retry):
            find_order("none")
    find_order("after")
    returned, raised = store.load(run.id).code_calls
    assert str(returned.call) == 'find_order(order_id="A-1")'
    assert returned.result == {"order": {"id": "A-1"}, "password": "[masked]"}
    assert raised.raised["text"] == "No such order for [masked]."
    assert files_holding(SECRET) == []


def test_a_call_is_not_recorded_unless_it_is_clear_whose_code_made_it(store):
    ask(client(say("I could use find_order(id).")), tools=[{"name": "find_order", "input_schema": {}}])
    find_order("A-1")

    both_asked = threading.Barrier(2)
    model = client(lambda request: (both_asked.wait(), say("find_order('B-2')"))[1])
    threads = [threading.Thread(target=ask, args=(model, question)) for question in ("One?", "Two?")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    find_order("B-2")
    assert [run.code_calls for run in store.load_all()] == [[], [], []]


def test_a_tools_exception_comes_back_as_its_own_class(store):
    with tracer.run() as run:
        ask(client(call("find_order", order_id="none")))
        with pytest.raises(Retry):
            find_order("none")
    again = as_exception(store.load(run.id).steps[0].raised_by(1))
    assert isinstance(again, Retry)
    assert again.message == str(again) == "No such order for [masked]."


@pytest.mark.parametrize("error", [KeyError("a"), OSError(2, "No such file", "x.txt"), ValueError(object())])
def test_an_exception_reads_as_it_did(error):
    again = as_exception(as_data(error))
    assert isinstance(again, type(error))
    assert (type(again).__name__, str(again)) == (type(error).__name__, str(error))


@pytest.mark.parametrize(("module", "name"), [("antigravity", "Error"), ("os", "system"), ("builtins", "SystemExit")])
def test_a_stored_exception_names_no_code_to_import_or_call(module, name):
    assert type(as_exception({"module": module, "class": name, "args": ["x"]})).__bases__ == (Exception,)


def returning(annotation):
    def function():
        pass

    function.__annotations__ = {"return": annotation} if annotation else {}
    return function


@pytest.mark.parametrize(
    ("answer", "annotation", "value"),
    [
        (ToolAnswer('{"id":"A"}', {"id": "A"}), None, {"id": "A"}),
        (ToolAnswer('{"id":"A"}', {"id": "A"}, is_text=True), None, '{"id":"A"}'),
        (ToolAnswer('{"id":"A"}', {"id": "A"}), str, '{"id":"A"}'),
        (ToolAnswer('{"id":"A"}', {"id": "A"}), Order, Order(id="A")),
        (ToolAnswer('"sent"', "sent", is_text=True), None, "sent"),
        (ToolAnswer("(1, 2)", [1, 2]), tuple[int, int], (1, 2)),
        (ToolAnswer("id='A'", "id='A'"), Order, "id='A'"),
        (ToolAnswer("3", 3), "NotDefined", 3),
    ],
)
def test_a_recorded_result_has_the_type_that_the_function_returns(answer, annotation, value):
    assert answer.as_returned_by(returning(annotation)) == value
