"""Judges a label by itself: what does the name of a field, variable or header say about its value?"""

from enum import Enum, auto
from functools import lru_cache

from .values import words_of


class Kind(Enum):
    PASSWORD = auto()  # chosen by a person, so it may look like anything
    CREDENTIAL = auto()  # `api_key`: meant for a secret
    POSSIBLE = auto()  # `token`: a secret only if the value is long and random
    AUTHORIZATION = auto()  # a scheme, then a credential
    COOKIE = auto()


_PASSWORDS = ("password", "passwd", "passphrase")
_CREDENTIALS = tuple(
    """apikey secretkey secretaccesskey privatekey masterkey accountkey subscriptionkey sharedaccesskey
    apitoken accesstoken refreshtoken authtoken authorizationtoken sessiontoken bearertoken bottoken githubtoken
    clientsecret apisecret appsecret jwtsecret webhooksecret signingsecret consumersecret""".split()
)
# Random, but no secret. An agent passes these from one call to the next, so a replay needs them.
_PUBLIC_BEFORE = frozenset(
    """page next prev previous continuation pagination cursor sync resume delta change starting idempotency request
    public pub publishable site host gpg cache sort partition primary foreign row range hash lookup dedup routing
    object file bucket s3 item record entity issue project task trace unique group message index""".split()
)
_PUBLIC_AFTER = frozenset(
    """id ids name names file path dir url uri endpoint arn type hash digest sha fingerprint prefix version count
    limit length size field header address env ref""".split()
)
_TICKETS = frozenset("boarding season day guest lounge parking rail ski".split())
_QUESTIONS = frozenset("is has use uses require requires show allow prior".split())
_SECRET_WORDS = frozenset({"key", "apikey", "token", "secret", "password"})
_LONGEST_NAME = 64


def kind_of(name: str) -> Kind | None:
    return _kind_of(name[-_LONGEST_NAME:])


@lru_cache(maxsize=2048)
def _kind_of(name: str) -> Kind | None:
    words = words_of(name.rstrip("0123456789"))
    if not words or words[0] in _QUESTIONS:
        return None
    joined, last = "".join(words), words[-1]
    if joined.endswith(_PASSWORDS):
        return Kind.PASSWORD
    if last in ("pass", "pwd"):
        # A test passes, a traveller has a boarding pass, and a shell's `PWD` is a folder.
        is_password = name == "Pwd" or (len(words) > 1 and (last == "pwd" or name.isupper() or words[-2] == "db"))
        return Kind.PASSWORD if is_password and _TICKETS.isdisjoint(words) else Kind.POSSIBLE
    if last == "keys":
        return Kind.POSSIBLE if joined.removesuffix("s").endswith(_CREDENTIALS) else None
    if joined.endswith(_CREDENTIALS) or (last == "secret" and name.isupper()):
        return Kind.CREDENTIAL
    if last == "authorization":
        return Kind.AUTHORIZATION
    if last in ("cookie", "cookies"):
        return Kind.COOKIE
    if last in _PUBLIC_AFTER or words == ["key"] or words[-3:-1] == ["s", "3"]:
        return None
    if last == "auth" or last.endswith(("token", "secret")) or not _SECRET_WORDS.isdisjoint(words[-3:]):
        return Kind.POSSIBLE if _PUBLIC_BEFORE.isdisjoint(words[-3:]) else None
    return None
