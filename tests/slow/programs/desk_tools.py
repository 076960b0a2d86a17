"""The tools of the programs in this folder."""

from pathlib import Path

from runback import tracer


def delay(region: str) -> str:
    """Gets the delay at a warehouse.

    Args:
        region: Its code.
    """
    return "3 days"


@tracer.tool(read_only=False)
def refund(order_id: str) -> dict:
    """Refunds an order.

    Args:
        order_id: The order's id.
    """
    with Path("refunds.txt").open("a") as file:
        print(order_id, file=file)
    return {"refunded": order_id, "euros": 12.5}
