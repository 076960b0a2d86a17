"""Which spans describe the same model call."""

from collections.abc import Iterator

from .conventions import is_model_call, response_id
from .span import Span


def model_calls(spans: dict[str, Span]) -> list[list[Span]]:
    """The model calls in order, each as all the spans that describe it: a framework's, a library's, the SDK's own."""
    calls: list[list[Span]] = []
    running: list[list[Span]] = []
    for span in sorted(
        (s for s in spans.values() if is_model_call(s.attributes)), key=lambda s: (s.start_ns, -s.end_ns)
    ):
        running = [same for same in running if same[0].end_ns >= span.start_ns]
        ancestors = set(_ancestors(span, spans))
        nested = (same for same in running if same[-1].span_id in ancestors)
        beside = (same for same in running if _tell_of_one_call(same, span))
        if same := next(nested, None) or next(beside, None):
            same.append(span)
        else:
            calls.append([span])
            running.append(calls[-1])
    return calls


def _ancestors(span: Span, spans: dict[str, Span]) -> Iterator[str]:
    for _ in range(8):  # wrappers around one call are few, and parent ids can form a loop
        yield span.parent_id
        if (parent := spans.get(span.parent_id)) is None:
            return
        span = parent


def _tell_of_one_call(same: list[Span], span: Span) -> bool:
    if any(other.scope == span.scope for other in same):
        return False
    ids = {found for other in same if (found := response_id(other.attributes))}
    if ids and (found := response_id(span.attributes)):
        return found in ids
    return span.end_ns <= same[0].end_ns and span.parent_id == same[0].parent_id
