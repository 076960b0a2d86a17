"""What trials cost."""

from collections.abc import Iterable, Sequence

from ...runs.prices import cost_usd
from ...runs.steps import Step
from ...store.ingest import growth
from ...wire.reply import Usage
from ..sending.request_plan import RequestPlan

_USUAL_OUTPUT_TOKENS = 200


def estimate(requests: RequestPlan, steps: Sequence[Step], base_url: str) -> float | None:
    """What these recorded steps would cost on the replay's model, with no cache hits."""
    grown = {} if all(step.usage.input for step in steps) else growth.measure(requests.run)
    costs: list[float | None] = []
    for step in steps:
        read = step.usage.input or 0
        if not read and step in grown:
            read = round(sum(grown[step].size) / growth.CHARACTERS_PER_TOKEN)
        usage = Usage(read, step.usage.output or _USUAL_OUTPUT_TOKENS)
        costs.append(cost_usd(usage, requests.model_at(step), requests.target.provider, base_url=base_url))
    return total(costs)


def total(costs: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    listed = list(costs)
    return None if None in listed else sum(filter(None, listed))
