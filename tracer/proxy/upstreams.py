"""Which environment variables send a program's model calls to the proxy, and where they pointed before."""

from collections.abc import Mapping

from ..capture import proxied
from ..sdks.origins import host_of

# Each variable, and where the SDKs that read it send when it is unset. With no such place, an unset one is left so.
_VARIABLES = {
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "CO_API_URL": "https://api.cohere.com",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    "GOOGLE_VERTEX_BASE_URL": "",
    "AZURE_OPENAI_ENDPOINT": "",
}
LOOPBACK = "127.0.0.1"


def upstreams(environment: Mapping[str, str]) -> dict[str, str]:
    """Where each variable that the proxy takes over points now."""
    urls = {name: environment.get(name, "").strip() or usual for name, usual in _VARIABLES.items()}
    return {name: url for name, url in urls.items() if host_of(url)}


def redirected(environment: Mapping[str, str], proxy: str) -> dict[str, str]:
    """The variables to set, so that a program with this environment sends through the proxy."""
    changed = {name: proxied.through(proxy, url) for name, url in upstreams(environment).items()}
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
