"""`runback migrate`."""

from ....store import Store
from ..app import command
from ..terminal import say


@command("migrate", "Keep")
def migrate() -> None:
    """Bring the store's schema up to date. A folder does this at first use; in ClickHouse nothing else does."""
    store = Store()
    say("\n".join(store.migrate()) or f"{store} is up to date.")
