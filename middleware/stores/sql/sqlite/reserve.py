"""Disk space that is held back for deleting, which itself has to write before it frees anything."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

_USUAL = 2 << 20
_LEAST = 512 << 10
_PLENTY_FREE = 256 << 20
_ZEROS = bytes(256 << 10)


class Reserve:
    """A file of zeros beside the database. Every method does I/O."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._path = database.with_name(f"{database.name}-reserve")

    def cover(self, database_bytes: int) -> None:
        """Hold enough for the database file to grow to this size, and then to delete. Raises if it cannot.

        New pages wait in the write-ahead log, which cannot be emptied unless the file has room for them.
        """
        growth = max(0, database_bytes - self._database.stat().st_size)
        enough = max(self._size(), growth + _LEAST)
        self._resize(min(enough, growth + _USUAL))

    def refill(self) -> None:
        """Hold the usual amount, or half of what there is if that is less."""
        with suppress(OSError):
            held = self._size()
            if held < _USUAL:
                available = held + shutil.disk_usage(self._path.parent).free
                self._resize(max(held, min(_USUAL, available // 2)))

    def release(self) -> None:
        with suppress(FileNotFoundError):
            os.truncate(self._path, 0)

    def shrink_if_unused(self) -> None:
        """Keep a closed database's reserve in proportion to it, unless the disk is short of space."""
        is_open_elsewhere = self._database.with_name(f"{self._database.name}-wal").exists()
        with suppress(OSError):
            if not is_open_elsewhere and shutil.disk_usage(self._path.parent).free > _PLENTY_FREE:
                self._resize(min(self._size(), self._database.stat().st_size // 100))

    def _size(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def _resize(self, size: int) -> None:
        held = self._size()
        if size == held:
            return
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            if size < held:
                os.ftruncate(descriptor, size)
            else:
                _extend(descriptor, held, size)
        finally:
            os.close(descriptor)


def _extend(descriptor: int, start: int, end: int) -> None:
    """Allocate real blocks, or leave the file as it was."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, start, end - start)
        else:
            position = os.lseek(descriptor, start, os.SEEK_SET)
            while position < end:
                position += os.write(descriptor, _ZEROS[: end - position])
    except OSError:
        os.ftruncate(descriptor, start)
        raise
