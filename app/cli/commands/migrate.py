"""`runback migrate`."""

from ....store import Store
from ..app import command
from ..terminal import say


@command("migrate", "Keep")
def migrate() -> None:
    """Make Runback's tables in a ClickHouse database. No other command changes its schema."""
    store = Store()
    say("\n".join(store.migrate()) or f"{store} is up to date.")
