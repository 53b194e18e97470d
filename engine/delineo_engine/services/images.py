"""Opening and listing the images at a path, and obtaining the demo and sample slides."""

from dataclasses import dataclass
from pathlib import Path

from delineo_engine.core.directories import get_samples_directory
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.files import get_stem
from delineo_engine.io.images import opening
from delineo_engine.io.images.opening import Image

__all__ = [
    "Image",
    "ImageList",
    "ImageRequest",
    "create_demo_slide",
    "download_sample_slide",
    "format_output_stem",
    "list_images",
    "open_image",
]


@dataclass(frozen=True)
class ImageRequest:
    path: Path
    """A file or a directory."""
    index: int | None = None
    """Selects one of the images that `list_images` returns without it."""
    mpp: float | None = None
    """Microns per pixel of slides, which overrides the files' value. Volumes ignore it."""


@dataclass(frozen=True)
class ImageList:
    images: tuple[Image, ...]
    """At least one. Each has its own `warnings`."""
    failures: tuple[str, ...]
    """One message for each file or series that could not be opened."""
    skipped: tuple[str, ...]
    """The DICOM objects that are not images, counted by kind."""

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.failures + self.skipped


def open_image(request: ImageRequest) -> Image:
    """Read the headers of one image. Raise if the path has several and `index` is None."""
    return opening.open_image(request.path, number=request.index, mpp=request.mpp)


def list_images(request: ImageRequest) -> ImageList:
    """Read the headers of every image at the path. Slides reopen their file on the first read."""
    images, failures = (
        opening.open_images(request.path)
        if request.index is None
        else ([opening.open_image(request.path, number=request.index)], [])
    )
    skipped = dict.fromkeys(
        message
        for image in images
        if isinstance(image, Volume)
        for message in image.skipped_objects
    )
    calibrated = tuple(image.with_mpp(request.mpp) for image in images)
    return ImageList(calibrated, tuple(failures), tuple(skipped))


def create_demo_slide(on_progress: ProgressCallback = ignore_progress) -> Path:
    """Return the path of the synthetic slide, which is generated on first use."""
    from delineo_engine.io.images.synthetic_slide import ensure_demo_slide

    return ensure_demo_slide(get_samples_directory())


def download_sample_slide(on_progress: ProgressCallback = ignore_progress) -> Path:
    """Return the path of the sample slide, which is downloaded on first use."""
    from delineo_engine.io.images import sample_download

    return sample_download.download_sample(
        get_samples_directory(), on_progress, sample_download.SAMPLE_URL
    )


def format_output_stem(image: Image) -> str:
    """A DICOM series is not named by its directory, which may hold many patients."""
    if isinstance(image, Volume) and (tags := image.metadata).series_uid:
        words = tags.patient_id, tags.study_date, tags.series_description or image.modality
        return " ".join(filter(None, words))
    return get_stem(image.source)
