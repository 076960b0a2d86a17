"""An agent with one tool, whose description does not say what it needs."""

from runback import tracer

SYSTEM = "You are a logistics assistant. Use the tools to answer."
QUESTION = "How long is the delay at the Utrecht warehouse?"
BETTER_DESCRIPTION = (
    "Get the delay at a warehouse. region must be a three-letter code: "
    "AMS (Amsterdam), RTM (Rotterdam) or UTR (Utrecht)."
)
RIGHT_CALL = 'warehouse_status={"region": "UTR"}'
RIGHT_ANSWER = "3 days"

_DELAYS = {"AMS": "none", "RTM": "1 day", "UTR": "3 days"}


@tracer.tool(read_only=True)
def warehouse_status(region: str) -> dict[str, str]:
    """Gets status."""
    if region not in _DELAYS:
        raise LookupError("unknown region")
    return {"region": region, "delay": _DELAYS[region]}


TOOLS = [warehouse_status]


def agent(client, model, api=None, **parameters):
    def is_right(answer: str) -> bool:
        return RIGHT_ANSWER in answer

    return tracer.Agent(
        client, api=api, model=model, system=SYSTEM, tools=TOOLS, name="demo", check=is_right, **parameters
    )
