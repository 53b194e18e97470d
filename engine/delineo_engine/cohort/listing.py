"""The images of a cohort, from a directory or a table."""

from collections.abc import Iterator
from pathlib import Path

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.numbers import parse_decimal
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.dicom.pixels import DicomVoxels
from delineo_engine.io.images.opening import Image, UnreadableFile, iter_images
from delineo_engine.io.tables import read_table
from delineo_engine.models.card import Card
from delineo_engine.models.input_validation import describe_header_mismatch

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def iter_cohort_images(
    source: Path, mpp: float | None
) -> Iterator[tuple["Image | UnreadableFile", str]]:
    """Yield (image, patient) pairs. A table row's `mpp` column overrides `mpp`."""
    if source.suffix.lower() not in _TABLE_SUFFIXES or source.is_dir():
        yield from ((each, "") for each in _iter_calibrated_images(source, mpp))
        return
    if not (rows := read_table(source, "path")):
        raise InvalidFileError(f"{source.name} has no rows under its header.", source)
    for row in rows:
        patient = row.get("patient", "")
        if row["path"]:
            path = source.parent / row["path"].replace("\\", "/")
            try:
                row_mpp = parse_decimal(row["mpp"], "Its mpp") if row.get("mpp") else mpp
                yield from ((each, patient) for each in _iter_calibrated_images(path, row_mpp))
            except DelineoError as error:
                yield UnreadableFile(path, str(error)), patient
        elif any(row.values()):
            yield UnreadableFile(source, "A row of the list has no path."), patient


def get_image_path(image: Image) -> Path:
    """Return the image's file, or its series' directory, which may be nested in the source."""
    voxels = image.voxels if isinstance(image, Volume) else None
    if isinstance(voxels, DicomVoxels) and image.source.is_dir():
        return Path(voxels.frames[0].tags.entry.directory)
    return image.source.absolute()


def get_skip_reason(image: Image, card: Card) -> str:
    """Return why `card` does not apply to `image` (a scout, another modality), or ''."""
    if not isinstance(image, Volume):
        if image.is_auxiliary:
            return f"'{image.image_name}' is an overview or a label, and not a scan."
        return card.describe_mismatch("slide")
    if isinstance(image.voxels, DicomVoxels) and image.shape[0] == 1:
        return "It has one slice, as a localiser does. Segment it individually if needed."
    return describe_header_mismatch(image, card)


def _iter_calibrated_images(path: Path, mpp: float | None) -> Iterator["Image | UnreadableFile"]:
    for each in iter_images(path):
        yield each if isinstance(each, UnreadableFile) else each.with_mpp(mpp)
