"""`gen_ai.evaluation.result` events as labels."""

from ....wire.jsontext import as_number
from ..drafts import Draft
from .attributes import first_text, parsed
from .events import EVALUATION
from .figures import response_id
from .steps import Step
from .tree import Node

_VERDICTS = {"pass": True, "passed": True, "correct": True, "fail": False, "failed": False, "incorrect": False}


def write_labels(draft: Draft, nodes: list[Node], steps: list[Step]) -> None:
    """One that names a reply, or is on a model call's span, is about that step."""
    by_span = {span.span_id: step.number for step in steps for span in step.last.call.layers}
    by_reply = {found: step.number for step in steps if (found := response_id(step.last.attributes))}
    for node in nodes:
        for fields in (fields for name, fields in node.span.events if name == EVALUATION):
            category = first_text(fields, "gen_ai.evaluation.score.label")
            score = as_number(parsed(fields.get("gen_ai.evaluation.score.value")))
            draft.label(
                first_text(fields, "gen_ai.evaluation.name") or "evaluation",
                "opentelemetry",
                passed=_VERDICTS.get(category.lower()),
                score=score,
                category=category or None,
                reason=first_text(fields, "gen_ai.evaluation.explanation", "error.type") or None,
                step=by_reply.get(response_id(fields) or "") or by_span.get(node.span.span_id) or None,
            )
