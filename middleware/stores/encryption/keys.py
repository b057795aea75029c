"""Encryption keys as people give them. No message here repeats one."""

import base64
import os
import re
from collections.abc import Sequence
from itertools import pairwise

from ...errors import ConfigError

VARIABLE = "BACKSCROLL_ENCRYPTION_KEYS"
UNENCRYPTED = "unencrypted"  # In place of the first key: the others decrypt, and nothing encrypts.

_SETTING = "store.encryption_keys"
_MAKE_ONE = "Make one with `openssl rand -base64 32`."
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{43}=")
_HEX = re.compile(r"[0-9A-Fa-f]{64}")
_FEWEST_STEPS = 17  # Of the 31 differences between neighbouring random bytes, about 29 are distinct.


def read_keys(given: Sequence[str] | None) -> list[bytes | None]:
    """The keys in order, with None for `UNENCRYPTED`. One text may hold several, with commas between.

    If none are given, they are those in `VARIABLE`.
    """
    place = _SETTING
    if not given and VARIABLE in os.environ:  # Even if empty: a secret that did not arrive is no consent.
        given, place = [os.environ[VARIABLE]], VARIABLE
    texts = [text.strip() for entry in given or () for text in entry.split(",")]
    keys = [_read_key(text, f"{place}: key {number}") for number, text in enumerate(texts, 1)]
    if None in keys[1:] or keys == [None]:
        raise ConfigError(f"{place}: `{UNENCRYPTED}` must come first, and be followed by a key.")
    if len(set(keys)) < len(keys):
        raise ConfigError(f"{place}: the same key is given twice. Keep one.")
    return keys


def _read_key(text: str, place: str) -> bytes | None:
    if text.lower() == UNENCRYPTED:
        return None
    if _BASE64.fullmatch(text):
        key = base64.urlsafe_b64decode(text)  # It takes both alphabets.
    elif _HEX.fullmatch(text):
        key = bytes.fromhex(text)
    else:
        fault = "is not 32 bytes in base64 or hexadecimal" if text else "is empty"
        raise ConfigError(f"{place} {fault}. {_MAKE_ONE}")
    if _is_plainly_not_random(key):
        raise ConfigError(f"{place} is text or a pattern, which could be guessed. {_MAKE_ONE}")
    return key


def _is_plainly_not_random(key: bytes) -> bool:
    """True of text, and of bytes that repeat or count. True of fewer than one random key in a billion."""
    steps = {(second - first) % 256 for first, second in pairwise(key)}
    return key.isascii() or len(steps) < _FEWEST_STEPS
