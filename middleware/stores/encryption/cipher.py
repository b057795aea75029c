"""One key, and the cryptography that is done with it. All of this is part of the stored format.

Records are encrypted with AES-256-GCM and a random 96-bit nonce, which is safe for 2**32 records under
one key. So the configured key encrypts nothing itself: HKDF-SHA256 derives another from it for each log,
from the log's tenant, id and generation. That also binds a record to its log. Its number is the
associated data, which binds it to its place.
"""

import os
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ..base import Key

_NONCE_BYTES = 12
_LOGS_REMEMBERED = 2048


class Cipher:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.name = self._derive(b"backscroll key name", 4).hex()  # Safe to store and to show.
        self._for_log = lru_cache(_LOGS_REMEMBERED)(self._derive_for_log)

    def encrypt(self, key: Key, generation: int, seq: int, record: bytes) -> bytes:
        """The nonce, the ciphertext and the tag, end to end."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._for_log(key, generation).encrypt(nonce, record, b"%d" % seq)

    def decrypt(self, key: Key, generation: int, seq: int, data: bytes) -> bytes:
        """Raises ValueError unless `encrypt` gave this data for this very place."""
        nonce, rest = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
        try:
            return self._for_log(key, generation).decrypt(nonce, rest, b"%d" % seq)
        except InvalidTag:
            raise ValueError("not authentic") from None

    def _derive_for_log(self, key: Key, generation: int) -> AESGCM:
        purpose = f"backscroll log {key.tenant.encode().hex()}:{key.id.encode().hex()}:{generation}"
        return AESGCM(self._derive(purpose.encode(), 32))

    def _derive(self, purpose: bytes, size: int) -> bytes:
        return HKDF(SHA256(), size, salt=None, info=purpose).derive(self._secret)
