"""Who may ask. A page on another site must neither read runs nor spend the user's API credit."""

import hashlib
import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...wire.errors import RunbackError
from ..viewer.bodies import TooLarge, read_form
from ..viewer.rendering import page, signed_in

_SHORTEST_TOKEN = 16
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",  # under no-referrer, a form's own Origin is null
    "cache-control": "no-store",
}


@dataclass(frozen=True, repr=False)
class Access:
    token: str | None = None
    send_token: str | None = None  # good for OTLP alone

    def __post_init__(self) -> None:
        if self.send_token and not self.token:
            raise RunbackError("--send-token goes with --token, which guards the pages.")
        if any(token and len(token) < _SHORTEST_TOKEN for token in (self.token, self.send_token)):
            raise RunbackError(
                f"A token needs {_SHORTEST_TOKEN} characters or more. Make one with: openssl rand -hex 16"
            )

    def cookie_for(self, host: str) -> tuple[str, str]:
        """Its name and value. A browser keeps one set of cookies for all of a host's ports, so both name the port."""
        name = f"runback-{hashlib.sha256(host.encode()).hexdigest()[:8]}"
        return name, hmac.new((self.token or "").encode(), f"runback viewer {host}".encode(), "sha256").hexdigest()


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = await self._intercept(Request(scope, receive)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send_with_headers)

    async def _intercept(self, request: Request) -> Response | None:
        # A rebound DNS name brings no cookie and no token, so with a token any name will do.
        if not self._access.token and not _is_loopback(request.headers.get("host", "")):
            return PlainTextResponse("Without a token, Runback answers only to localhost.", 403)
        if _is_from_another_site(request):
            return PlainTextResponse("Runback does not answer other sites' pages.", 403)
        path = request.scope["path"]
        if not self._access.token or path.startswith("/static/"):
            return None
        if path == "/sign-out" and request.method == "POST":
            return self._sign_out(request)
        signed_in.set(self._has_cookie(request))
        if signed_in.get() or self._has_token(request):
            return None
        if path.startswith("/v1/"):
            return PlainTextResponse(
                "Send the header Authorization: Bearer TOKEN.", 401, {"www-authenticate": "Bearer"}
            )
        return await self._sign_in(request)

    def _has_cookie(self, request: Request) -> bool:
        name, value = self._access.cookie_for(_public_host(request))
        return _equal(request.cookies.get(name, ""), value)

    def _has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        accepted = [self._access.token, request.scope["path"].startswith("/v1/") and self._access.send_token]
        return scheme.lower() == "bearer" and any(_equal(given.strip(), token) for token in accepted if token)

    async def _sign_in(self, request: Request) -> Response:
        """The form posts to the address that was asked for, so a shared link leads to its page."""
        try:
            given = (await read_form(request, 4096)).get("token") if request.method == "POST" else None
        except TooLarge:
            given = None
        if given is None or not _equal(given.strip(), self._access.token or ""):
            # Another form's address may be no page to come back to.
            is_other_form = request.method == "POST" and given is None
            return page("sign_in.html", 401, refused=given is not None, action="/" if is_other_form else None)
        response = RedirectResponse(f"?{request.url.query}", 303)
        # Behind a TLS proxy, only the browser's Origin says that the page came over https.
        is_secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
        response.set_cookie(*self._access.cookie_for(_public_host(request)), httponly=True, secure=is_secure)
        return response

    def _sign_out(self, request: Request) -> Response:
        response = RedirectResponse("/", 303)
        name, _ = self._access.cookie_for(_public_host(request))
        response.delete_cookie(name, httponly=True)
        return response


def _public_host(request: Request) -> str:
    """The host in the browser's address. A proxy that replaces `Host` passes it on in a header that no other site can set."""
    forwarded = request.headers.get("x-forwarded-host", "").partition(",")[0].strip()
    return (forwarded or request.headers.get("host", "")).lower()


def _equal(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _is_from_another_site(request: Request) -> bool:
    """Following a link here is allowed: the page that holds the link learns nothing."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        if site == "same-origin":  # the browser knows, whatever a proxy has made of `Host`
            return False
        if site != "none" and not is_link:
            return True
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != _public_host(request)
