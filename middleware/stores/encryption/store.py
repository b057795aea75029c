"""A store whose records are encrypted on their way in, and decrypted on their way out.

Every store is wrapped so, even with no keys. An encrypted record is then an error, and is never taken
for a plain one, exported as one, or passed over.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from ...support.work import HEAVY_BYTES, offload
from ..base import Head, Key, Store
from .keyring import Keyring

Convert = Callable[[Key, int, int, bytes], bytes]  # `Keyring.encrypt` or `Keyring.decrypt`.


class EncryptedStore:
    """A `Store` around another, which is `inner`. Keys and heads pass as they are."""

    def __init__(self, inner: Store, keyring: Keyring) -> None:
        self.inner = inner
        self.keyring = keyring
        self.conversations = inner.conversations
        self.users = inner.users
        self.tenants = inner.tenants
        self.delete = inner.delete
        self.last_deletion = inner.last_deletion
        self.ensure_writable = inner.ensure_writable
        self.open = inner.open
        self.close = inner.close

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        head, stored = await self.inner.tail(key, after, limit)
        if not head or not stored:
            return head, stored
        numbers = range(head.length - len(stored) + 1, head.length + 1)
        return head, await _each(self.keyring.decrypt, key, head.generation, numbers, stored)

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        stored = await self.inner.read(key, generation, first, last)
        return await _each(self.keyring.decrypt, key, generation, range(max(first, 1), last + 1), stored)

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        if self.keyring.encrypts:
            records = await self._encrypt_last(key, head, records)
        return await self.inner.append(key, head, records)

    async def rewrite(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> bool:
        added = await self._encrypt_last(key, head, records)
        plain = list(replacements.values())
        encrypted = await _each(self.keyring.encrypt, key, head.generation, replacements, plain)
        return await self.inner.rewrite(key, head, added, dict(zip(replacements, encrypted, strict=True)))

    async def _encrypt_last(self, key: Key, head: Head, records: Sequence[bytes]) -> list[bytes]:
        """Encrypt the records that end at `head`."""
        numbers = range(head.length - len(records) + 1, head.length + 1)
        return await _each(self.keyring.encrypt, key, head.generation, numbers, records)


async def _each(
    convert: Convert, key: Key, generation: int, numbers: Iterable[int], records: Sequence[bytes]
) -> list[bytes]:
    def work() -> list[bytes]:
        return [convert(key, generation, seq, record) for seq, record in zip(numbers, records, strict=False)]

    return await offload(sum(map(len, records)) > HEAVY_BYTES, work)
