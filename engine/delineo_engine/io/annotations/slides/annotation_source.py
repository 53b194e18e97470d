"""An annotation file's bytes, whether it is stored plain, gzipped or in a zip archive."""

import gzip
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, cast

from delineo_engine.core.errors import InvalidFileError, LimitError
from delineo_engine.io.annotations.slides.suffixes import GEOJSON_SUFFIXES, XML_SUFFIXES
from delineo_engine.io.archives import get_max_unpacked_size, open_archive

_GZIP_MAGIC, _ZIP_MAGIC = b"\x1f\x8b", b"PK\x03\x04"
_HEADER_SIZE = 1 << 16
_MAX_LISTED_NAMES = 5


@dataclass(frozen=True)
class AnnotationSource:
    path: Path
    is_gzipped: bool = False
    zip_member: str | None = None
    skipped_members: tuple[str, ...] = ()

    @classmethod
    def from_path(cls, path: Path) -> "AnnotationSource":
        """Raise InvalidFileError for a zip archive without exactly one annotation file."""
        with path.open("rb") as file:
            magic = file.read(4)
        if magic != _ZIP_MAGIC:
            return cls(path, is_gzipped=magic.startswith(_GZIP_MAGIC))
        with open_archive(path, "zip") as archive:
            names = list_members(archive)
        candidates = [
            name for name in names if name.lower().endswith((*GEOJSON_SUFFIXES, *XML_SUFFIXES))
        ] or names
        if len(candidates) != 1:
            raise InvalidFileError(
                f"Expected one annotation file in {path.name}, but it contains "
                f"{_format_names(candidates) or 'none'}. Unpack it and choose one.",
                path,
            )
        return cls(path, False, candidates[0], tuple(n for n in names if n != candidates[0]))

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def is_compressed(self) -> bool:
        return self.is_gzipped or self.zip_member is not None

    @property
    def warnings(self) -> list[str]:
        if not self.skipped_members:
            return []
        return [f"Read {self.zip_member}, and skipped {_format_names(self.skipped_members)}."]

    @cached_property
    def header(self) -> bytes:
        with self.open() as file:
            return file.read(_HEADER_SIZE)

    @cached_property
    def header_text(self) -> str:
        """For format detection only: undecodable bytes are dropped."""
        return self.header.decode(json.detect_encoding(self.header), "ignore").lstrip()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.zip_member is not None:
            with zipfile.ZipFile(self.path) as archive, archive.open(self.zip_member) as file:
                yield file
        elif self.is_gzipped:
            with _BoundedGzipFile(self.path) as decompressed:
                yield cast(IO[bytes], decompressed)
        else:
            with self.path.open("rb") as file:
                yield file


def list_members(archive: zipfile.ZipFile) -> list[str]:
    """Return the names of the files, without the metadata files that macOS and Windows add."""
    return [
        info.filename
        for info in archive.infolist()
        if not (info.is_dir() or PurePosixPath(info.filename).name.startswith((".", "Thumbs.db")))
    ]


class _BoundedGzipFile(gzip.GzipFile):
    """A gzip header has no reliable size, so the zip limit is enforced while reading."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "rb")
        self._path, self._max_size = path, get_max_unpacked_size(path.stat().st_size)

    def read(self, size: int | None = -1) -> bytes:
        return self._check_size(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._check_size(super().read1(size))

    def _check_size(self, data: bytes) -> bytes:
        if self.tell() > self._max_size:
            raise LimitError(
                f"{self._path.name} unpacks to over {self._max_size:,} bytes, which is out of "
                "proportion to its size. If you trust it, unpack it and open the result.",
                self._max_size,
            )
        return data


def _format_names(names: list[str] | tuple[str, ...]) -> str:
    remaining_count = len(names) - _MAX_LISTED_NAMES
    listed = ", ".join(names[:_MAX_LISTED_NAMES])
    return f"{listed} and {remaining_count:,} more" if remaining_count > 0 else listed
