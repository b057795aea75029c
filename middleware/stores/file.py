"""`file://`: a folder with one readable, append-only file for each conversation. See `logfile`."""

import asyncio
import fcntl
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import msgspec

from ..errors import ConfigError
from ..history.records import FORMAT
from . import logfile
from .backend import check_format
from .base import Head, Key
from .local import LocalStore, T

_LANES = 8


class FileStore(LocalStore):
    errors = (OSError, ValueError)  # The latter from a file that someone has cut short or edited.
    open_timeout = None  # Opening reads the end of every file.

    def __init__(self, root: Path, ttl: float | None) -> None:
        super().__init__(ttl)
        self._root, self._folder = root, root / "conversations"
        self._ends: dict[Key, int] = {}
        # A conversation always uses the same single thread, which orders its work even across cancellation.
        self._lanes: list[ThreadPoolExecutor] = []
        self._held = ExitStack()

    async def open(self) -> None:
        await asyncio.to_thread(self._open)

    async def close(self) -> None:
        await asyncio.to_thread(self._held.close)

    def _open(self) -> None:
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            descriptor = os.open(self._root / "format", os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError(
                    f"store.url: another process is using {self._root}, and file:// serves only one. "
                    "Stop it, or use sqlite:// for several."
                ) from None
            if version := os.read(descriptor, 20):
                check_format(int(version))
            else:
                os.write(descriptor, b"%d\n" % FORMAT)
                os.fsync(descriptor)
            self._folder.mkdir(0o700, exist_ok=True)
            logfile.sync_directory(self._root)
            stack.callback(self._forget)
            self._scan()
            self._lanes = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(_LANES)]
            self._held = stack.pop_all()

    def _scan(self) -> None:
        for path in self._folder.glob("*.jsonl"):
            try:
                found = logfile.recover(path)
            except msgspec.DecodeError:
                raise ConfigError(f"store.url: {path} is damaged. Restore it, or move it away.") from None
            if found and path == self._path(found[0].key):
                commit, end = found
                self._ends[commit.key] = end
                self._index(commit.key, commit.head)
            elif not found and re.fullmatch(r".*-[0-9a-f]{32}", path.stem):
                path.unlink()  # Its first write was torn, so nothing in it was acknowledged.

    def _forget(self) -> None:
        for index in (self._ends, self._heads, self._recent):
            index.clear()

    async def _run(self, key: Key, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._lanes[hash(key) % _LANES], work)

    def _load(self, key: Key, first: int, last: int) -> list[bytes]:
        return logfile.read(self._path(key), self._ends[key], first, last)

    def _save(self, key: Key, head: Head, records: Sequence[bytes]) -> None:
        end = self._ends.get(key, 0)
        self._ends[key] = logfile.append(self._path(key), end, logfile.Commit(head, key), records)

    def _erase(self, key: Key) -> None:
        self._path(key).unlink(missing_ok=True)
        logfile.sync_directory(self._folder)
        self._ends.pop(key, None)

    def _path(self, key: Key) -> Path:
        """The hash names the file. The part before it only helps a person to find one."""
        hint = re.sub(r"[^A-Za-z0-9]+", "_", key.id)[:48]
        digest = hashlib.sha256(f"{key.tenant.encode().hex()}:{key.id}".encode()).hexdigest()
        return self._folder / f"{hint}-{digest[:32]}.jsonl"
