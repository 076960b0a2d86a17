"""Replays on Azure, which speaks OpenAI's APIs but has its own paths, versions and variables."""

import os
import re
from urllib.parse import quote

from ...tracer.sdks import origins
from ...tracer.sdks.openai import AZURE
from ...wire.dialects import Dialect
from ...wire.errors import RunbackError
from .request_plan import RequestPlan
from .route import Route, recorded_url

_DEPLOYMENT_PATH = re.compile(r"(?P<root>.*)/deployments/(?P<deployment>\w[\w.-]*)/?")


def is_named_by_environment(url: str) -> bool:
    resource = _split_deployment(url)[0].removesuffix("/v1").removesuffix("/openai")
    return origins.same_place(resource, AZURE.base_url)


def unnamed_resource(requests: RequestPlan) -> RunbackError:
    return RunbackError(
        f"Run {requests.run.run_id} was recorded against Azure, at {recorded_url(requests)}.\n"
        f"Name that resource in {AZURE.url_variable}, or say where the run should go, with --base-url URL."
    )


def was_recorded_there(requests: RequestPlan) -> bool:
    sent = requests.first.sent
    if sent is None or not sent.url or requests.source.provider != "openai":
        return False
    return bool(sent.api_version) or _looks_like_it(sent.url)


def _looks_like_it(url: str) -> bool:
    return AZURE.is_at(url) or "/openai/deployments/" in url or origins.host_of(url).endswith(".openai.azure.com")


def is_at(url: str, dialect: Dialect, requests: RequestPlan) -> bool:
    if dialect.provider != "openai":
        return False
    is_recorded_resource = was_recorded_there(requests) and origins.same_origin(url, recorded_url(requests) or "")
    return is_recorded_resource or _looks_like_it(url)


def _split_deployment(url: str) -> tuple[str, str | None]:
    parts = _DEPLOYMENT_PATH.fullmatch(url)
    return (parts["root"], parts["deployment"]) if parts else (url.rstrip("/"), None)


def route_to(route: Route, url: str, requests: RequestPlan, other_model: str | None) -> Route:
    """Azure takes a deployment's name in the path, and it need not be the model's name in the body."""
    recorded_version = requests.first.sent.api_version if requests.first.sent else None
    if url.rstrip("/").endswith("/v1"):  # this form of the API is OpenAI's own, and needs no version
        return route._replace(base_url=url, api_version=recorded_version)
    api_version = recorded_version or os.environ.get("OPENAI_API_VERSION")
    if not api_version:
        raise RunbackError(
            f"Azure needs an API version, and run {requests.run.run_id} has none. Set OPENAI_API_VERSION."
        )
    root, deployment = _split_deployment(url)
    if not deployment and not root.endswith("/openai"):
        root += "/openai"
    if other_model:
        deployment = quote(other_model, safe="")
    elif not (route.base_url and deployment):
        is_same_model = requests.model == requests.first.requested_model and "model" not in requests.edits.set
        deployment = _split_deployment(recorded_url(requests) or "")[1] if is_same_model else None
    # Without a deployment, the SDK takes the body's model for one. Only Chat Completions has it in the path.
    path = f"/deployments/{deployment}" if deployment and route.api == "openai" else ""
    return route._replace(base_url=root + path, api_version=api_version)
