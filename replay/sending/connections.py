"""Where a replay's requests go. Endpoints and keys come from the caller and the environment, never from a stored run."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ...tracer.sdks import SDKS, clients, origins, sdk_for
from ...tracer.sdks.base import RETRIES
from ...tracer.sdks.clients import Sender
from ...wire.dialects import Dialect
from ...wire.errors import RunbackError
from . import azure
from .pacing import CallFailed, Throttle
from .request_plan import RequestPlan
from .route import Route, recorded_url

_T = TypeVar("_T")


class Connections:
    def __init__(
        self,
        client: Any = None,
        base_url: str | None = None,
        throttle: Throttle | None = None,
        *,
        key_env: str | None = None,
    ) -> None:
        if base_url is not None:
            origins.check_address(base_url)
        if client and key_env:
            raise RunbackError("A client has its own key, so pass no key_env with it.")
        self._client, self._base_url, self._throttle, self._key_env = client, base_url, throttle, key_env
        # The SDKs cut a long Retry-After short, so the throttle retries in their stead.
        self._throttle_retries = throttle is not None and client is None
        self._key_went_to: str | None = None
        self._senders: dict[Route | str, Sender] = {}
        self._mutex = threading.Lock()

    def paced(self, send: Callable[[], _T]) -> _T:
        """Makes one model call. Raises `CallFailed`."""
        try:
            if self._throttle is None:
                return send()
            return self._throttle.call(send, retries=RETRIES if self._throttle_retries else 0)
        except Exception as error:
            raise CallFailed(error) from error

    @property
    def is_cancelled(self) -> bool:
        return self._throttle is not None and self._throttle.cancel.is_set()

    @property
    def is_given(self) -> bool:
        """Whether the caller named a client, a server or a key."""
        return bool(self._client or self._base_url or self._key_env)

    def places(self) -> list[str | None]:
        """Everything that decides where a request goes."""
        given = clients.address_of(self._client) if self._client else self._base_url
        return [given, *(place for sdk in SDKS.values() for place in sdk.places())]

    def base_url_for(self, requests: RequestPlan, *, endpoint_given: bool = True) -> str:
        """Where a replay's requests would go. It needs no key."""
        if endpoint_given and self._client:
            return clients.address_of(self._client).partition("?")[0]
        if endpoint_given and self._base_url:
            return self._base_url
        recorded = None if requests.names_api else recorded_url(requests)
        return recorded or sdk_for(requests.target).usual_url()

    def for_target(self, requests: RequestPlan, *, endpoint_given: bool = True) -> Sender:
        """Without `endpoint_given`, the caller's client, base URL and key are for another provider."""
        if endpoint_given and self._client:
            return self._given_client(requests.target)
        return self._connect(self._route(requests, requests.target, None, endpoint_given))

    def for_api(self, dialect: Dialect) -> Sender:
        """Where the caller or the environment says, whatever any run was recorded against."""
        if self._client:
            return self._given_client(dialect)
        return self._connect(Route(dialect.api, self._base_url, self._key_env))

    def without_given(self, dialect: Dialect, base_url: str | None = None) -> Sender:
        """To this address or the environment's, since the caller's client, base URL and key are for another provider."""
        return self._connect(Route(dialect.api, base_url))

    def beside_target(self, requests: RequestPlan, named: Dialect | None, model: str) -> Sender:
        """A judge or a simulated user shares the target's server, unless it was `named` with another API."""
        leaves_azure = azure.was_recorded_there(requests) and not (self._client or self._base_url or requests.names_api)
        dialect = named or requests.target
        if named and (named.provider != requests.target.provider or leaves_azure):
            return self.without_given(dialect)
        if self._client:
            return self._given_client(dialect)
        return self._connect(self._route(requests, dialect, model, True))

    def _route(self, requests: RequestPlan, dialect: Dialect, other_model: str | None, endpoint_given: bool) -> Route:
        route = Route(dialect.api, self._base_url, self._key_env) if endpoint_given else Route(dialect.api)
        if dialect is requests.source and dialect.has_version_in_path and requests.first.sent:
            route = route._replace(api_version=requests.first.sent.api_version)
        if route.base_url:
            is_azure = azure.is_at(route.base_url, dialect, requests)
            return azure.route_to(route, route.base_url, requests, other_model) if is_azure else route
        recorded = recorded_url(requests)
        if not recorded or requests.names_api:
            return route
        usual = sdk_for(dialect).usual_url()
        if azure.was_recorded_there(requests):
            if azure.is_named_by_environment(recorded):
                return azure.route_to(route, recorded, requests, other_model)
            if not origins.same_place(recorded, usual):
                raise azure.unnamed_resource(requests)
        if not origins.same_place(recorded, usual):
            raise RunbackError(
                f"Run {requests.run.run_id} was recorded against {recorded}, and a replay would send it to {usual}.\n"
                "Say where it should go, with --base-url URL or --model API:NAME. "
                "For the control of a comparison, these are --control-base-url and --control-model."
            )
        return route._replace(api_version=requests.first.sent and requests.first.sent.api_version)

    def _given_client(self, dialect: Dialect) -> Sender:
        with self._mutex:
            if dialect.api not in self._senders:
                sender = Sender(self._client, dialect.api)
                if sender.is_async:
                    raise RunbackError("A replay needs a sync client.")
                self._senders[dialect.api] = sender
            return self._senders[dialect.api]

    def _connect(self, route: Route) -> Sender:
        with self._mutex:
            if route not in self._senders:
                max_retries = 0 if self._throttle_retries else None
                client = clients.connect(
                    route.api,
                    route.base_url,
                    key_env=route.key_env,
                    api_version=route.api_version,
                    max_retries=max_retries,
                )
                if route.key_env:
                    self._keep_key_to_one_origin(clients.address_of(client))
                self._senders[route] = Sender(client, route.api)
            return self._senders[route]

    def _keep_key_to_one_origin(self, url: str) -> None:
        self._key_went_to = self._key_went_to or url
        if not origins.same_origin(url, self._key_went_to):
            raise RunbackError("These runs go to more than one server, and --key-env names the key of only one.")
