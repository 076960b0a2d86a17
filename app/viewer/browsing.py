"""The pages that read and mark stored runs."""

from starlette.routing import Route

from ...store import Store
from .costs import Costs
from .listing import Listing
from .reviewing import Reviewing
from .run_pages import RunPages
from .threads import Threads


class Browsing:
    def __init__(self, store: Store) -> None:
        self._groups = (Listing(store), RunPages(store), Threads(store), Reviewing(store), Costs(store))

    def routes(self) -> list[Route]:
        return [route for group in self._groups for route in group.routes()]
