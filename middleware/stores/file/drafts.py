"""A rewrite makes a whole new file beside the old one, and then renames it into place."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_SUFFIX = ".draft"


@contextmanager
def draft_of(path: Path, content: Iterable[bytes]) -> Iterator[Path]:
    """A private, synced file with this content. It is removed unless the caller renames it."""
    draft = path.with_suffix(_SUFFIX)
    try:
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def erase_drafts(folder: Path) -> None:
    """Remove those that a crash left."""
    for draft in folder.glob(f"*{_SUFFIX}"):
        draft.unlink()
