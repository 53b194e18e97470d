"""Open an untrusted zip archive."""

import zipfile
from pathlib import Path, PureWindowsPath

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.io.images.validation import translate_read_errors

_MAX_RATIO = 200
_MIN_UNPACKED_LIMIT_BYTES = 64 << 20


def open_archive(path: Path, kind: str) -> zipfile.ZipFile:
    """Reject an archive that exceeds the size limit or has an entry outside its root."""
    with translate_read_errors(path, kind):
        archive = zipfile.ZipFile(path)
    if violation := _find_violation(archive.infolist(), path.stat().st_size):
        archive.close()
        raise InvalidFileError(f"{path.name} {violation}", path)
    return archive


def get_max_unpacked_size(packed_size: int) -> int:
    return max(_MIN_UNPACKED_LIMIT_BYTES, _MAX_RATIO * packed_size)


def _find_violation(members: list[zipfile.ZipInfo], size: int) -> str | None:
    advice = "If you trust it, unpack it and open what it holds."
    if sum(member.file_size for member in members) > get_max_unpacked_size(size):
        return f"unpacks to over {_MAX_RATIO} times its size. {advice}"
    for member in members:
        # Windows paths know both separators and drive letters, so they cover either system.
        member_path = PureWindowsPath(member.filename)
        if member_path.anchor or ".." in member_path.parts:
            return "has an entry that points outside its directory. Ask for a new copy."
        # Python cannot limit the output of one read for the other compression methods.
        if member.flag_bits & 1 or member.compress_type not in (0, zipfile.ZIP_DEFLATED):
            return f"is encrypted, or packed by a method other than deflate. {advice}"
    return None
