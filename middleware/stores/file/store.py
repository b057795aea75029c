"""The file store. `logfile` has the layout of a file.

Opening checks only the last write of each file. The rest is checked when the conversation is first used,
and again if a read or a write finds the file changed. A file that is not sound to its end is set aside.
"""

import asyncio
import errno
import fcntl
import hashlib
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from ...errors import ConfigError
from ..backend import check_format
from ..base import FORMAT, Head, Key
from ..deletions import Mark, fingerprint
from ..local import LocalStore, T
from . import logfile
from .damaged import DamagedFiles
from .drafts import draft_of, erase_drafts
from .marks import MarkFiles

logger = logging.getLogger("backscroll.store")

_THREADS = 8
_OUR_FILE_NAME = re.compile(r"\w*-[0-9a-f]{32}\.jsonl")
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class FileStore(LocalStore):
    open_timeout = None  # Opening reads the end of every file.

    def __init__(self, root: Path, ttl: float | None) -> None:
        super().__init__(ttl)
        self._root = root
        self._folder = root / "conversations"
        self._damaged = DamagedFiles(root / "damaged")
        self._mark_files = MarkFiles(root / "deletions")
        self._ends: dict[Key, int] = {}
        self._unverified: set[Key] = set()
        # A conversation always uses the same single thread, which orders its work even across cancellation.
        self._threads: list[ThreadPoolExecutor] = []
        self._resources = ExitStack()

    async def open(self) -> None:
        await asyncio.to_thread(self._open)

    async def close(self) -> None:
        await asyncio.to_thread(self._resources.close)

    async def probe(self, size: int) -> None:
        await asyncio.to_thread(self._write_scratch_file, size)

    async def sweep(self) -> bool:
        if await super().sweep():
            return True
        await asyncio.to_thread(self._mark_files.erase_old)
        await asyncio.to_thread(self._damaged.erase_older_than, self.expiry_cutoff())
        return False

    def _open(self) -> None:
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            format_file = os.open(self._root / "format", os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, format_file)
            self._lock_folder(format_file)
            self._upgrade_format(format_file)
            self._folder.mkdir(0o700, exist_ok=True)
            erase_drafts(self._folder)
            self._marks = self._mark_files.load()
            logfile.sync_directory(self._root)
            stack.callback(self._forget_index)
            for path in list(self._folder.iterdir()):
                if _OUR_FILE_NAME.fullmatch(path.name):
                    self._discover(path)
            self._threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(_THREADS)]
            self._resources = stack.pop_all()

    def _lock_folder(self, format_file: int) -> None:
        try:
            fcntl.flock(format_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"store.url: another process is using {self._root}, and file:// serves only one. "
                "Stop it, or use sqlite:// for several."
            ) from None

    def _upgrade_format(self, format_file: int) -> None:
        try:
            version = int(os.read(format_file, 20) or 0)
        except ValueError:
            raise ConfigError(
                f"store.url: {self._root / 'format'} is damaged. Restore it, or remove it if no later "
                "Backscroll has used this folder."
            ) from None
        check_format(version)
        if version < FORMAT:
            os.pwrite(format_file, b"%d\n" % FORMAT, 0)
            os.fsync(format_file)

    def _discover(self, path: Path) -> None:
        """Add a file to the index."""
        write = logfile.final_write(path)
        if write is None or self._path(write.key) != path:
            write = self._last_sound_write(path)
            try:
                self._set_aside_unless_sound(path, write)
            except OSError as error:  # A full disk must not keep the store shut. First use tries again.
                logger.error("%s is damaged, and could not be set aside: %s.", path, error.strerror)
        if write:
            self._ends[write.key] = write.end
            self._unverified.add(write.key)
            self._index(write.key, write.head)

    def _is_verified(self, key: Key) -> bool:
        return key not in self._unverified

    def _verify(self, key: Key) -> None:
        if self._is_verified(key):
            return
        path = self._path(key)
        write = self._last_sound_write(path)
        self._set_aside_unless_sound(path, write)
        end = write.end if write else 0
        if end < self._ends.get(key, 0):
            logger.error("%s has lost turns that were stored. Its first %d bytes remain.", path, end)
        self._ends[key] = end
        self._index(key, write.head if write else None)
        self._unverified.discard(key)

    def _last_sound_write(self, path: Path) -> logfile.Write | None:
        last = None
        for write in logfile.sound_writes(path):
            if last is None:
                belongs = self._path(write.key) == path
            else:
                belongs = write.key == last.key and write.head.generation == last.head.generation
            if not belongs:
                break
            last = write
        return last

    def _set_aside_unless_sound(self, path: Path, last_sound: logfile.Write | None) -> None:
        if last_sound is None:
            if path.exists():
                self._damaged.set_aside(path, 0)
        elif last_sound.end < logfile.size_of(path):
            self._damaged.set_aside(path, last_sound.end)

    def _forget_index(self) -> None:
        for index in (self._ends, self._unverified, self._heads, self._listing):
            index.clear()

    async def _run(self, key: Key, work: Callable[[], T]) -> T:
        def work_despite_damage() -> T:
            try:
                return work()
            except logfile.Damaged:
                self._unverified.add(key)
                return work()

        thread = self._threads[hash(key) % _THREADS]
        return await asyncio.get_running_loop().run_in_executor(thread, work_despite_damage)

    def _load(self, key: Key, first: int, last: int) -> list[bytes]:
        return logfile.read(self._path(key), first, last)

    def _save(self, key: Key, head: Head, records: Sequence[bytes]) -> None:
        self._ends[key] = logfile.append(self._path(key), self._ends.get(key, 0), key, head, records)

    def _replace(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> None:
        path = self._path(key)
        with draft_of(path, logfile.revised(path, self._ends[key], head, records, replacements)) as draft:
            end = logfile.size_of(draft)
            if replacements:  # First, because nobody repeats a rewrite that landed before a crash.
                self._damaged.erase_copies_of(path)
            draft.replace(path)
        self._ends[key] = end
        try:
            logfile.sync_directory(self._folder)
        except OSError:
            self._unverified.add(key)  # The file has the new head, and the index does not.
            raise

    def _erase(self, key: Key) -> None:
        self._path(key).unlink(missing_ok=True)
        logfile.sync_directory(self._folder)
        self._ends.pop(key, None)
        self._unverified.discard(key)

    def _delete(self, key: Key, mark: Mark) -> None:
        old_mark = self._marks.get(fingerprint(key))
        super()._delete(key, mark)
        self._damaged.erase_copies_of(self._path(key))
        try:
            self._mark_files.replace(fingerprint(key), old_mark, mark)
        except OSError as error:
            # The mark is in memory too, and no turn that is under way outlives this process.
            if error.errno not in _NO_SPACE:
                raise

    def _write_scratch_file(self, size: int) -> None:
        path = self._folder / ".probe"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            logfile.write_durably(descriptor, os.urandom(size))
        finally:
            os.close(descriptor)
            path.unlink(missing_ok=True)

    def _path(self, key: Key) -> Path:
        """The conversation's file. The hash names it, and the part before only helps a person to find it."""
        hint = re.sub(r"[^A-Za-z0-9]+", "_", key.id)[:48]
        digest = hashlib.sha256(f"{key.tenant.encode().hex()}:{key.id}".encode()).hexdigest()
        return self._folder / f"{hint}-{digest[:32]}.jsonl"
