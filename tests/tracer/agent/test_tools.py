import datetime
import functools
from typing import Annotated, Literal

import pydantic
import pytest

from runback import tracer
from runback.tracer.agent.tools import as_tool


class Address(pydantic.BaseModel):
    title: str


def test_the_schema_comes_from_the_signature_and_docstring():
    def ship(
        to: Address,
        speed: Literal["slow", "fast"],
        mode: Literal["air"],
        boxes: Annotated[int, pydantic.Field(ge=1)] = 1,
    ):
        """Ship an order.

        Args:
            speed: How fast.
        """

    spec = tracer.Tool(ship).spec

    assert (spec.name, spec.description) == ("ship", "Ship an order.")
    assert spec.schema["required"] == ["to", "speed", "mode"]
    assert spec.schema["properties"]["speed"] == {
        "description": "How fast.",
        "enum": ["slow", "fast"],
        "type": "string",
    }
    assert spec.schema["properties"]["mode"] == {"enum": ["air"], "type": "string"}
    assert spec.schema["properties"]["boxes"] == {"default": 1, "minimum": 1, "type": "integer"}
    assert spec.schema["$defs"]["Address"]["properties"] == {"title": {"type": "string"}}


def test_arguments_arrive_as_their_annotated_types():
    def book(day: datetime.date, /, to: Address, schema: str = "x", _id: int = 2):
        return day, to, schema, _id

    ready = tracer.Tool(book).prepare({"day": "2026-01-02", "to": {"title": "Home"}})

    assert ready() == (datetime.date(2026, 1, 2), Address(title="Home"), "x", 2)
    with pytest.raises(ValueError, match="day"):
        tracer.Tool(book).prepare({"day": "soon", "to": {"title": "Home"}})


def test_a_json_schema_with_a_function_is_validated_too():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 3}}, "required": ["n"]}
    double = tracer.Tool(lambda n: 2 * n, name="double", description="Twice.", schema=schema)

    assert (double.spec.schema, double.prepare({"n": 2})()) == (schema, 4)
    with pytest.raises(ValueError, match="n: 4 is greater than the maximum"):
        double.prepare({"n": 4})


def test_methods_and_partials_hide_what_is_already_bound():
    class Shop:
        @tracer.tool(read_only=True)
        def find(self, item: str, tenant: str = "a"):
            return item, tenant

    method, partial = as_tool(Shop().find), as_tool(functools.partial(Shop().find, tenant="b"))

    assert (list(method.spec.schema["properties"]), method.read_only) == (["item", "tenant"], True)
    assert (list(partial.spec.schema["properties"]), partial.prepare({"item": "x"})()) == (["item"], ("x", "b"))


def test_a_mistyped_option_is_refused_at_once():
    with pytest.raises(TypeError, match="readonly"):
        tracer.tool(readonly=True)
