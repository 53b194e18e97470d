"""Running a model, and the CRF after it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from delineo._errors import DelineoError, append_api_advice, format_error
from delineo._image import Image, PathName
from delineo._outlines import Outlines
from delineo._slide_outlines import SlideOutlines
from delineo._volume_outlines import VolumeOutlines
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.services.models import Card, list_models
from delineo_engine.services.segmentation import Corners, ImageSegmentationRequest, segment_image


def models(image: Image | None = None) -> dict[str, Card]:
    """The card of each model, by name. With an image, only those for its kind and modality."""
    descriptions = list_models(None if image is None else image.engine)
    return {each.model.card.name: each.model.card for each in descriptions}


@append_api_advice()
def segment(
    image: Image,
    model: PathName,
    *,
    region: Sequence[float] | Literal["all"] | None = None,
    sequences: Mapping[str, Image] | None = None,
    crf: bool = False,
    rotations: bool = False,
    device: str = "auto",
    project: PathName | None = None,
    reopen: bool = False,
    on_progress: ProgressCallback = ignore_progress,
) -> Outlines:
    """Run a model, given by name or directory. The result is marked as not reviewed.

    `region` is (x0, y0, x1, y1) in pixels, or on a volume (x0, y0, z0, x1, y1, z1) too.
    `sequences` are further MR sequences of the study by name, such as {"T1c": image}.
    Nothing is stored, unless `project` names a directory to store the run in. A case that has a
    verdict stays unchanged, unless `reopen` is true.
    """
    if project is not None and image.path is None:
        raise DelineoError("A project finds its images by their files, and this one is an array.")
    request = ImageSegmentationRequest(
        image=image.engine,
        model=Path(model),
        region=_parse_region(region, image),
        sequences={name: each.engine for name, each in (sequences or {}).items()},
        crf=crf,
        rotations=rotations,
        device=device,
        project_directory=None if project is None else Path(project),
        reopen=reopen,
        format_error=format_error,
    )
    result = segment_image(request, on_progress)
    if result.image is not image.engine:
        image = replace(image, engine=result.image)
    if result.labels is None:
        return VolumeOutlines(image, result.segments, warnings=result.warnings)
    return SlideOutlines(image, result.labels, result.analysed_area, warnings=result.warnings)


@append_api_advice()
def refine(
    outlines: Outlines,
    *,
    method: Literal["local", "dense"] = "local",
    on_progress: ProgressCallback = ignore_progress,
) -> Outlines:
    """Pull the outlines onto the image's edges with a CRF. 'dense' needs the densecrf extra."""
    from delineo_engine.services.refinement import RefinementRequest, refine_labels

    assert isinstance(outlines, SlideOutlines | VolumeOutlines)
    labels = outlines.labels if isinstance(outlines, SlideOutlines) else list(outlines.segments)
    result = refine_labels(RefinementRequest(outlines.image.engine, labels, method), on_progress)
    changes: dict[str, Any] = {
        "labels" if outlines.image.kind == "slide" else "segments": result.labels
    }
    return replace(outlines, **changes)


def _parse_region(
    region: Sequence[float] | str | None, image: Image
) -> Corners | Literal["all"] | None:
    if region is None:
        return None
    if isinstance(region, str):
        if region == "all":
            return "all"
    elif len(region) in (4, 2 * len(image.shape)) and np.isfinite(region).all():
        low, high = np.reshape(region, (2, -1))
        if (low < high).all():
            return Corners(low.tolist(), high.tolist())
    forms = "(x0, y0, x1, y1)" + ", (x0, y0, z0, x1, y1, z1)" * (image.kind == "volume")
    raise DelineoError(
        f"Expected a region of {forms} or 'all', with the lower corner first, but got {region!r}."
    )
