"""Merging the masks of a scan: NIfTI, NRRD, DICOM SEG and RTSTRUCT, in any mix."""

import math
from pathlib import Path

import numpy as np

from delineo_engine.algorithms.consensus.segments import SegmentConsensus
from delineo_engine.core.errors import DelineoError, MissingImageError
from delineo_engine.core.progress import ProgressCallback, create_stage_callback
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.annotations.volumes.nifti_file import write_nifti
from delineo_engine.io.annotations.volumes.nrrd_slicer import write_nrrd
from delineo_engine.io.images.open_volume import NIFTI_SUFFIXES, NRRD_SUFFIXES, open_volumes
from delineo_engine.review.merging.request import FileMergeOutcome, FileMergeRequest


def merge_volume_files(
    request: FileMergeRequest, on_progress: ProgressCallback
) -> FileMergeOutcome:
    volume = request.image or _select_largest_grid(request)
    if not isinstance(volume, Volume):
        raise DelineoError("A slide's masks end with .geojson, .xml, .tif or .png. These do not.")
    raters, warnings = [], []
    for path in request.masks:
        segments, notices = read_segments(path, volume)
        raters.append(segments)
        warnings += [f"{path.name}: {notice}" for notice in notices]
    consensus = SegmentConsensus(
        raters,
        volume.shape,
        request.method,
        request.ignore,
        create_stage_callback(on_progress, 0, 2),
    )
    segments = consensus.compute_segments(create_stage_callback(on_progress, 1, 2))
    warnings += write_segments(request.out, segments, volume, overwrite=True)
    if request.review:
        marked = [consensus.compute_review_segment()]
        warnings += write_segments(request.review, marked, volume, overwrite=True)
    if request.probabilities:
        _write_probabilities(request.probabilities, consensus, volume)
    return FileMergeOutcome(consensus.scores, warnings + consensus.warnings)


def _select_largest_grid(request: FileMergeRequest) -> Volume:
    """Some programs crop a mask to its labels, and a cropped grid would cut the others."""
    for path in request.masks:
        if not path.name.lower().endswith((*NIFTI_SUFFIXES, *NRRD_SUFFIXES)):
            raise MissingImageError(
                f"{path.name} is not PNG, TIFF, GeoJSON, XML, NIfTI or NRRD. "
                "A DICOM SEG or RTSTRUCT needs the scan that it was drawn on."
            )
    grids = [open_volumes(path)[0] for path in request.masks]
    sizes = [
        math.prod(grid.shape) * math.prod(grid.geometry.typical_spacing_zyx) if grid.geometry else 0
        for grid in grids
    ]
    return next(g for g, size in zip(grids, sizes, strict=True) if size >= 0.999 * max(sizes))


def _write_probabilities(path: Path, consensus: SegmentConsensus, volume: Volume) -> None:
    name, dtype, layers = path.name.lower(), np.dtype(np.float32), max(len(consensus.names), 1)
    if name.endswith(".nrrd"):
        fields = {f"Class{n}_Name": each for n, each in enumerate(consensus.names)}
        write_nrrd(path, consensus.iterate_probabilities(), dtype, volume, layers, fields)
    elif name.endswith(NIFTI_SUFFIXES) and layers == 1:
        write_nifti(path, consensus.iterate_probabilities(), dtype, volume)
    else:
        raise DelineoError(
            f"Cannot write probabilities as {path.name}. Use .nrrd, or for one class .nii.gz."
        )
