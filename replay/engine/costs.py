"""What trials cost."""

from collections.abc import Iterable, Sequence

from ...runs.prices import cost_usd
from ...runs.steps import Step
from ...store.ingest import growth
from ...wire.reply import Usage
from ..sending.request_plan import RequestPlan

_USUAL_OUTPUT_TOKENS = 200


def expected_usages(requests: RequestPlan, steps: Sequence[Step]) -> list[Usage]:
    """The tokens of these recorded steps, with no cache hits."""
    grown = {} if all(step.usage.input for step in steps) else growth.measure(requests.run)
    usages = []
    for step in steps:
        read = step.usage.input or 0
        if not read and step in grown:
            read = round(sum(grown[step].size) / growth.CHARACTERS_PER_TOKEN)
        usages.append(Usage(read, step.usage.output or _USUAL_OUTPUT_TOKENS))
    return usages


def of_usages(requests: RequestPlan, steps: Sequence[Step], usages: Iterable[Usage], base_url: str) -> float | None:
    """On the model that the replay has at each step."""
    return total(
        cost_usd(usage, requests.model_at(step), requests.target.provider, base_url=base_url)
        for step, usage in zip(steps, usages, strict=True)
    )


def total(costs: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    listed = list(costs)
    return None if None in listed else sum(filter(None, listed))
