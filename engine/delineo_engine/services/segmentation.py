"""Running a model on an open case, or on an image.

Inference is imported lazily, so that a volume's voxels are read while it loads.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from delineo_engine.core.arrays import Array, Box3
from delineo_engine.core.errors import Cancelled, GeometryError, describe_error
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image

if TYPE_CHECKING:
    from delineo_engine.core.slides.labels import SlideLabels
    from delineo_engine.core.slides.nuclei import Nuclei
    from delineo_engine.core.slides.shapes import Geometry
    from delineo_engine.core.volumes.segment import Segment
    from delineo_engine.models.registry import Model
    from delineo_engine.models.runners.runner import Runner
    from delineo_engine.storage.annotations import Annotation
    from delineo_engine.storage.project import Project
    from delineo_engine.storage.slide_annotation import SlideAnnotation
    from delineo_engine.storage.volume_annotation import VolumeAnnotation

_POLL_INTERVAL_S = 0.1


@dataclass(frozen=True)
class Corners:
    """A box in upright pixels or in voxels. On a volume, corners without z span every slice."""

    low_xyz: Sequence[float]
    high_xyz: Sequence[float]


@dataclass(frozen=True, kw_only=True)
class _RunOptions:
    model: "Model | str | Path"
    """A loaded model, a model's name or its directory."""
    region: "Corners | Geometry | Box3 | Literal['all'] | None" = None
    """A Geometry is in a slide's pixels. Only 'all' gives the whole volume as a required region."""
    sequences: Mapping[str, Image] = field(default_factory=dict)
    """Further MR sequences by name. Others that the card lists come from the case's links."""
    crf: bool = False
    rotations: bool = False
    device: str = "auto"
    on_device: Callable[[str], None] = lambda description: None
    """Called with the device's description before inference starts."""
    output_path: Path | None = None
    """A file for the model's output, without hand edits."""
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class SegmentationRequest(_RunOptions):
    annotation: "Annotation"
    link_project: "Project | None" = None
    """The project that has the case's linked images, if it is not the annotation's."""
    voxels: Array | None = None
    """A volume's voxels, if the caller has read them."""
    return_labels: bool = False
    """Whether the result holds a slide's labels. Their nuclei go to a scratch file."""


@dataclass(frozen=True, kw_only=True)
class ImageSegmentationRequest(_RunOptions):
    image: Image
    project_directory: Path | None = None
    store: bool = True
    """If false, the project only supplies the calibration and the links, and is not created."""
    format_error: Callable[[BaseException], str] = describe_error
    """Formats the warning for a protected case, so that a front end can add its own advice."""
    reopen: bool = False
    """Whether to store the run in a case that has a verdict, which removes the verdict."""


@dataclass(frozen=True, kw_only=True)
class SegmentationResult:
    """Counts and masks are of the model's output, without hand edits."""

    image: Image
    """With the calibration and the pixel grid of its case."""
    device: str
    is_rerun: bool
    """Whether the annotation already had a run of this model."""
    warnings: tuple[str, ...]
    nucleus_count: int = 0
    region_count: int | None = None
    """None unless the model outlines regions of a slide."""
    labels: "SlideLabels | None" = None
    analysed_area: "Geometry | None" = None
    """Where a model of nuclei searched."""
    segments: "Sequence[Segment]" = ()
    """One for each structure of a volume model. A mask may be empty."""
    volumes_ml: Mapping[str, float] = field(default_factory=dict)
    sequence_names: tuple[str, ...] = ()
    """The further sequences that the model read."""


def segment_case(
    request: SegmentationRequest, on_progress: ProgressCallback = ignore_progress
) -> SegmentationResult:
    """Store a model's output in `request.annotation` as one undo step, and remove its verdict."""
    from delineo_engine.storage.volume_annotation import VolumeAnnotation

    if isinstance(request.annotation, VolumeAnnotation):
        return _segment_volume(request.annotation, request, on_progress)
    return _segment_slide(request.annotation, request, on_progress)


def segment_image(
    request: ImageSegmentationRequest, on_progress: ProgressCallback = ignore_progress
) -> SegmentationResult:
    """Run `segment_case` on the image's case. Without `output_path`, the result has the labels."""
    from delineo_engine.storage.annotations import create_annotation
    from delineo_engine.storage.calibration import apply_calibration
    from delineo_engine.storage.connection import DATABASE_FILE
    from delineo_engine.storage.legacy_images import resolve_image
    from delineo_engine.storage.project import Project
    from delineo_engine.storage.verdict_protection import open_run_project

    image, directory = request.image, request.project_directory
    if directory and not request.store and not (directory / DATABASE_FILE).is_file():
        directory = None
    with ExitStack() as stack:
        project = stack.enter_context(Project(directory))
        if request.store:
            image = resolve_image(project, image)
            project.raters.apply_assignment(project.rater, image.fingerprint).require_unblinded()
            opened = open_run_project(project, image, request.reopen, request.format_error)
            target, image, warnings = stack.enter_context(opened)
        else:
            if case := project.find_case_for_image(resolve_image(project, image)):
                image = apply_calibration(image, case.mpp)
            target, warnings = stack.enter_context(Project(None)), []
        case_request = SegmentationRequest(
            annotation=create_annotation(target, image),
            link_project=project,
            return_labels=request.output_path is None,
            **{each.name: getattr(request, each.name) for each in fields(_RunOptions)},
        )
        result = segment_case(case_request, on_progress)
    # open_run_project completes its warnings on exit.
    return replace(result, warnings=(*result.warnings, *warnings))


def _segment_slide(
    annotation: "SlideAnnotation", request: SegmentationRequest, on_progress: ProgressCallback
) -> SegmentationResult:
    import shapely

    from delineo_engine.core.slides.spool import spool_nuclei
    from delineo_engine.editing.slide_runs import run_slide_model
    from delineo_engine.io.annotations.slides.files import check_output_format, write_slide_labels
    from delineo_engine.io.annotations.slides.legacy_orientation import convert_upright_area
    from delineo_engine.models.sequences import validate_companions

    slide, region, area = annotation.slide, request.region, annotation.whole_area
    if request.output_path:
        check_output_format(request.output_path)
    if isinstance(region, Corners):
        area &= convert_upright_area(shapely.box(*region.low_xyz, *region.high_xyz), slide)
    elif isinstance(region, shapely.Geometry):
        area &= region
    model = _load_model(request)
    validate_companions(slide, request.sequences, model.card)
    runner, result = _start_runner(request, model, slide)
    output = run_slide_model(
        annotation, model, runner, area, crf=request.crf, on_progress=on_progress
    )
    nucleus_count, warnings = 0, [*result.warnings, *slide.notes]

    def count_nuclei() -> Iterator["Nuclei"]:
        nonlocal nucleus_count
        for batch in output.nuclei:
            nucleus_count += len(batch)
            yield batch

    stream = count_nuclei()
    labels = replace(output, nuclei=spool_nuclei(stream) if request.return_labels else stream)
    if request.output_path:
        warnings += write_slide_labels(
            request.output_path, labels, slide, overwrite=request.overwrite
        )
    for _ in stream:  # Iteration drives the run, if no writer or spool has consumed it.
        pass
    gives_regions = model.card.task.kind == "classes"
    return replace(
        result,
        warnings=tuple(warnings),
        nucleus_count=nucleus_count,
        region_count=len(labels.shapes) if gives_regions else None,
        labels=labels if request.return_labels else None,
        analysed_area=None if gives_regions else area,
    )


def _segment_volume(
    annotation: "VolumeAnnotation", request: SegmentationRequest, on_progress: ProgressCallback
) -> SegmentationResult:
    volume, region = annotation.volume, request.region
    with _prefetch_voxels(volume, request.voxels, on_progress) as get_voxels:
        from delineo_engine.editing.volume_runs import run_volume_model
        from delineo_engine.io.annotations.volumes.files import write_segments
        from delineo_engine.models.inference.volume import require_volume_task
        from delineo_engine.models.inference.volume_region import is_truncated, resolve_region
        from delineo_engine.models.sequences import validate_companions
        from delineo_engine.storage.linked_sequences import open_linked_sequences

        model = _load_model(request)
        _, geometry = require_volume_task(volume, model.card)
        companions = validate_companions(volume, request.sequences, model.card)
        linked, link_warnings = open_linked_sequences(
            request.link_project or annotation.project,
            volume,
            [name for name in model.card.companion_names if name not in companions],
        )
        companions |= linked
        if isinstance(region, Corners):
            region = resolve_region(region.low_xyz, region.high_xyz, volume.shape[0], model.card)
        box = annotation.whole_box if region == "all" else region
        if not (box is None or isinstance(box, tuple)):
            raise GeometryError("A volume's region must be a box, and this one is a polygon.")
        runner, result = _start_runner(request, model, volume)
        voxels = get_voxels()
    segments = run_volume_model(
        annotation,
        model,
        runner,
        voxels,
        box,
        crf=request.crf,
        companions=companions,
        on_progress=on_progress,
    )
    warnings = [*result.warnings, *volume.warnings, *link_warnings]
    if names := [each.name for each in segments if box and is_truncated(each, box, volume.shape)]:
        warnings.append(
            f"The outline of {', '.join(names)} is cropped at a face of the box. "
            "Check that the box contains the whole structure."
        )
    if request.output_path:
        warnings += write_segments(
            request.output_path, segments, volume, overwrite=request.overwrite
        )
    volumes_ml = {each.name: geometry.compute_volume_ml(each.box, each.mask) for each in segments}
    return replace(
        result,
        warnings=tuple(warnings),
        segments=segments,
        volumes_ml=volumes_ml,
        sequence_names=tuple(sorted(companions)),
    )


def _load_model(request: SegmentationRequest) -> "Model":
    from delineo_engine.models.registry import Model, load_model

    model = request.model if isinstance(request.model, Model) else load_model(request.model)
    return model.with_rotations(request.rotations)


def _start_runner(
    request: SegmentationRequest, model: "Model", image: Image
) -> tuple["Runner", SegmentationResult]:
    """Return the runner, and the part of the result that is known before inference."""
    from delineo_engine.models.runners.runner import Runner

    runner, card = Runner(model, request.device), model.card
    request.on_device(runner.device.description)
    return runner, SegmentationResult(
        image=image,
        device=runner.device.description,
        is_rerun=any(run.model == card.name for run in request.annotation.runs.list_runs()),
        warnings=(f"{card.name}: {card.description}",) * card.demonstration,
    )


@contextmanager
def _prefetch_voxels(
    volume: Volume, voxels: Array | None, on_progress: ProgressCallback
) -> Iterator[Callable[[], Array]]:
    """Read on another thread unless `voxels` is given. Leaving the context cancels the read."""
    if voxels is not None:
        yield lambda: voxels
        return
    is_cancelled = threading.Event()

    def check_cancelled(_: float) -> None:
        if is_cancelled.is_set():
            raise Cancelled

    def wait_for_voxels() -> Array:
        while not wait([future], _POLL_INTERVAL_S).done:
            on_progress(0)
        return future.result()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(volume.voxels.read_all, check_cancelled)
        try:
            yield wait_for_voxels
        finally:
            is_cancelled.set()


def list_rerun_losses(
    annotation: "Annotation", model: "Model", area: "Geometry | None"
) -> list[str]:
    """Return one sentence for each thing that running `model` in `area` would remove."""
    from delineo_engine.storage.reruns import describe_rerun_losses

    return describe_rerun_losses(annotation, model, area)


def describe_default_device() -> str:
    from delineo_engine.models.runners.devices import choose_device

    return choose_device().description
