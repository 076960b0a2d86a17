"""The demo's agent, its traffic, and a check. Its tool answers any region, so a wrong one raises no error."""

from typing import Any

from ... import replay, tracer
from ...runs.run import Run

NAME = "demo"
SYSTEM = "You are a logistics assistant. Use the tools to answer, in one sentence."

_CITIES = {"AMS": "Amsterdam", "RTM": "Rotterdam", "UTR": "Utrecht"}
_DELAYED = {"AMS": 4, "RTM": 12, "UTR": 7}
_WORDINGS = (
    "How many shipments are delayed at the {city} warehouse?",
    "Are there delays in {city} today?",
    "Give me the status of our {city} site.",
    "Is anything running late in {city}?",
    "How is the warehouse in {city} doing?",
    "I need the number of late shipments for {city}.",
    "Check {city} for delayed shipments, please.",
    "A customer asks about delays at {city}. What do I tell them?",
    "How many shipments are delayed at {code}?",
    "Status of {code}, please.",
    "Is anything running late at warehouse {code}?",
    "Give me today's delays for {code}.",
)
# Each with the code of the warehouse that it is about.
QUESTIONS = {wording.format(city=city, code=code): code for wording in _WORDINGS for code, city in _CITIES.items()}


@tracer.tool(read_only=True)
def warehouse_status(region: str) -> dict[str, Any]:
    """Gets a warehouse's delayed shipments."""
    return {"warehouse": _CITIES.get(region), "delayed_shipments": _DELAYED.get(region, 0)}


def right_warehouse(run: Run) -> replay.Fault | bool:
    question = next(message.text for message in run.transcript if message.role == "user")
    code = QUESTIONS[question]
    if any(call.arguments == {"region": code} for call in run.tool_calls):
        return True
    reason = f"{_DELAYED[code]} shipments are delayed in {_CITIES[code]}, and it never looked them up"
    return replay.Fault(reason, step=1, expect_call=("warehouse_status", {"region": code}))


def agent(client: Any, model: str, api: str | None = None, **parameters: Any) -> tracer.Agent:
    return tracer.Agent(client, api=api, model=model, system=SYSTEM, tools=[warehouse_status], name=NAME, **parameters)
