"""A disk that is small enough to fill."""

import errno
import subprocess
from contextlib import contextmanager

from tests.servers.base import MissingServer


@contextmanager
def small_disk(folder, megabytes):
    """Mounts an empty file system on `folder`, for the folder's owner."""
    owner = folder.stat()
    options = f"size={megabytes}m,mode=700,uid={owner.st_uid},gid={owner.st_gid}"
    mounting = subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], capture_output=True)
    if mounting.returncode != 0:
        raise MissingServer("a small disk needs Linux, and the right to mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def take_the_rest(folder):
    """Fills a small disk to its last block, as another program might."""
    with (folder / "filler").open("ab", buffering=0) as filler:
        try:
            while True:
                filler.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
