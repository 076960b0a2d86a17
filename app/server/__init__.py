"""`serve`: the viewer and the OTLP endpoint in one process."""

import ipaddress
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware

from ...store import Store
from ...wire.errors import RunbackError
from ..viewer import routes as viewer
from ..viewer.background import Background
from .guard import Access, Guard
from .otlp import Receiver

__all__ = ["Access", "create_app", "serve"]


def create_app(
    store: Store, access: Access | None = None, *, base_url: str | None = None, key_env: str | None = None
) -> Starlette:
    receiver, background = Receiver(store), Background(store, base_url, key_env)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with receiver.running():
            try:
                yield
            finally:
                background.stop()

    return Starlette(
        routes=[*receiver.routes(), *viewer.routes(background)],
        middleware=[Middleware(Guard, access=access or Access())],
        exception_handlers=viewer.ERROR_PAGES,
        lifespan=lifespan,
    )


def serve(
    store: Store,
    host: str,
    port: int,
    access: Access,
    *,
    base_url: str | None,
    key_env: str | None = None,
    on_ready: Callable[[str], object],
) -> None:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise RunbackError(f"--host {host!r} is not an address of this machine.") from None
    bound = ipaddress.ip_address(address[0])
    if not bound.is_loopback and not access.token:
        raise RunbackError(f"Other machines can reach {host}, so it needs a token. Set RUNBACK_TOKEN, or pass --token.")
    store.revision()  # a store that cannot be opened is reported here, and not on every page
    app = create_app(store, access, base_url=base_url, key_env=key_env)
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise RunbackError(f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --port.") from None
    with listener:
        name = socket.gethostname() if bound.is_unspecified else f"[{bound}]" if bound.version == 6 else str(bound)
        on_ready(f"http://{name}:{listener.getsockname()[1]}")
        settings = uvicorn.Config(app, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=5)
        uvicorn.Server(settings).run([listener])
