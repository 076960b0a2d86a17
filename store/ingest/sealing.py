"""Encrypting a loan's text under a key that the store does not keep.

This is the SIV construction on the standard library's hashes: the nonce is a MAC of the text, and the keystream is
SHAKE-256 of the key and the nonce. Equal text gives equal boxes, so a repeated record is stored once.
"""

import base64
import hashlib
import hmac
import zlib

_VERSION = b"\x01"  # a box's first byte
_NONCE_BYTES = 16


def name_of(key: str) -> str:
    """What a key's boxes are stored under. It tells nothing of the key."""
    return _derived(key, b"name")[:12].hex()


def seal(key: str, text: bytes) -> str:
    packed = zlib.compress(text, 1)
    nonce = _nonce(key, packed)
    return base64.b64encode(_VERSION + nonce + _crypt(key, nonce, packed)).decode()


def unseal(key: str, box: str) -> bytes:
    """Raises ValueError for a damaged box, or one of another version."""
    data = base64.b64decode(box)
    if not data.startswith(_VERSION):
        raise ValueError("another version of Runback sealed it")
    data = data.removeprefix(_VERSION)
    nonce = data[:_NONCE_BYTES]
    packed = _crypt(key, nonce, data[_NONCE_BYTES:])
    if not hmac.compare_digest(nonce, _nonce(key, packed)):
        raise ValueError("it is damaged")
    return zlib.decompress(packed)


def _derived(key: str, purpose: bytes) -> bytes:
    return hmac.digest(key.encode("utf-8", "replace"), purpose, "sha256")


def _nonce(key: str, packed: bytes) -> bytes:
    return hmac.digest(_derived(key, b"nonce"), packed, "sha256")[:_NONCE_BYTES]


def _crypt(key: str, nonce: bytes, data: bytes) -> bytes:
    stream = hashlib.shake_256(_derived(key, b"stream") + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
