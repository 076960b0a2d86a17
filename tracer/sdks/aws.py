"""boto3's client for `bedrock-runtime`, and aiobotocore's."""

import importlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from ...wire.dialects import Dialect
from ...wire.errors import RunbackError
from ...wire.jsontext import Json, dumps
from ..capture.answering import Respond
from . import botocore_hooks, http_libraries
from .base import TIMEOUT_SECONDS, Connection, Post, Response, Sdk, literal
from .origins import Service, same_origin
from .patching import Undo

_SERVICE = "bedrock-runtime"
_REGION = r"bedrock-runtime(?:-fips)?\.(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d+)\."
_AMAZONS = re.compile(rf"https://{_REGION}(amazonaws\.com|api\.aws)(:443)?(/.*)?")
_NO_REGION = "https://bedrock-runtime.REGION.amazonaws.com"
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")
_REGION_VARIABLES = ("AWS_DEFAULT_REGION", "AWS_REGION", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_USE_FIPS_ENDPOINT")
_MOST_CONNECTIONS = 128  # botocore keeps ten, and concurrent trials would each open their own
_SCRIPT = '''"""{title} The SDK's environment gives the credentials and region."""

import json

import boto3

MODEL = {model}
REQUEST = {request}


def send_as_recorded(params, **_):
    """The method refuses fields that it does not know, so the request replaces what it builds."""
    params["body"] = json.dumps(REQUEST).encode()


client = boto3.client("bedrock-runtime")
client.meta.events.register("before-call.bedrock-runtime.Converse", send_as_recorded)
reply = client.converse(modelId=MODEL)
del reply["ResponseMetadata"]
print(json.dumps(reply, indent=2, default=repr))
'''


@dataclass
class _RawCall:
    body: Json
    headers: Mapping[str, str]
    response: Any = None


_raw_call: ContextVar[_RawCall | None] = ContextVar("runback_raw_call", default=None)


class AwsSdk(Sdk):
    provider = "aws"
    package = "boto3"
    service = Service(("AWS_BEARER_TOKEN_BEDROCK",), _ENDPOINT_VARIABLES[0])
    client_attribute = "converse"
    header_prefix = "x-amzn-bedrock-"  # other services' requests have the same headers as its own
    patched_modules = ("botocore.client", "aiobotocore.client")

    # A user's client

    def _class_names(self, client: Any) -> list[str]:
        return http_libraries.class_names(client, ("botocore", "aiobotocore"))

    def is_async(self, client: Any) -> bool:
        return "AioBaseClient" in self._class_names(client)

    def usual_api(self, client: Any) -> str:
        return "bedrock"

    def http_client(self, client: Any) -> Any:
        return None

    def hook(self, client: Any, *, always: bool) -> None:
        botocore_hooks.hook(client, is_async=self.is_async(client), always=always)

    def address(self, client: Any) -> str:
        return client.meta.endpoint_url

    def poster(self, client: Any) -> Post:
        """Through the client's own method, whose body is replaced before it is signed."""
        for operation in botocore_hooks.OPERATIONS:
            for event, handler in (("before-call", _put_body), ("after-call", _keep_response)):
                name = f"{event}.{_SERVICE}.{operation}"
                client.meta.events.register(name, handler, unique_id=f"runback-{name}")

        def start(path: str) -> Any:
            _, _, model, verb = path.split("/")
            return getattr(client, verb.replace("-", "_"))(modelId=unquote(model), messages=[])

        def post(path: str, body: Json, headers: Mapping[str, str]) -> Response:
            with _sending(body, headers) as call:
                start(path)
            return Response(call.response.content, call.response.headers)

        async def apost(path: str, body: Json, headers: Mapping[str, str]) -> Response:
            with _sending(body, headers) as call:
                await start(path)
            return Response(await call.response.content, call.response.headers)

        return apost if self.is_async(client) else post

    def refusal_in(self, error: Any) -> tuple[int, Any, Mapping[str, str]] | None:
        if not isinstance(error, importlib.import_module("botocore.exceptions").ClientError):
            return None
        about, said = error.response.get("ResponseMetadata", {}), error.response.get("Error", {})
        return about.get("HTTPStatusCode"), {"message": said.get("Message")}, about.get("HTTPHeaders", {})

    # Every client

    def record_all(self, module: ModuleType) -> Undo:
        return botocore_hooks.record_all(module)

    def intercept(self, module: ModuleType, respond: Respond) -> Undo:
        return botocore_hooks.intercept(module, respond)

    def placeholder_variables(self) -> list[str]:
        return []  # a token would go to Bedrock's other operations too

    def go_without_credentials(self, module: ModuleType) -> Undo:
        return botocore_hooks.go_without_credentials(module)

    # A client of Runback's own

    def usual_url(self) -> str:
        named = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), None)
        return (named or _configured_url(*self.places())).rstrip("/")

    def places(self) -> list[str | None]:
        return [os.environ.get(name) for name in (*_ENDPOINT_VARIABLES, *_REGION_VARIABLES)]

    def service_at(self, url: str) -> Service | None:
        """Credentials for one of Amazon's regions are for them all."""
        usual = self.usual_url()
        are_amazons = _AMAZONS.fullmatch(url) and (usual == _NO_REGION or _AMAZONS.fullmatch(usual))
        return self.service if are_amazons or same_origin(url, usual) else None

    def finds_credentials(self, url: str) -> bool:
        return True

    def connect(self, connection: Connection) -> Any:
        self.load()
        if connection.url == _NO_REGION:
            raise RunbackError(f"There is no region for Bedrock. Set AWS_REGION, or pass --base-url {_NO_REGION}.")
        session = _session()
        is_signed = connection.uses_found_credentials
        if is_signed and session.get_credentials() is None:
            raise RunbackError(
                "There are no AWS credentials for bedrock. Set AWS_PROFILE, AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK, or pass --base-url for a local server."
            )
        named = re.search(_REGION, connection.url)
        client = session.client(
            _SERVICE,
            endpoint_url=connection.url,
            region_name=named["region"] if named else _region(session) or "us-east-1",  # only a signature needs one
            config=_config(
                is_signed,
                read_timeout=TIMEOUT_SECONDS,
                max_pool_connections=_MOST_CONNECTIONS,
                retries={"mode": "standard", "total_max_attempts": connection.retries + 1},
            ),
        )
        if connection.key_variable:
            bearer = {"Authorization": f"Bearer {connection.key}"}
            client.meta.events.register(f"before-call.{_SERVICE}", lambda params, **_: params["headers"].update(bearer))
        return client

    def script(self, dialect: Dialect, request: Json, headers: Mapping[str, str], title: str) -> str:
        body = dialect.address(request)[1]
        return _SCRIPT.format(title=title, model=literal(request.get("model")), request=literal(body))


@contextmanager
def _sending(body: Json, headers: Mapping[str, str]) -> Iterator[_RawCall]:
    call = _RawCall(body, headers)
    token = _raw_call.set(call)
    try:
        yield call
    finally:
        _raw_call.reset(token)


def _put_body(params: Json, **_: object) -> None:
    if call := _raw_call.get():
        params["body"] = dumps(call.body)
        params["headers"].update(call.headers)


def _keep_response(http_response: Any, **_: object) -> None:
    if call := _raw_call.get():
        call.response = http_response


def _session() -> Any:
    exceptions = importlib.import_module("botocore.exceptions")
    try:
        return importlib.import_module("boto3").Session()
    except exceptions.BotoCoreError as error:
        raise RunbackError(f"The AWS settings cannot be used: {error}") from None


def _region(session: Any) -> str | None:
    return session.region_name or os.environ.get("AWS_REGION")  # which Amazon's other SDKs read, and boto3 does not


def _config(is_signed: bool, **options: Any) -> Any:
    """An unsigned client looks for no credentials."""
    signature = {} if is_signed else {"signature_version": importlib.import_module("botocore").UNSIGNED}
    return importlib.import_module("botocore.config").Config(**signature, **options)


@lru_cache(maxsize=1)
def _configured_url(*_environment: str | None) -> str:
    """A profile can name the region or the endpoint, so boto3 is asked."""
    if find_spec("boto3") is None:
        return _NO_REGION
    session = _session()
    region = _region(session)
    return session.client(_SERVICE, region, config=_config(False)).meta.endpoint_url if region else _NO_REGION
