"""Which environment variables send a program's model calls to the proxy, and where they pointed before."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..capture import proxied
from ..sdks import SDKS
from ..sdks.origins import Service, host_of, same_origin

LOOPBACK = "127.0.0.1"

# What frameworks read in place of an SDK's own variable.
_OTHER_NAMES = {
    "ANTHROPIC_BASE_URL": ("ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    "OPENAI_BASE_URL": ("OPENAI_API_BASE",),
    "CO_API_URL": ("CO_BASE_URL",),
}
# These have no usual address, since it depends on an account or a region.
_ONLY_IF_SET = (
    "AZURE_OPENAI_ENDPOINT",
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
)
# A SigV4 signature covers the host and the path, so only Bedrock's API keys pass a proxy.
_BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"
_BEDROCK = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL")
# How the keys begin of the two vendors whose APIs other servers copy.
_VENDORS_KEYS = {
    "anthropic": re.compile(r"sk-ant-"),
    "openai": re.compile(r"sk-(proj|svcacct|admin)-|sk-[\w-]*T3BlbkFJ"),
}
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")

_ASSIGNED = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*(?:export[ \t]+)?(\w+)[ \t]*[=:]", re.MULTILINE)
_ENV_FILE_SAMPLES = (".example", ".sample", ".template")
_WITHOUT_VERSION = re.compile(r"(?<=^https://api\.anthropic\.com)(?=/(messages|files|models|skills)\b)")


def upstreams(environment: Mapping[str, str]) -> dict[str, str]:
    """Where each variable that the proxy takes over points now."""
    names = [*_ONLY_IF_SET, *(_BEDROCK if environment.get(_BEDROCK_KEY) else ())]
    urls = {name: environment.get(name, "") for name in names}
    in_files = _set_in_env_files()
    for service in (sdk.service for sdk in SDKS.values() if sdk.service.url_variable not in _BEDROCK):
        names = _url_variables(service)
        given = {name: environment[name] for name in names if environment.get(name)}
        urls |= given
        # The vendor's address would outrank one given elsewhere, and so send another server's key to the vendor.
        if not given and in_files.isdisjoint(names):
            urls[service.url_variable] = service.vendor_url
    return {name: url.strip() for name, url in urls.items() if host_of(url.strip())}


def _url_variables(service: Service) -> list[str]:
    return [service.url_variable, *_OTHER_NAMES.get(service.url_variable, ())]


def why_not_send(url: str, headers: Iterable[tuple[bytes, bytes]], environment: Mapping[str, str]) -> str | None:
    """A vendor's address that the proxy only assumed gets no key but that vendor's.

    With `OPENAI_BASE_URL ?? "https://other"` in its code, a program goes to another server until the proxy is there.
    """
    for provider, own_key in _VENDORS_KEYS.items():
        service = SDKS[provider].service
        if any(map(environment.get, _url_variables(service))) or not same_origin(url, service.vendor_url):
            continue
        keys = (value.decode("latin-1").rpartition(" ")[2] for name, value in headers if name in _KEY_HEADERS)
        if any(key and not own_key.match(key) for key in keys):
            return (
                f"the program's key does not look like one for {host_of(url)}, so it was not sent there. "
                f"Export {service.url_variable} with the address that the key is for, even if that is {service.vendor_url}"
            )
    return None


def _set_in_env_files() -> set[str]:
    """The variables that the program may load for itself. Loaders leave alone a variable that is set already."""
    here = Path.cwd()
    files = [*here.glob(".env*"), *here.glob("*/.env"), *(folder / ".env" for folder in here.parents)]
    names: set[str] = set()
    for file in files:
        with suppress(OSError):
            if file.suffix not in _ENV_FILE_SAMPLES and file.is_file():
                names.update(name.decode() for name in _ASSIGNED.findall(file.read_bytes()))
    return names


def as_meant(url: str) -> str:
    """Vercel's AI SDK adds `/v1` to Anthropic's own address, but not to one that stands for it."""
    return _WITHOUT_VERSION.sub("/v1", url)


def redirected(urls: Mapping[str, str], environment: Mapping[str, str], proxy: str) -> dict[str, str]:
    """The variables to set, so that a program with this environment sends to these upstreams through the proxy."""
    changed = {name: proxied.through(proxy, url) for name, url in urls.items()}
    changed[proxied.VARIABLE] = f"{proxy} {environment.get(proxied.VARIABLE, '')}".strip()
    return changed


def direct_to_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """Keeps requests for the proxy, which hold keys and are not encrypted, away from a network's own HTTP proxy."""
    changed: dict[str, str] = {}
    for name in ("no_proxy", "NO_PROXY"):
        hosts = environment.get(name) or environment.get(name.swapcase())
        if hosts != "*":
            changed[name] = f"{hosts},{LOOPBACK}" if hosts else LOOPBACK
    return changed
