"""`memory://`: conversations that last as long as the process."""

from collections.abc import Callable, Mapping, Sequence

from .base import Head, Key
from .local import LocalStore, T


class MemoryStore(LocalStore):
    def __init__(self, ttl: float | None) -> None:
        super().__init__(ttl)
        self._logs: dict[Key, list[bytes]] = {}

    async def open(self) -> None:
        """There is nothing to connect to."""

    async def close(self) -> None:
        """There is nothing to release."""

    async def probe(self, size: int) -> None:
        """Memory can always be written."""

    async def _run(self, key: Key, work: Callable[[], T]) -> T:
        return work()

    def _load(self, key: Key, first: int, last: int) -> list[bytes]:
        return self._logs[key][first - 1 : last]

    def _save(self, key: Key, head: Head, records: Sequence[bytes]) -> None:
        self._logs.setdefault(key, []).extend(records)

    def _replace(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> None:
        log = self._logs[key]
        for seq, record in replacements.items():
            log[seq - 1] = record
        log.extend(records)

    def _erase(self, key: Key) -> None:
        self._logs.pop(key, None)
