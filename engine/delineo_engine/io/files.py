"""Atomic file writes, change detection and file fingerprints."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, Self

from delineo_engine.core.errors import DelineoError, InvalidFileError, OutputExistsError
from delineo_engine.io.scratch import create_scratch_directory, remove_stale_directories

MAX_FULLY_HASHED_BYTES = 64 << 20
"""The fingerprint of a larger file covers only samples of it."""
_SAMPLE_BYTES = 16_384

_pending_writes: dict[Path, tuple[Path, bool]] = {}
"""The final path and the `overwrite` flag of each temporary path that is being written."""
_cancelled_writes: set[Path] = set()
_path_records: ContextVar[tuple[list[Path], ...]] = ContextVar("path_records", default=())


@contextmanager
def record_written_paths() -> Iterator[list[Path]]:
    """Yield a list that collects the files that `write_atomically` commits in this thread.

    The list is sorted on exit. A writer may produce files other than the requested one.
    """
    paths: list[Path] = []
    token = _path_records.set((*_path_records.get(), paths))
    try:
        yield paths
    finally:
        _path_records.reset(token)
        paths.sort()


@contextmanager
def write_atomically(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path of the same name, which becomes `path` only if the block succeeds.

    It may be a symlink, so pass an open file to a library that resolves paths, as tifffile does.
    A nested call with a temporary path yields it unchanged, so a caller can defer several outputs.
    """
    if path in _pending_writes:
        yield path
        return
    with _create_temporary_file(path, overwrite) as (temporary_path, descriptor):
        yield temporary_path
        if temporary_path in _cancelled_writes:
            path.unlink(missing_ok=True)
            return
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if descriptor is None:
            temporary_path.replace(path)
        else:
            assert not temporary_path.resolve().exists(), "A writer resolved the temporary path."
            _link_anonymous_file(descriptor, path)
    for paths in _path_records.get():
        paths.append(path)


def cancel_atomic_write(temporary_path: Path) -> tuple[Path, bool]:
    """Cancel the write, and return its final path and `overwrite`. No file remains at that path.

    For an output that turns out to need several files with other names.
    """
    _cancelled_writes.add(temporary_path)
    return _pending_writes[temporary_path]


def check_output(output_path: Path, overwrite: bool, image_path: Path | None) -> None:
    """Validate the output path before the work starts. The input image is never overwritten."""
    if (
        image_path
        and output_path.exists()
        and image_path.exists()
        and output_path.samefile(image_path)
    ):
        raise InvalidFileError(
            f"{output_path} is the image itself. Choose another name for the output.", output_path
        )
    check_writable(output_path, overwrite)


def check_writable(path: Path, overwrite: bool) -> None:
    """Raise the error that `write_atomically` would raise for `path`, without writing to it."""
    with _create_temporary_file(path, overwrite):
        pass


@contextmanager
def _create_temporary_file(path: Path, overwrite: bool) -> Iterator[tuple[Path, int | None]]:
    """Yield a symlink to an anonymous file, which cannot outlive the process, or a hidden file."""
    try:
        if path.is_dir():
            raise InvalidFileError(f"{path} is a directory. Give a file name.", path)
        if path.exists() and not overwrite:
            raise OutputExistsError(f"{path} exists.", path)
        remove_stale_directories(path.parent)
        with ExitStack() as stack:
            temporary_path, descriptor = _create_anonymous_file(stack, path) or _create_hidden_file(
                stack, path
            )
            _pending_writes[temporary_path] = path, overwrite
            stack.callback(_pending_writes.pop, temporary_path)
            stack.callback(_cancelled_writes.discard, temporary_path)
            yield temporary_path, descriptor
    except OSError as error:
        raise DelineoError(f"Cannot write {path}: {error.strerror or error}.") from error


def _create_anonymous_file(stack: ExitStack, path: Path) -> tuple[Path, int] | None:
    """Return None without O_TMPFILE, which only Linux has, and not on network file systems."""
    if flag := getattr(os, "O_TMPFILE", 0):
        with suppress(OSError):
            descriptor = os.open(path.parent, flag | os.O_RDWR, 0o666)
            stack.callback(os.close, descriptor)
            temporary_path = Path(
                stack.enter_context(tempfile.TemporaryDirectory("-delineo")), path.name
            )
            temporary_path.symlink_to(_get_descriptor_path(descriptor))
            temporary_path.open("rb+").close()
            return temporary_path, descriptor
    return None


def _create_hidden_file(stack: ExitStack, path: Path) -> tuple[Path, None]:
    temporary_path = stack.enter_context(create_scratch_directory(path.parent)) / path.name
    temporary_path.touch()
    return temporary_path, None


def _link_anonymous_file(descriptor: int, path: Path) -> None:
    def create_link(name: Path) -> None:
        # Without `src_dir_fd`, Python calls link(2), which does not follow symlinks.
        os.link(_get_descriptor_path(descriptor), name, src_dir_fd=descriptor)

    try:
        create_link(path)
    except FileExistsError:
        with create_scratch_directory(path.parent) as directory:
            create_link(directory / path.name)
            (directory / path.name).replace(path)


def _get_descriptor_path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


class FileStamp(NamedTuple):
    """A file's size and mtime when its header was read, to detect a change before pixel reads."""

    name: str
    size: int
    modified_at_ns: int

    @classmethod
    def from_path(cls, path: str | Path) -> Self:
        stat_result = os.stat(path)  # noqa: PTH116
        return cls(os.path.basename(path), stat_result.st_size, stat_result.st_mtime_ns)  # noqa: PTH119

    def check_unchanged(self, file: str | Path | int) -> None:
        """Raise if the size or mtime of `file`, a path or a file descriptor, has changed."""
        stat_result = os.stat(file)  # noqa: PTH116
        if (stat_result.st_size, stat_result.st_mtime_ns) != (self.size, self.modified_at_ns):
            raise DelineoError(
                f"{self.name} has been replaced, changed or cut off since it was opened. "
                "Open it again: your work stays with the image that it was done on."
            )


def get_stem(path: Path) -> str:
    """Return the file name without its extension. `.nii.gz` counts as one extension."""
    return Path(path.name.removesuffix(".gz")).stem


def compute_fingerprint(path: Path) -> str:
    """Hash all bytes, or 256 samples of a file larger than `MAX_FULLY_HASHED_BYTES`."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= MAX_FULLY_HASHED_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        digest = hashlib.sha256(str(size).encode())
        for sample in range(256):
            file.seek((size - _SAMPLE_BYTES) * sample // 255)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]
