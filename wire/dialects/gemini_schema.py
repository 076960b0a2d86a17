"""The subset of OpenAPI in which Gemini also takes schemas."""

from typing import Any

from ..jsontext import Json, as_list, as_object, as_text
from .gemini_parts import snake

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_KEYWORDS = {snake(name): name for name in (*_COUNTS, "anyOf", "additionalProperties", "propertyOrdering")}
_KEYWORDS |= {"ref": "$ref", "defs": "$defs"}


def as_json_schema(openapi: Any) -> Json:
    schema = {_KEYWORDS.get(key, key): value for key, value in as_object(openapi).items() if value is not None}
    schema.pop("propertyOrdering", None)
    if kind := as_text(schema.get("type")):
        schema["type"] = kind.lower()
    if "$ref" in schema:
        schema["$ref"] = as_text(schema["$ref"]).replace("#/defs/", "#/$defs/")
    for key in _COUNTS:
        if as_text(schema.get(key)).isdecimal():  # protobuf writes 64-bit integers as text
            schema[key] = int(schema[key])
    for key in ("properties", "$defs"):
        if key in schema:
            schema[key] = {name: as_json_schema(inner) for name, inner in as_object(schema[key]).items()}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = as_json_schema(schema[key])
    if "anyOf" in schema:
        schema["anyOf"] = list(map(as_json_schema, as_list(schema["anyOf"])))
    return _or_null(schema) if schema.pop("nullable", False) else schema


def _or_null(schema: Json) -> Json:
    if as_text(schema.get("type")):
        schema["type"] = [schema["type"], "null"]
    if "anyOf" in schema:
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
    if "enum" in schema:
        schema["enum"] = [*as_list(schema["enum"]), None]
    return schema
