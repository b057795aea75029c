"""All of a store's keys, and the form that a record has under one.

A plain record is a JSON object. An encrypted one is the array `["aes-256-gcm", key's name, base64]`, so no
text that a user writes or imports can pass for it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import msgspec

from ...errors import ConfigError, UnreadableRecord
from ..base import Key
from .keys import UNENCRYPTED

if TYPE_CHECKING:
    from .cipher import Cipher


class _Encrypted(msgspec.Struct, tag="aes-256-gcm", array_like=True, forbid_unknown_fields=True, gc=False):
    key_name: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{8}\Z")]  # Messages show it.
    data: bytes


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Encrypted).decode


class Keyring:
    """The first key encrypts, and any decrypts. With no keys, it can still tell that a record needs one."""

    def __init__(self, secrets: Sequence[bytes | None]) -> None:
        ciphers = [_cipher(secret) for secret in secrets if secret]
        self._ciphers = {cipher.name: cipher for cipher in ciphers}
        self._first = ciphers[0] if secrets and secrets[0] else None
        self.encrypts = self._first is not None
        # As configured, so that the first is what `name_on` gives for a new record.
        self.names = [*([UNENCRYPTED] if None in secrets else []), *self._ciphers]

    def encrypt(self, key: Key, generation: int, seq: int, record: bytes) -> bytes:
        if not self._first:
            return record
        return _encode(_Encrypted(self._first.name, self._first.encrypt(key, generation, seq, record)))

    def decrypt(self, key: Key, generation: int, seq: int, stored: bytes) -> bytes:
        """The record as it was given. Raises `UnreadableRecord`."""
        if not _is_encrypted(stored):
            return stored
        try:
            encrypted = _decode(stored)
            if cipher := self._ciphers.get(encrypted.key_name):
                return cipher.decrypt(key, generation, seq, encrypted.data)
        except (msgspec.DecodeError, ValueError):
            fault = "fails its encryption's check: it was damaged, altered or moved in the store"
            raise UnreadableRecord(key.id, seq, fault) from None
        lack = (
            "is not among store.encryption_keys" if self._ciphers else "must be set in store.encryption_keys"
        )
        raise UnreadableRecord(key.id, seq, f"is encrypted with key {encrypted.key_name}, which {lack}")


def name_on(stored: bytes) -> str:
    """The name of the key that a readable record is under, or `UNENCRYPTED`."""
    return _decode(stored).key_name if _is_encrypted(stored) else UNENCRYPTED


def _is_encrypted(stored: bytes) -> bool:
    # Either end will do, so that damage to the other is reported as such.
    return stored[:2] == b'["' or stored[-2:] == b'"]'


def _cipher(secret: bytes) -> "Cipher":
    try:
        from .cipher import Cipher
    except ImportError as error:
        raise ConfigError(
            "store.encryption_keys: needs the cryptography package. "
            'In the Backscroll checkout, run: pip install ".[encryption]"'
        ) from error
    return Cipher(secret)
