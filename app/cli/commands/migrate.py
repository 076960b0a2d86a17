"""`runback migrate`."""

from ....store import Store
from ..app import command
from ..terminal import say


@command("migrate", "Store")
def migrate() -> None:
    """Bring the store's tables up to date after an upgrade.

    Only a store in ClickHouse needs this. A store in a folder updates itself at first use.
    """
    store = Store()
    say("\n".join(store.migrate()) or f"{store} is up to date.")
