"""Converting an annotation file or a series to another format, without a project."""

from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.errors import InvalidFileError, MissingImageError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.editing.exchange import LabelContent, get_exchange
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.annotations.slides.registry import is_outline_file
from delineo_engine.io.annotations.slides.suffixes import LABEL_IMAGE_SUFFIXES
from delineo_engine.io.annotations.volumes.files import is_mask_file
from delineo_engine.io.files import check_output, record_written_paths
from delineo_engine.io.images.opening import Image, open_image
from delineo_engine.io.images.volume_writer import write_volume
from delineo_engine.services.annotation_export import ExportResult


@dataclass(frozen=True)
class ConversionRequest:
    source: Path
    """An annotation file, or a series."""
    path: Path
    image: "Image | None" = None
    """The image that the annotation was drawn on. A volume's mask requires it."""
    overwrite: bool = False
    index: int | None = None
    """Selects one of several series in `source`."""
    label_names: Path | None = None
    """An ITK-SNAP label file, which names a mask's values."""
    holds: LabelContent | None = None


def convert_file(
    request: ConversionRequest, on_progress: ProgressCallback = ignore_progress
) -> ExportResult:
    source, image = request.source, request.image
    if not source.exists():
        raise InvalidFileError(f"Cannot find the file {source}. Check the path.", source)
    check_output(request.path, request.overwrite, image.source if image else source)
    if image is None and source.suffix.lower() in LABEL_IMAGE_SUFFIXES:
        from delineo_engine.io.annotations.slides.label_image import open_reference_image

        image = open_reference_image(source)
    with record_written_paths() as paths:
        if image is not None:
            exchange = get_exchange(image)
            labels, warnings = exchange.read_labels(
                image, source, request.holds, request.label_names
            )
            warnings += exchange.write_labels(image, labels, request.path, request.overwrite)
        elif is_outline_file(source) or source.suffix.lower() in LABEL_IMAGE_SUFFIXES:
            labels, warnings = read_slide_labels(source, None, request.holds)
            warnings += write_slide_labels(request.path, labels, None, overwrite=request.overwrite)
        else:
            warnings = _convert_series(request)
    return ExportResult(tuple(paths), tuple(warnings))


def _convert_series(request: ConversionRequest) -> list[str]:
    if is_mask_file(request.source) or request.label_names:
        raise MissingImageError(
            f"{request.source.name} is a mask, which needs the image that it was drawn on."
        )
    series = open_image(request.source, number=request.index)
    if not isinstance(series, Volume):
        raise InvalidFileError(
            "Slides are not converted, only their annotations and MRI or CT series.", request.source
        )
    write_volume(request.path, series, overwrite=request.overwrite)
    return list(series.warnings)
