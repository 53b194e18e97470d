"""Hidden temporary directories, and removal of those that killed processes left behind."""

import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path


@contextmanager
def create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yield a directory on the file system of `parent`, and delete it on exit."""
    remove_stale_directories(parent)
    directory = parent / f"{_get_host_prefix()}{os.getpid()}-{secrets.token_hex(4)}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@lru_cache(256)
def remove_stale_directories(parent: Path) -> None:
    """Remove the directories of dead processes. Cached, as `parent` may get thousands of files."""
    pattern = re.compile(re.escape(_get_host_prefix()) + r"(\d{1,9})-[0-9a-f]{8}")
    with suppress(OSError), os.scandir(parent) as listing:
        for entry in listing:
            if match := pattern.fullmatch(entry.name):
                from psutil import pid_exists

                if not pid_exists(int(match[1])):
                    shutil.rmtree(entry.path, ignore_errors=True)


def _get_host_prefix() -> str:
    """Include a hash of the host name: on a shared drive, a PID is valid only on its own host."""
    from socket import gethostname

    return f".partial-{zlib.crc32(gethostname().encode()):08x}-"
