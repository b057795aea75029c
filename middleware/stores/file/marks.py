"""Deletion marks as empty files. All is in the name, so one takes no block of a full disk."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..deletions import Mark, mark_cutoff

_NAME = re.compile(r"([0-9a-f]{64})-(\d+)-(\d+)")


class MarkFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self) -> dict[bytes, Mark]:
        """The latest mark for each fingerprint."""
        self._folder.mkdir(0o700, exist_ok=True)
        return dict(sorted(self._entries(), key=lambda entry: entry[1].made))

    def replace(self, fingerprint: bytes, old: Mark | None, new: Mark) -> None:
        self._path(fingerprint, new).touch(0o600)
        if old:
            self._path(fingerprint, old).unlink(missing_ok=True)

    def erase_old(self) -> None:
        cutoff = mark_cutoff()
        for fingerprint, mark in self._entries():
            if mark.made < cutoff:
                self._path(fingerprint, mark).unlink(missing_ok=True)

    def _entries(self) -> Iterator[tuple[bytes, Mark]]:
        for path in self._folder.iterdir():
            if match := _NAME.fullmatch(path.name):
                fingerprint, token, made = match.groups()
                yield bytes.fromhex(fingerprint), Mark(int(token), int(made))

    def _path(self, fingerprint: bytes, mark: Mark) -> Path:
        return self._folder / f"{fingerprint.hex()}-{mark.token}-{mark.made}"
