"""A proxy's addresses, as the program behind it sees them.

A proxy at `http://127.0.0.1:PORT/SECRET` stands for `https://host/path` with `http://127.0.0.1:PORT/SECRET/https/host/path`.
"""

import os
import re

# The proxies in front of this process, nearest first, with spaces between them.
VARIABLE = "RUNBACK_PROXY"
# On a request that its sender has recorded, so that the proxy does not. The proxy takes it off.
RECORDED_HEADER = "x-runback-recorded"

_URL = re.compile(r"(\w+)://([^/?#]*@|)(.*)", re.DOTALL)


def through(proxy: str, url: str) -> str:
    """The proxy's address for a URL. A user and password stay where the client looks for them."""
    _, scheme, user, rest, _ = _URL.split(url)
    return f"http://{user}{proxy.removeprefix('http://')}/{scheme}/{rest}"


def behind(rest: str) -> str:
    """The URL that `https/host/path`, the rest of a proxy's address, stands for."""
    return rest.replace("/", "://", 1)


def original(url: str) -> str:
    """Where a request is really going. Any URL that is not a proxy's comes back as it is."""
    if "/http" not in url:  # spares nearly every call a look at the environment, which is slow
        return url
    for proxy in os.environ.get(VARIABLE, "").split():
        _, found, rest = url.partition(proxy.removeprefix("http://") + "/")
        if found:
            url = behind(rest)
    return url


def recorded_headers(url: str) -> dict[str, str]:
    """What to add to a request that this process has recorded. Nothing, unless it goes to a proxy."""
    return {} if original(url) == url else {RECORDED_HEADER: "1"}
