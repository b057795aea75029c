"""The folder in which a damaged conversation file is kept, byte for byte, for a person to look at."""

import logging
import os
import shutil
import time
from pathlib import Path

from .logfile import sync_directory

logger = logging.getLogger("backscroll.store")


class DamagedFiles:
    """Each is named after its original, followed by when it was set aside, in microseconds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def set_aside(self, path: Path, sound_bytes: int) -> None:
        """Keep the whole file here, and leave only its first `sound_bytes` in its place."""
        self._folder.mkdir(0o700, exist_ok=True)
        kept = self._folder / f"{path.stem}.{time.time_ns() // 1000}.jsonl"
        if sound_bytes:
            _copy_durably(path, kept)
            os.truncate(path, sound_bytes)
        else:
            path.rename(kept)
            sync_directory(self._folder)
        logger.error(
            "%s is damaged or was cut short. The whole file is kept as %s, and the conversation goes on "
            "from its first %d bytes.",
            path,
            kept,
            sound_bytes,
        )

    def erase_copies_of(self, path: Path) -> None:
        copies = list(self._folder.glob(f"{path.stem}.*.jsonl"))
        for copy in copies:
            copy.unlink(missing_ok=True)
        if copies:
            sync_directory(self._folder)

    def erase_older_than(self, cutoff: int) -> None:
        for copy in self._folder.glob("*.*.jsonl"):
            set_aside_at = copy.stem.rpartition(".")[2]
            if set_aside_at.isdecimal() and int(set_aside_at) < cutoff:
                copy.unlink(missing_ok=True)


def _copy_durably(source: Path, target: Path) -> None:
    target.touch(0o600, exist_ok=False)
    try:
        with source.open("rb") as original, target.open("wb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fsync(copy.fileno())
    except OSError:
        target.unlink()  # The original is still whole.
        raise
    sync_directory(target.parent)
    sync_directory(target.parent.parent)
