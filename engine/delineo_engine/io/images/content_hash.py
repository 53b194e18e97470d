"""The bytes behind an image whose fingerprint only samples them, and their full digest."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io import files
from delineo_engine.io.images.dicom.pixels import DicomVoxels

if TYPE_CHECKING:
    from delineo_engine.io.images.opening import Image

_BLOCK_BYTES = 1 << 20
_DICOM_KEYWORDS = ("RescaleSlope", "RescaleIntercept", "PixelSpacing", "ImageOrientationPatient")
"""Attributes that affect results. The digest ignores edits to all others."""

_digests: dict[tuple[str, str], str] = {}
"""By first path and status stamp, so that no process hashes an unchanged image twice."""


class Stamps(NamedTuple):
    """Hashes of the file system metadata of an image's files."""

    modification: str
    """Sizes and mtimes, which a move or a metadata-preserving copy retains."""
    status: str
    """Sizes, mtimes and ctimes. No program can reset a ctime on POSIX."""


@dataclass(frozen=True)
class ImageContent:
    paths: Sequence[str]
    stamps: Stamps
    streams: Sequence[tuple[Callable[[], Any], int]]
    """A function that opens each stream to hash, and the offset to start at."""
    header: bytes = b""

    def is_unchanged(self) -> bool:
        with suppress(OSError):
            return _read_stamps(self.paths) == self.stamps
        return False

    def compute_digest(self) -> str:
        """Reads every byte. Raises if a file changes or cannot be read meanwhile."""
        key = self.paths[0], self.stamps.status + hashlib.sha256(self.header).hexdigest()
        if key not in _digests:
            digest, name = hashlib.sha256(self.header), Path(self.paths[0]).name
            try:
                for open_stream, offset in self.streams:
                    with open_stream() as stream:
                        stream.seek(offset)
                        while block := stream.read(_BLOCK_BYTES):
                            digest.update(block)
            except OSError as error:
                raise InvalidFileError(
                    f"Cannot read {name}: {error.strerror}.", Path(self.paths[0])
                ) from error
            if not self.is_unchanged():
                raise InvalidFileError(
                    f"{name} changed while it was read. Open it again.", Path(self.paths[0])
                )
            _digests[key] = digest.hexdigest()[:32]
        return _digests[key]


def describe_content(image: "Image") -> ImageContent | None:
    """None if the fingerprint already covers every byte, or if the image has no file now."""
    try:
        if isinstance(image, Volume) and isinstance(image.voxels, DicomVoxels):
            return _describe_series(image.source, image.voxels)
        paths = [str(path.absolute()) for path in _list_sampled_files(image)]
        streams = [(partial(_open_binary, path), 0) for path in paths]
        return ImageContent(paths, _read_stamps(paths), streams) if paths else None
    except FileNotFoundError:
        return None


def has_same_content(first: "Image", second: "Image") -> bool:
    """Compare the full digests of two images that have equal fingerprints."""
    contents = [describe_content(first), describe_content(second)]
    if None in contents or len({tuple(content.paths) for content in contents if content}) == 1:
        return True
    return len({content.compute_digest() for content in contents if content}) == 1


def _describe_series(source: Path, voxels: DicomVoxels) -> ImageContent:
    headers = list({frame.tags.entry[:2]: frame.tags for frame in voxels.frames}.values())
    paths = [str(Path(tags.entry.directory, tags.entry.name).absolute()) for tags in headers]
    if source.is_file() and not Path(paths[0]).is_file():  # The entries are in a zip archive.
        paths = [str(source.absolute())]
    attributes = [
        (frame.get_text("SOPInstanceUID"), frame.index, *map(frame.get_numbers, _DICOM_KEYWORDS))
        for frame in voxels.frames
    ]
    streams = [(tags.body.open, tags.pixel_data_offset or 0) for tags in headers]
    header = hashlib.sha256(ascii(attributes).encode()).digest()
    return ImageContent(paths, _read_stamps(paths), streams, header)


def _list_sampled_files(image: "Image") -> list[Path]:
    source, suffix = image.source, image.source.suffix.lower()
    if isinstance(image, Volume):
        grid_file = getattr(image.voxels, "file", None)
        paths = list(dict.fromkeys([source, grid_file.data_path])) if grid_file else []
    elif source.is_dir():
        return _list_directory(source) if source.name else []
    elif suffix == ".mrxs":
        return [source, *_list_directory(source.with_suffix(""))]
    elif suffix in (".vms", ".vmu"):
        values = (
            line.partition("=")[2].strip() for line in source.read_text("latin-1").split("\n")
        )
        referenced_paths = (
            source.with_name(Path(value).name) for value in values if Path(value).name
        )
        return [source, *(path for path in referenced_paths if path.is_file())]
    elif suffix == ".dcm":
        return _list_dicom_slide_files(source)
    else:
        paths = [source]
    return (
        paths if any(path.stat().st_size > files.MAX_FULLY_HASHED_BYTES for path in paths) else []
    )


def _list_directory(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("[!.]*") if path.is_file())


def _list_dicom_slide_files(source: Path) -> list[Path]:
    """List the sibling instances of the series of `source`, sorted by UID and not by file name."""
    from pydicom import dcmread
    from pydicom.errors import InvalidDicomError

    keywords = ["SeriesInstanceUID", "SOPInstanceUID"]
    uids = {}
    for path in source.parent.glob("[!.]*.dcm", case_sensitive=False):
        with suppress(InvalidDicomError):  # OpenSlide does not read such a file either.
            dataset = dcmread(path, stop_before_pixels=True, specific_tags=keywords)
            uids[path] = [str(dataset.get(keyword)) for keyword in keywords]
    members = [path for path in uids if source in uids and uids[path][0] == uids[source][0]]
    return sorted(members, key=uids.__getitem__)


def _open_binary(path: str) -> IO[bytes]:
    return Path(path).open("rb")


def _read_stamps(paths: Sequence[str]) -> Stamps:
    statuses = [Path(path).stat() for path in paths]
    modification = [(stat_result.st_size, stat_result.st_mtime_ns) for stat_result in statuses]
    status = [modification, [stat_result.st_ctime_ns for stat_result in statuses]]
    return Stamps(
        *(hashlib.sha256(repr(v).encode()).hexdigest()[:32] for v in (modification, status))
    )
