"""Tools: Python functions that a model may call."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypedDict, TypeVar, Unpack, overload

from ...wire import extras
from ...wire.jsontext import Json, without
from ...wire.messages import ToolSpec
from .. import relay
from ..capture import code_calls, current, joining
from ..capture.timing import ToolTiming
from ..never_raise import harmless

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = "__runback_tool__"
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_UNNAMED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Tool:
    """A function with the definition that the model sees: from its signature and docstring, or from `schema`.

    `read_only` says whether it changes anything, which decides whether a replay may run it.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Json | None = None,
        read_only: bool | None = None,
    ) -> None:
        extras.require("agent")
        import docstring_parser
        import jsonschema.validators
        import referencing

        if not callable(function):
            raise TypeError(f"A tool must be a function or a tracer.Tool, not {type(function).__name__}.")
        named = function.func if isinstance(function, functools.partial) else function
        self.function, self.read_only = function, read_only
        self.name: str = name or getattr(named, "__name__", type(named).__name__)
        documented = docstring_parser.parse(inspect.getdoc(named) or "")
        self._model: Any = None
        if schema is None:
            self._model = _arguments_model(function, {arg.arg_name: arg.description for arg in documented.params})
            schema = dict(_without_titles(self._model.model_json_schema()))
        validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        try:
            validator.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"The schema of {self.name} is not valid: {error.message}") from None
        self._validator = validator(schema, registry=referencing.Registry())  # an empty registry fetches nothing
        self.spec = ToolSpec(
            self.name, (documented.description or "").strip() if description is None else description, schema
        )
        if relay.ADDRESS and not hasattr(named, _OPTIONS):
            self.function = _relayed(function, self.name, read_only)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def prepare(self, arguments: Any) -> Callable[[], Any]:
        """The call, ready to run. Raises ValueError, in words meant for the model, if the arguments do not fit."""
        if not isinstance(arguments, dict):
            raise ValueError("the arguments are not a JSON object")
        if faults := [_located(e.absolute_path, e.message) for e in self._validator.iter_errors(arguments)]:
            raise ValueError("; ".join(faults[:5]))
        if self._model is None:
            return functools.partial(self.function, **arguments)
        import pydantic

        try:
            parsed = self._model.model_validate(arguments)
        except pydantic.ValidationError as error:
            raise ValueError("; ".join(_located(fault["loc"], fault["msg"]) for fault in error.errors()[:5])) from None
        given = {field.alias: getattr(parsed, key) for key, field in self._model.model_fields.items()}
        parameters = inspect.signature(self.function).parameters.values()
        positional = [given.pop(p.name) for p in parameters if p.kind is p.POSITIONAL_ONLY]
        return functools.partial(self.function, *positional, **given, **(parsed.model_extra or {}))


def as_tool(given: "Tool | Callable[..., Any]", name: str | None = None) -> Tool:
    options: Json = getattr(given, _OPTIONS, {}) | ({"name": name} if name else {})
    return given if isinstance(given, Tool) else Tool(given, **options)


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    schema: Json | None
    read_only: bool | None


@overload
def tool(function: _Function, /, **options: Unpack[ToolOptions]) -> _Function: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[_Function], _Function]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Marks a function as a tool, with the options of `Tool`.

    It stays an ordinary function. When your own loop or a framework calls it for the model, the call is timed.
    In a rerun of the program it is answered from the recording, and runs only if `--live` allows it.
    """
    inspect.signature(Tool).bind(function, **options)
    if function is None:
        return functools.partial(tool, **options)
    name, read_only = options.get("name") or function.__name__, options.get("read_only")
    signature, writes = inspect.signature(function), read_only is False
    if name not in code_calls.tool_names:
        code_calls.tool_names.append(name)

    @harmless
    def start(args: tuple[Any, ...], kwargs: Json) -> ToolTiming | code_calls.CodeCall | None:
        arguments = _by_name(signature, args, kwargs)
        if recorder := current.recorder():
            waiting = recorder.claim(name, arguments)
            claimed = waiting and (recorder, waiting)
        else:
            claimed = joining.claim(name, arguments)
        return ToolTiming(*claimed, writes=writes) if claimed else code_calls.find(name, arguments, recorder)

    def timed(*args: Any, **kwargs: Any) -> Any:
        with start(args, kwargs) or ToolTiming() as timing:
            value = function(*args, **kwargs)
            timing.returned(value)
            return value

    async def timed_coroutine(*args: Any, **kwargs: Any) -> Any:
        with start(args, kwargs) or ToolTiming() as timing:
            value = await function(*args, **kwargs)
            timing.returned(value)
            return value

    if relay.ADDRESS:
        wrapper = _relayed(function, name, read_only)
    else:
        wrapper = functools.wraps(function)(timed_coroutine if inspect.iscoroutinefunction(function) else timed)
    setattr(wrapper, _OPTIONS, options)
    return wrapper


def _relayed(function: Callable[..., Any], name: str, read_only: bool | None) -> Callable[..., Any]:
    """The function as it is in a rerun, which answers its calls or else lets it run."""
    signature = inspect.signature(function)

    def answered(*args: Any, **kwargs: Any) -> Any:
        answer = relay.ask_for_tool(name, _by_name(signature, args, kwargs), read_only)
        return answer.as_returned_by(function) if answer else function(*args, **kwargs)

    async def answered_coroutine(*args: Any, **kwargs: Any) -> Any:
        import asyncio

        answer = await asyncio.to_thread(relay.ask_for_tool, name, _by_name(signature, args, kwargs), read_only)
        return answer.as_returned_by(function) if answer else await function(*args, **kwargs)

    return functools.wraps(function)(answered_coroutine if inspect.iscoroutinefunction(function) else answered)


def _by_name(signature: inspect.Signature, args: tuple[Any, ...], kwargs: Json) -> Json:
    """Arguments beyond the named ones are kept under their position."""
    names = [name for name, parameter in signature.parameters.items() if parameter.kind in _POSITIONAL]
    return {names[at] if at < len(names) else str(at): value for at, value in enumerate(args)} | kwargs


def _arguments_model(function: Callable[..., Any], descriptions: dict[str, str | None]) -> Any:
    import pydantic

    parameters = inspect.signature(function, eval_str=True).parameters.values()
    bound = function.keywords if isinstance(function, functools.partial) else {}
    fields: dict[str, Any] = {}
    # Fields go by alias, so that a parameter may be called `schema`, `json` or `_id`.
    for index, parameter in enumerate(p for p in parameters if p.kind not in _UNNAMED and p.name not in bound):
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        described = {"description": text} if (text := descriptions.get(parameter.name)) else {}
        named = pydantic.Field(alias=parameter.name, **described)  # type: ignore[call-overload]
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"field_{index}"] = (Annotated[annotation, named], default)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    config = pydantic.ConfigDict(extra="allow" if takes_any else "forbid")
    return pydantic.create_model("Arguments", __config__=config, **fields)


def _without_titles(schema: Any) -> Any:
    """Pydantic's titles repeat the names, and every step would pay for them."""
    if isinstance(schema, list):
        return [_without_titles(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = without(schema, "title")
    for key, value in plain.items():
        if key in ("properties", "$defs"):
            plain[key] = {name: _without_titles(inner) for name, inner in value.items()}
        elif key not in ("default", "enum", "const", "examples"):
            plain[key] = _without_titles(value)
    return without(plain, "const") | {"enum": [plain["const"]]} if "const" in plain else plain


def _located(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message
