"""Which spans describe the same model call.

A framework, a library and the SDK can each trace one call, so it has a span for each layer. A span's *wrapper* is the
model span of the next layer out: the one that it lies in, or one that ran at the same time and tells of the same call.
A wrapper around one call is a layer of that call. A wrapper around several is no call at all.
"""

from dataclasses import dataclass, field, replace

from ....wire.jsontext import without
from .figures import FIGURE_ATTRIBUTES, model_of, response_id, usage_of
from .span import Span
from .tree import Node

_CLOCK_ERROR_NS = 2 * 10**6  # JavaScript's SDK rounds a span's start down to the millisecond


@dataclass(eq=False)
class Call:
    """One attempt at a model call."""

    node: Node  # of its innermost span, which times it best
    layers: list[Span]  # the outermost first
    error: str | None
    has_tokens: bool


@dataclass(eq=False)
class _Layer:
    node: Node
    model: str | None
    response_id: str | None
    output: int | None
    wrapper: "_Layer | None" = None
    inside: list["_Layer"] = field(default_factory=list)
    alongside: list["_Layer"] = field(default_factory=list)  # within its time, but with other tokens

    @classmethod
    def of(cls, node: Node) -> "_Layer":
        attributes = node.span.attributes
        return cls(node, model_of(attributes), response_id(attributes), usage_of(attributes).output or None)

    @property
    def span(self) -> Span:
        return self.node.span


def model_calls(nodes: list[Node]) -> list[Call]:
    """In the order in which they began."""
    layers = {node: _Layer.of(node) for node in nodes if node.kind == "model"}
    running: list[_Layer] = []
    for layer in layers.values():
        running = [other for other in running if other.span.end_ns > layer.span.start_ns]
        linked = layer.node.model and layers[layer.node.model]
        layer.wrapper = linked if linked and not _only_overlaps(linked, layer) else None
        while beside := _wrapper_among([other for other in running if other.wrapper is layer.wrapper], layer):
            layer.wrapper = beside
        if layer.wrapper:
            layer.wrapper.inside.append(layer)
        running.append(layer)

    outermost = [layer for layer in layers.values() if not layer.wrapper]
    downwards = list(outermost)
    for layer in downwards:
        downwards += layer.inside
    calls: dict[_Layer, list[Call]] = {}
    for layer in reversed(downwards):
        calls[layer] = _calls_of(layer, [call for inner in layer.inside for call in calls.pop(inner)])
    order = {node: number for number, node in enumerate(layers)}
    return sorted((call for layer in outermost for call in calls[layer]), key=lambda call: order[call.node])


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def _only_overlaps(outer: _Layer, inner: _Layer) -> bool:
    """A stream's span can stay current while the program makes another call, which then hangs under it."""
    began_later = outer.span.ms > 0 and inner.span.start_ns > outer.span.end_ns + _CLOCK_ERROR_NS
    is_same_layer = (outer.span.scope, outer.span.name) == (inner.span.scope, inner.span.name)
    is_other_reply = _differ(outer.response_id, inner.response_id) and _differ(outer.output, inner.output)
    return began_later or (is_same_layer and is_other_reply)


def _wrapper_among(running: list[_Layer], layer: _Layer) -> _Layer | None:
    """Of several that fit, as when calls run in parallel, one that is still free and ends closest to the layer."""
    fitting: list[_Layer] = []
    for other in running:
        if _is_same_reply(other, layer):
            return other
        if not _could_wrap(other, layer):
            continue
        if _differ(other.output, layer.output) or _differ(other.response_id, layer.response_id):
            other.alongside.append(layer)
        else:
            fitting.append(other)

    def misfit(other: _Layer) -> tuple[bool, int]:
        is_taken = any(not inner.span.error for inner in other.inside)
        return is_taken, abs(other.span.end_ns - layer.span.end_ns)

    return min(fitting, key=misfit, default=None)


def _is_same_reply(outer: _Layer, inner: _Layer) -> bool:
    """Some servers give every reply the same id, so an equal id is not enough."""
    return (
        outer.response_id is not None
        and outer.response_id == inner.response_id
        and not _differ(outer.output, inner.output)
        and (outer.span.scope, outer.span.name) != (inner.span.scope, inner.span.name)
        and (outer.node.tool is inner.node.tool or not (outer.node.parent and inner.node.parent))
        and not (inner.node.tool and inner.node.tool.lies_in(outer.node))
    )


def _could_wrap(outer: _Layer, inner: _Layer) -> bool:
    if outer.span.scope == inner.span.scope or inner.span.end_ns > outer.span.end_ns + _CLOCK_ERROR_NS:
        return False
    if outer.model and inner.model and outer.model not in inner.model and inner.model not in outer.model:
        return False
    if (outer.node.tool, outer.node.agent) == (inner.node.tool, inner.node.agent):
        return True
    return not (outer.node.parent and inner.node.parent) and not inner.node.lies_in(outer.node)


def _calls_of(layer: _Layer, inside: list[Call]) -> list[Call]:
    """The calls that a layer tells of, given those that the layers inside it do."""
    span, has_tokens = layer.span, layer.output is not None
    if not inside:
        return [] if _is_sum(layer) else [Call(layer.node, [span], span.error, has_tokens)]
    answered = [call for call in inside if not call.error]
    if len(answered) > 1:
        if has_tokens and not any(call.has_tokens for call in answered):  # they are known only as this total
            figures = {key: span.attributes[key] for key in FIGURE_ATTRIBUTES if key in span.attributes}
            answered[-1].layers.insert(0, replace(span, attributes=figures, events=[]))
            answered[-1].has_tokens = True
        return inside

    if not answered and has_tokens and not span.error and not inside[-1].has_tokens:
        answered = [Call(layer.node, [], None, False)]  # an attempt that no inner span shows
        inside = inside + answered
    last = answered[0] if answered else inside[-1]
    for call in inside:
        if call is not last:  # a failed attempt had the same request, but none of the tokens
            call.layers.insert(0, replace(span, attributes=without(span.attributes, *FIGURE_ATTRIBUTES)))
    last.layers.insert(0, span)
    if not last.has_tokens:  # or else what failed in the wrapper came after the model's reply
        last.error = last.error or span.error
    last.has_tokens |= has_tokens
    return inside


def _is_sum(layer: _Layer) -> bool:
    """Whether it wraps several calls, although none has a link to it."""
    counts = [other.output or 0 for other in layer.alongside if other.wrapper is layer.wrapper]
    return len(counts) > 1 and sum(counts) == layer.output
