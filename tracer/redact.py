"""Masks credentials before they reach a disk, and personal details too before they reach a span."""

import re
from functools import lru_cache
from typing import Any

from ..wire.dialects import Dialect
from ..wire.jsontext import Json, dumps, loads, parse_object, readable
from ..wire.masked import FAILED, MASK
from .credentials import known, note_credentials
from .harmless import report_once
from .settings import Redact

__all__ = ["Redactor", "mask_secrets", "note_credentials"]

_KEY_SHAPES = re.compile(
    r"""(?:(?<![\w+-])|(?<=\\[nrt]))(?:
        sk-ant-[\w-]{16,} | sk-(?:proj|svcacct|admin|or-v1)-[\w-]{16,} | sk-[A-Za-z0-9]{20,}[\w-]*
      | [sr]k_(?:live|test)_[A-Za-z0-9]{16,} | whsec_[A-Za-z0-9]{24,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35} | ya29\.[\w.-]{30,}
      | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
      | xox[abeprs]-[A-Za-z0-9-]{10,} | hf_[A-Za-z0-9]{30,} | gsk_[A-Za-z0-9]{40,}
      | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}
    )
    | -----BEGIN[ A-Z]{0,20}PRIVATE\ KEY-----(?:[\w\s+/=\\:,]|-(?!----))*+(?:-----END[ A-Z]{0,20}PRIVATE\ KEY-----)?""",
    re.VERBOSE | re.ASCII,
)
_CREDENTIAL = (
    r"(?:api[_-]?key|(?<!prior[_ -])authorization(?:_?token)?|(?:access|refresh|auth|session|api)[_-]?token"
    r"|client_?secret|secret_?(?:access_?)?key|password)"
)
_CREDENTIAL_FIELD = re.compile(rf"{_CREDENTIAL}$", re.IGNORECASE)
# What a field such as `requires_password` holds.
_NO_SECRET = "yes|no|true|false|none|null|required|optional|pending|approved|denied"
_QUOTE = r"""(?:\\*["'])?"""
# What leads up to a secret is each pattern's first group. It stays, so that the text still reads.
_LABELLED_SECRETS = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"""({_CREDENTIAL}(\\*["'])\s*:\s*\2)(?!(?:{_NO_SECRET})\2)(?:(?!\2)(?:[^\\\n]|\\.)){{1,4096}}(?=\2)""",
        rf"""({_CREDENTIAL}\\*["']\s*:\s*)\d{{4,}}""",
        rf"""((?-i:API_?KEY|_TOKEN|SECRET(?:_ACCESS)?(?:_KEY)?|PASSWORD)={_QUOTE})(?![$<{{])[^\s"'\\]{{4,}}""",
        rf"""({_CREDENTIAL} ?[=:] ?{_QUOTE})(?![$<{{\[])(?=[^\s"'\\&(]{{0,64}}\d)[^\s"'\\&,;(]{{8,}}+(?!\()""",
        r"(\b(?:Bearer|Authorization:\s*Basic)\s+)(?=[\w.~+/-]*[\d=])[\w.~+/-]{16,}=*",
        r"(://[^\s/:@\"']{0,128}:)[^\s/\"']{1,256}(?=@)",
    )
]
# Those patterns are slow, and nearly all text holds no secret. These find, quickly, the text that might.
_KEY_CHARACTERS = bytes(b"a"[0] if re.match(rb"[\w.-]", bytes([code])) else b" "[0] for code in range(256))
_SHORTEST_KEY = b"a" * 15
_KEY_HINT = re.compile(rb"sk-|k_live_|k_test_|whsec_|A[KS]IA|AIza|ya29\.|gh[pousr]_|github_pat|glpat|xox|hf_|gsk_|eyJ")
_THEN_A_VALUE = rb"""(?:[\s"']|\\[nrt]?)*+[:=]"""
_LABEL_HINTS = {
    b"key": re.compile(rb"key(?:-----|%b)" % _THEN_A_VALUE).search,
    b"token": re.compile(rb"token" + _THEN_A_VALUE).search,
    b"secret": re.compile(rb"secret" + _THEN_A_VALUE).search,
    b"password": re.compile(rb"password" + _THEN_A_VALUE).search,
    b"authorization": re.compile(rb"authorization" + _THEN_A_VALUE).search,
    b"headers": re.compile(rb"headers" + _THEN_A_VALUE).search,
    b"bearer": re.compile(rb"bearer").search,
    b"@": re.compile(rb":(?:\\?/){2}[^\s@]{0,400}@").search,
}

_EMAIL = re.compile(r"(?<![\w.%+-])[\w.%+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+")
_FOUR_DIGITS = re.compile(r"[2-6][0-9]{3}").search
_CARD = re.compile(r"(?<![\w.-])[2-6]\d{3}(?:[ -]?\d){9,15}(?![\w-])")

# Signed or encoded: these hold things that look like keys, and one changed byte spoils them.
_SEALED_FIELDS = frozenset({"signature", "encrypted_content", "encrypted_index", "encrypted_stdout", "file_data"})
_SEALED_DATA_TYPES = ("base64", "redacted_thinking")
# A replay needs these to put the request together again, so a user's function does not see them.
_STRUCTURE = frozenset(
    """type role id name model object status finish_reason stop_reason tool_use_id tool_call_id call_id media_type
    previous_response_id previous_message_id required tool_choice service_tier $ref""".split()
)
# Below these, every field is the application's own data, whatever it is called.
_USER_DATA = frozenset({"data", "outputs", "tool_output", "metadata", "arguments", "documents"})


def mask_secrets(text: str) -> str:
    if not _is_suspect(text.encode("utf-8", "replace")):
        return text
    for value in tuple(known.values()):
        text = text.replace(value, MASK)
    text = _KEY_SHAPES.sub(MASK, text)
    for pattern in _LABELLED_SECRETS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def _is_suspect(text: bytes) -> bool:
    if any(value.encode() in text for value in tuple(known.values())):
        return True
    lowered = text.lower()
    for label, search in _LABEL_HINTS.items():
        if (at := lowered.find(label)) >= 0 and search(lowered, 0 if label == b"@" else at):
            return True
    shape, end = text.translate(_KEY_CHARACTERS) + b" ", 0
    while (start := shape.find(_SHORTEST_KEY, end)) >= 0:
        if _KEY_HINT.search(text, start, end := shape.find(b" ", start)):
            return True
    return False


# Every run sends the same system prompt and tools.
_is_suspect_field = lru_cache(maxsize=32)(_is_suspect)
_REMEMBERED_BYTES = 100_000


def _mask_card(match: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(match[0]) if digit.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return match[0] if luhn % 10 else "[card]"


class Redactor:
    def __init__(self, custom: Redact | None = None, *, personal: bool = False) -> None:
        self._custom, self._personal = custom, personal

    def piece(self, text: bytes, field: str | None = None) -> bytes:
        """JSON text, masked. Where nothing had to change, the very object that was given."""
        is_suspect = _is_suspect_field if field and len(text) < _REMEMBERED_BYTES else _is_suspect
        if not (self._custom or is_suspect(text) or (field and _CREDENTIAL_FIELD.search(field))):
            return text
        value = loads(text)
        masked = self.value(value, field)
        return text if masked == value else dumps(masked)

    def stream(self, dialect: Dialect, events: str, whole: Json | None) -> tuple[bytes, bool]:
        """What to store of a stream, and whether it was masked.

        A secret can be cut across events, so they are kept only if the whole reply is known and holds none.
        """
        if whole is None:
            return dumps(text := self.text(events)), text != events
        joined, reply = dumps(whole), dialect.read_reply(whole)
        if (masked := self.piece(joined)) is not joined or reply is None or reply.stop == "left":
            return masked, masked is not joined
        is_clean = not _KEY_SHAPES.search(events) if _is_suspect(kept := dumps(events)) else True
        return (kept, False) if is_clean else (joined, True)

    def text(self, text: str) -> str:
        text = mask_secrets(text)
        if self._personal:
            text = _EMAIL.sub("[email]", text) if "@" in text else text
            text = _CARD.sub(_mask_card, text) if _FOUR_DIGITS(text) else text
        if self._custom is None or not text:
            return text
        try:
            if not isinstance(redacted := self._custom(text), str):
                raise TypeError
        except Exception as error:  # only its type is logged: its message could quote the text
            report_once(self._custom, f"a redact function failed with {type(error).__name__}; that text was withheld.")
            return FAILED
        return redacted

    def json(self, value: Any) -> str:
        """The application's own JSON as text, masked."""
        text = dumps(value)
        plain = text.decode()
        is_personal = self._personal and ("@" in plain or _FOUR_DIGITS(plain))
        return dumps(self.data(value)).decode() if self._custom or is_personal or _is_suspect(text) else plain

    def data(self, value: Any) -> Any:
        """The application's own JSON, such as a call's arguments."""
        return self.value(value, own=True)

    def value(self, value: Any, field: str | None = None, *, own: bool = False) -> Any:
        if isinstance(value, str):
            return self._string(value, field or "", own)
        own = own or field in _USER_DATA
        if isinstance(value, list):
            return [self.value(item, field, own=own) for item in value]
        if isinstance(value, dict):
            if own:
                return {self.text(key): self.value(item, key, own=True) for key, item in value.items()}
            return {key: self._member(value, key) for key in value}
        if type(value) is int and field and _CREDENTIAL_FIELD.search(field):
            return MASK
        if own and type(value) is int and abs(value) > 99_999 and (masked := self.text(str(value))) != str(value):
            return masked  # a card or account number
        return value

    def _member(self, holder: dict[str, Any], key: str) -> Any:
        value, kind = holder[key], holder.get("type")
        if key in _SEALED_FIELDS or (key == "data" and (kind in _SEALED_DATA_TYPES or "format" in holder)):
            return value
        if key == "headers" and isinstance(value, dict) and kind in ("mcp", "url", "http", "sse"):
            return dict.fromkeys(value, MASK)
        is_arguments = key == "input" or (key == "parameters" and holder.keys() == {"name", "parameters"})
        is_speaker = key == "name" and holder.get("role") == "user"
        return self.value(value, key, own=is_arguments or is_speaker)

    def _string(self, text: str, field: str, own: bool) -> str:
        if text and _CREDENTIAL_FIELD.search(field) and text.lower() not in _NO_SECRET.split("|"):
            return MASK
        if (not own and field in _STRUCTURE) or (text.startswith("data:") and ";base64," in text[:100]):
            return text
        if field == "arguments" and (arguments := parse_object(text)) is not None:  # must stay JSON
            return text if (masked := self.data(arguments)) == arguments else readable(masked)
        return self.text(text)
