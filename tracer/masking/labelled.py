"""Secrets that follow a label, as in `password: …`. The label says where to look, and the value decides."""

import re
from collections.abc import Iterator

from .names import Kind, kind_of
from .values import Span, has_digit, is_blank, is_code, is_example, looks_random, names_a_credential
from .windows import matches

Found = tuple[list[Span], int]  # the secrets after a label, and how far the text was read

# Hints are looked for in lowered text, which may be JSON inside JSON, so quotes and spaces may be escaped.
_SPACE = rb"(?:[ \t]|\\{1,8}t)"
_AFTER_LABEL = rb"""(?:[_-][a-z0-9]{1,16}){0,2}+[0-9]{0,2}+(?P<between>
      :\*\* | \*\*:  # bold, in Markdown
    | (?:(?:\x1b|\\{1,8}u001b)\[[0-9;]{0,8}m)?  # the end of a terminal's colour
      \\{0,15}+["']?\]?%(space)b{0,40}+
      (?: :\ ?(?:str|string|&str|final)\ ?= | := | => | : | ={1,3} | \\{1,8}u003[de] )
    | (?:\\{1,8}[nr]|[\s\\"',]){1,60}+value\\{0,15}+["']?[:=]  # a list of names and values, as in Kubernetes
    | \\{0,15}+["'],(?=\ ?\\{0,15}+["']) | > | \ \|\  | \ is:?\  | %(space)b(?=%(space)b{0,8}+[\\"']{0,16}+[\w+/=.~!@#$%%^&*-]{6})
    )""" % {b"space": _SPACE}
# A search is quickest for a pattern that begins with a fixed and rare letter, so each begins at its words' rarest.
_LABELS = [
    re.compile(words + _AFTER_LABEL, re.VERBOSE)
    for words in (
        rb"k(?:eys?|(?<=tok)en|(?<=cook)ies?)",  # key, token, cookie
        rb"p(?:ass(?:word|wd|phrase)?|wd)",
        rb"cret(?<=secret)(?:string|value)?",
        rb"uth(?<=auth)(?:orization)?",
    )
]
_NAME_BACKWARDS = re.compile(rb"(?:(?![nrt]\\)[\w-])*+(?P<word_before> [A-Za-z]{2,12}\b)?")
_SPACED_NAMES = ("api key", "secret key", "access key", "license key", "page token", "prior authorization")
_LONG_VALUE_AHEAD = re.compile(rb"(?:\\{1,8}[nrt]|[\s\\\"'`\[]){0,80}+(?:[br]\\*[\"'])?[^\s\"']{16}")
_BEARER = re.compile(rb"bearer%b{1,8}+(?P<value>(?:[\w.~+/-]|\\+/){16,}+=*)" % _SPACE)
_URL_USER = re.compile(rb":(?:\\{0,7}/){2}[^\s/@\"']{0,400}+@")
_URL_PASSWORD = re.compile(
    r"://(?:[^\s/:@\"']{0,128}:(?P<password>[^\s/\"']{1,256})|(?P<token>[\w-]{20,256}))@(?!sha\d+:)"
)

_QUOTED = re.compile(
    r"""\s{0,40}+(?:(?:\w{1,20}\.)?Secret(?:Str)?\()?[br]?(?P<escape>\\{0,7})(?P<quote>["'`])
    (?P<value>(?:
        (?!(?P=quote))[^\\\n]
      | (?P=escape)(?P=escape)\\\\                        # a backslash in the value
      | (?!(?P=escape)(?P=quote))\\++(?P=quote)?          # any other escape
    ){1,8192}+)
    (?P=escape)(?P=quote)(?!\w)""",
    re.VERBOSE,
)
_BEFORE_ITEM = re.compile(r" ?[\[,](?:\s|\\{1,8}[nrt]){0,80}+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_UNQUOTED = re.compile(r"""[ \t]{0,40}+(?P<value>[^\s"'`\\&,;:=<>()\[\]{}]+(?<!\.)(?:={1,2}(?![\w=]))?)""")
# A variable's value may hold any sign, so it ends only at a space, a quote or the next variable.
_VARIABLE_VALUE = re.compile(r"""(?P<value>(?:(?![;&,][A-Za-z_]{2,40}=)[^\s"'`\\]){1,512}+)""")
_CALL_OR_ARGUMENT = re.compile(r"[A-Za-z_][a-z_.]*(?:\.\w+)*[(\[]|[A-Za-z_][\w.]*[,)]+$|[$=]\w*[;)/]|=")
_END_OF_LINE = re.compile(r"""[ \t]{0,40}(?:$|[\r\n#]|\\+[rn])""")
# In `"password=" + word + "&"`, the first quote closes a string.
_BETWEEN_STRINGS = re.compile(r"[\s,;)\]]|[+.%].*[+.(]\s*$")
_SCHEME = re.compile(r"""[ \t]{0,40}+(?:\\{0,7}["'`])?(?:[A-Za-z-]{3,12} )?(?P<value>[\w.~+/:-]{8,}+=*)(?![(\[])""")
_BEFORE_COOKIES = re.compile(r"""[ \t]{0,40}+(?:\\{0,7}["'`])?""")
_COOKIE = re.compile(r"""(?P<name>[\w.-]{1,128})=(?P<value>[^\s;,"'\\]*+)(?:; ?)?""")
_TOKEN = re.compile(r"[\w+/=.~:|%!@#$^&*-]{16,}")
_ADDRESS_OR_FILE = re.compile(r"0x[0-9a-fA-F]{40}$|.*\.[a-z]{2,4}$|[\d:.TZ+-]{1,30}$")


def has_hint(json_text: bytes) -> bool:
    lowered = json_text.lower()
    for pattern in _LABELS:
        end = 0
        while label := pattern.search(lowered, end):
            if _named(json_text, label):
                return True
            end = label.end()
    if _BEARER.search(lowered):
        return True
    return lowered.find(b"@") >= 0 and _URL_USER.search(lowered) is not None


def find(text: str, data: bytes) -> Iterator[Span]:
    """`data` is the text with one byte for each character."""
    lowered = data.lower()
    for pattern in _LABELS:
        read_to = 0  # no stretch of text is read again for each label inside it
        for label in matches(pattern, lowered):
            if label.start() >= read_to and (named := _named(data, label)):
                secrets, read_to = _after_label(text, *named, label)
                yield from secrets
    for match in matches(_BEARER, lowered):
        if _is_credential(text[match.start("value") : match.end()]):
            yield match.span("value")
    if "@" in text:
        for hint in matches(_URL_USER, data):
            yield from _in_url(text, hint.start())


def find_in_field(name: str, value: str) -> list[Span]:
    """A field holds data and never code, so a weak password is a password here."""
    match kind_of(name):
        case Kind.PASSWORD:
            is_secret = not is_blank(value)
        case Kind.CREDENTIAL:
            is_secret = not is_blank(value) and not value.startswith("-----")
        case Kind.POSSIBLE:
            is_secret = _is_random_token(value)
        case Kind.AUTHORIZATION:
            return _in_authorization_field(value)
        case Kind.COOKIE:
            return _in_cookies(value, 0)[0]
        case None:
            return []
    return [(0, len(value))] if is_secret else []


def _named(data: bytes, label: re.Match[bytes]) -> tuple[Kind, str] | None:
    """The kind and the whole name of a label, if a secret could follow it."""
    name = _name_before(data, label.start("between"))
    is_in_query = name == "key" and data.endswith((b"?", b"&", b"u0026"), 0, label.start())
    kind = Kind.POSSIBLE if is_in_query else kind_of(name)
    if kind is None or (kind is Kind.POSSIBLE and not _LONG_VALUE_AHEAD.match(label.string, label.end())):
        return None
    return kind, name


def _name_before(data: bytes, end: int) -> str:
    match = _NAME_BACKWARDS.match(data[max(0, end - 64) : end][::-1])
    assert match
    name = match[0][::-1].decode()
    if match["word_before"] and not name.lower().endswith(_SPACED_NAMES):
        return name.partition(" ")[2]
    return name


def _after_label(text: str, kind: Kind, name: str, label: re.Match[bytes]) -> Found:
    start, between = label.end(), label["between"].decode()
    if kind is Kind.AUTHORIZATION:
        return _after_scheme(text, start)
    if kind is Kind.COOKIE:
        return _in_cookies(text, start)
    if name.lower().endswith("keys"):
        return _in_list(text, start)
    if match := _QUOTED.match(text, start):
        is_secret = _is_quoted_secret(kind, name, between, match["value"])
    elif name.isupper() and between == "=" and (match := _VARIABLE_VALUE.match(text, start)):
        is_secret = _is_secret_variable(kind, match["value"])
    elif match := _UNQUOTED.match(text, start):
        is_secret = _is_unquoted_secret(kind, name, label, match)
    else:
        return [], start
    return ([match.span("value")], match.end()) if is_secret else ([], start)


def _in_list(text: str, start: int) -> Found:
    secrets: list[Span] = []
    while (before := _BEFORE_ITEM.match(text, start)) and (item := _QUOTED.match(text, before.end())):
        start = item.end()
        if _is_random_token(item["value"]):
            secrets.append(item.span("value"))
    return secrets, start


def _is_quoted_secret(kind: Kind, name: str, between: str, value: str) -> bool:
    if _BETWEEN_STRINGS.match(value):
        return False
    if kind is Kind.CREDENTIAL and between.endswith('":'):  # in JSON, even a short word is the credential
        return " " not in value and not is_example(value)
    if ":" in between or "=" in between or name.startswith("--"):
        return _is_secret_literal(kind, value)
    if name.isupper():  # as in `getenv("DB_PASSWORD", "…")` and SQL's `PASSWORD '…'`, but not a list of names
        return not value.isupper() and _is_secret_literal(kind, value)
    if between.startswith(" is"):
        return _is_secret_in_prose(kind, value)
    return _is_random_token(value)


def _is_secret_variable(kind: Kind, value: str) -> bool:
    """After `NAME=`, which is nearly always the environment's syntax, but can be a program's."""
    if _CALL_OR_ARGUMENT.match(value) or (is_code(value) and ("." in value or names_a_credential(value))):
        return False
    return len(value) >= 4 and _is_secret_literal(kind, value)


def _is_unquoted_secret(kind: Kind, name: str, label: re.Match[bytes], match: re.Match[str]) -> bool:
    text, value, end = match.string, match["value"], match.end()
    between = label["between"].decode()
    if text.startswith(("(", "[", "://"), end) or is_code(value):
        return False
    if between.endswith("=") and text.startswith((",", ")"), end) and value.isidentifier():  # an argument in a call
        return _is_random_token(value)
    if between.endswith(('":', "':")) and value.isdigit():
        return kind is not Kind.POSSIBLE and len(value) >= 4
    is_option = name.startswith("--")
    if between.strip() in ("", "|") and not is_option:
        return _is_random_token(value)

    # In these places, text needs no quotes.
    name_start = label.start("between") - len(name)
    is_parameter = between == "=" and (is_option or text.endswith(("?", "&", ";"), 0, name_start))
    is_element = between == ">" and text.startswith("</", end)
    is_yaml_variable = between == ":" and name.isupper() and _END_OF_LINE.match(text, end)
    if is_parameter or is_element or is_yaml_variable:
        return len(value) >= 4 and _is_secret_literal(kind, value)
    return _is_secret_in_prose(kind, value)


def _is_secret_literal(kind: Kind, value: str) -> bool:
    if kind is Kind.PASSWORD:
        return len(value) >= 3 and not is_example(value)
    if kind is Kind.CREDENTIAL:
        return _is_credential(value)
    return _is_random_token(value)


def _is_secret_in_prose(kind: Kind, value: str) -> bool:
    """With no quotes or with no equals sign, a plain word is more likely part of a sentence or of code."""
    if _is_random_token(value):
        return True
    if kind is Kind.POSSIBLE or len(value) < 6 or " " in value or is_example(value) or _DATE.match(value):
        return False
    if kind is Kind.CREDENTIAL:
        return has_digit(value) and _is_credential(value)
    return has_digit(value) or (len(value) >= 10 and looks_random(value))


def _is_credential(value: str) -> bool:
    """Under a label that is meant for one. What is left out is a dummy such as `ollama` or `lm-studio`."""
    if len(value) < 8 or " " in value or is_example(value):
        return False
    return has_digit(value) or len(value) >= 12


def _is_random_token(value: str) -> bool:
    if not _TOKEN.fullmatch(value) or _ADDRESS_OR_FILE.match(value):
        return False
    return looks_random(value) and not is_blank(value)


def _in_authorization_field(value: str) -> list[Span]:
    """A field of this name can also hold a plain word, such as `granted`."""
    scheme, _, credential = value.rpartition(" ")
    has_scheme = scheme.lower() in ("basic", "bearer", "token")
    is_one_code = not scheme and (has_digit(credential) or len(credential) >= 16)
    if (has_scheme or is_one_code) and not is_blank(credential):
        return [(len(value) - len(credential), len(value))]
    return _after_scheme(value, 0)[0]


def _after_scheme(text: str, start: int) -> Found:
    match = _SCHEME.match(text, start)
    if match is None:
        return [], start
    value = match["value"]
    scheme = text[start : match.start("value")].lower()
    if scheme.endswith(("basic ", "bearer ", "token ")):
        is_secret = not is_example(value) and (has_digit(value) or looks_random(value) or value.endswith("="))
    else:
        is_secret = _is_random_token(value)
    return [match.span("value")] if is_secret and not is_code(value) else [], match.end()


def _in_cookies(text: str, start: int) -> Found:
    secrets: list[Span] = []
    end = _end_of(_BEFORE_COOKIES, text, start)
    while cookie := _COOKIE.match(text, end):
        value, end = cookie["value"], cookie.end()
        is_session = any(word in cookie["name"].lower() for word in ("sess", "sid", "auth", "token"))
        if _is_random_token(value) or (is_session and has_digit(value) and _is_credential(value)):
            secrets.append(cookie.span("value"))
    return secrets, end


def _in_url(text: str, start: int) -> Iterator[Span]:
    match = _URL_PASSWORD.match(text, start)
    if match is None:
        return
    if match["password"] and not is_example(match["password"]):
        yield match.span("password")
    elif match["token"] and _is_random_token(match["token"]):
        yield match.span("token")


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
