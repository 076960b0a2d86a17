"""Where one API's requests go."""

from typing import NamedTuple

from .request_plan import RequestPlan


class Route(NamedTuple):
    api: str
    base_url: str | None = None  # none: as the SDK's environment says
    key_env: str | None = None
    api_version: str | None = None  # Azure's


def recorded_url(requests: RequestPlan) -> str | None:
    return requests.first.sent.url if requests.first.sent else None
