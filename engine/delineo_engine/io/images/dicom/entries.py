"""List the files in a directory or zip archive, each with a function that opens it."""

import os
from collections.abc import Callable
from functools import partial
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import NamedTuple, cast

from delineo_engine.core.errors import LimitError
from delineo_engine.io.archives import open_archive
from delineo_engine.io.files import FileStamp

MAX_FILES = 100_000
ZARR_METADATA_FILES = ("zarr.json", ".zattrs", ".zgroup", ".zarray")


class FileEntry(NamedTuple):
    directory: str
    name: str
    size: int
    open: Callable[[], BufferedIOBase]


def create_file_entry(path: Path) -> FileEntry:
    return _create_entry(str(path.parent), str(path))


def list_directory_entries(root: Path) -> list[FileEntry]:
    """List regular, non-hidden files below `root`. A symlinked directory is visited once.

    A Zarr store is one image in up to millions of files, and gives only its metadata file.
    """
    entries: list[FileEntry] = []
    pending_directories, visited, entry_count = [str(root.absolute())], set(), 0
    while pending_directories:
        directory = pending_directories.pop()
        if (real_path := os.path.realpath(directory)) in visited:
            continue
        visited.add(real_path)
        if zarr_metadata := find_zarr_metadata(directory):
            entries.append(_create_entry(directory, zarr_metadata))
            continue
        with os.scandir(directory) as listing:
            for child in listing:
                _check_file_count(entry_count := entry_count + 1)
                if child.name.startswith("."):
                    continue
                # Skip inaccessible system directories, such as lost+found.
                if child.is_dir() and os.access(child.path, os.R_OK | os.X_OK):
                    pending_directories.append(child.path)
                elif child.is_file():
                    entries.append(_create_entry(directory, child.path))
    return sorted(entries, key=lambda entry: entry[:2])


def find_zarr_metadata(directory: str) -> str | None:
    """The path of the file that marks `directory` as a Zarr group or array."""
    paths = (os.path.join(directory, name) for name in ZARR_METADATA_FILES)  # noqa: PTH118
    return next(filter(os.path.isfile, paths), None)


def list_zip_entries(path: Path) -> list[FileEntry]:
    """The archive stays open for as long as any of its entries is held."""
    archive = open_archive(path, "zip")
    members = [member for member in archive.infolist() if not member.is_dir()]
    _check_file_count(len(members))
    entries = []
    for member in members:
        member_path = PurePosixPath(member.filename)
        if not member_path.name.startswith("."):
            opener = cast("Callable[[], BufferedIOBase]", partial(archive.open, member))
            entries.append(
                FileEntry(str(member_path.parent), member_path.name, member.file_size, opener)
            )
    return sorted(entries, key=lambda entry: entry[:2])


def _create_entry(directory: str, path: str) -> FileEntry:
    stamp = FileStamp.from_path(path)
    return FileEntry(directory, stamp.name, stamp.size, partial(_open_unchanged, path, stamp))


def _open_unchanged(path: str, stamp: FileStamp) -> BufferedIOBase:
    stamp.check_unchanged(path)
    return open(path, "rb")  # noqa: PTH123


def _check_file_count(count: int) -> None:
    if count > MAX_FILES:
        raise LimitError(
            f"Expected at most {MAX_FILES:,} files, but found more. Open a smaller directory.",
            MAX_FILES,
        )
