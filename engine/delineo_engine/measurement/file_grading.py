"""Grading a file of regions: a label image, GeoJSON or XML."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from delineo_engine.algorithms.stains.tissue_map import create_tissue_map
from delineo_engine.clinical.gleason.cores import MIN_FOCUS_MM2, Core, validate_min_focus
from delineo_engine.clinical.gleason.grading import Grading, Region, grade_regions
from delineo_engine.clinical.gleason.rules import Specimen
from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.gleason_patterns import is_benign, is_ungraded_tumour, parse_pattern
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.provenance import Provenance, SourceKind
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Geometry, Shape, make_valid_area
from delineo_engine.core.slides.slide import Slide, validate_mpp
from delineo_engine.io.annotations.slides import label_tiles
from delineo_engine.io.annotations.slides.files import read_slide_labels
from delineo_engine.io.annotations.slides.label_image_reader import iter_value_blocks
from delineo_engine.io.annotations.slides.suffixes import LABEL_IMAGE_SUFFIXES
from delineo_engine.measurement.warnings import list_provenance_warnings

_UNNAMED_VALUE = re.compile(rf"{UNNAMED_CLASS_PREFIX} \d+")
_BENIGN_VALUES = [f"{UNNAMED_CLASS_PREFIX} {value}" for value in (1, 2, 6)]
"""Stroma and benign glands, in the masks of PANDA and of Gleason 2019. In a mask with no
pattern they could as well mean tumour, or Gleason score 6."""
_MAX_LISTED_NAME_COUNT = 6


def grade_file(
    path: Path,
    specimen: Specimen,
    *,
    mpp: float | None = None,
    slide: Slide | None = None,
    requested_min_focus_mm2: float | None = None,
    cores_path: Path | None = None,
) -> Grading:
    """The pixel size is `mpp`, or else the slide's, or else what a label image states.

    The default minimum focus applies to regions that the file marks as a model's. Passing
    `requested_min_focus_mm2` declares all regions to be a model's, for files from other tools.
    """
    min_focus_mm2 = validate_min_focus(
        MIN_FOCUS_MM2 if requested_min_focus_mm2 is None else requested_min_focus_mm2
    )
    mpp_xy = (validate_mpp(mpp),) * 2 if mpp is not None else slide.mpp_xy if slide else None
    cores, core_warnings = read_cores(cores_path, slide) if cores_path else ([], [])
    is_label_image, model_class_names = path.suffix.lower() in LABEL_IMAGE_SUFFIXES, None
    if is_label_image and path.is_file():
        image = label_tiles.open_label_image(path)
        model_class_names = label_tiles.read_label_header(image).get("model_classes")
        if label_tiles.read_label_header(image).get("delineo") == "nuclei" and any(
            iter_value_blocks(image)
        ):
            raise InvalidFileError(
                f"{path.name} numbers nuclei. Export the regions, and grade those.", path
            )
        if mpp_xy is None and image.mpp_xy:
            scale = label_tiles.get_downsample(image, slide)
            mpp_xy = image.mpp_xy[0] / scale, image.mpp_xy[1] / scale
    labels, warnings = read_slide_labels(path, slide, "classes", keep_attributes=False)
    warnings += core_warnings
    nucleus_class_names = {
        labels.classes[class_id].name
        for batch in labels.nuclei
        for class_id in np.unique(batch.records["class_id"]).tolist()
    }
    # True nuclei take no part: one typed as stroma must not cut a hole in a pattern.
    shapes = _list_area_shapes(
        labels if any(map(parse_pattern, nucleus_class_names)) else replace(labels, nuclei=[])
    )
    regions: list[Region] = []
    model_regions: list[Region] = []
    for shape in shapes:
        name = labels.classes[shape.class_id].name
        is_model = (
            name in model_class_names
            if isinstance(model_class_names, list)
            else shape.is_from_model
        )
        is_model |= requested_min_focus_mm2 is not None
        (model_regions if is_model else regions).append((name, shape.geometry))
    names = {name for name, _ in (*regions, *model_regions)}
    warnings += _check_classes(
        path, names if any(map(parse_pattern, names)) else names | nucleus_class_names
    )
    if any(shape.origin == Origin.MODEL for shape in shapes):
        warnings.append(f"{path.name} holds a model's regions that nobody has reviewed.")
    warnings += list_provenance_warnings(labels.provenance)
    tissue_map = create_tissue_map(slide.with_mpp(mpp)) if slide else None
    if slide is None and shapes and not is_label_image:
        warnings.append(
            "Without the slide, any glass and lumina inside the outlines count as tumour."
        )
    grading = grade_regions(
        regions,
        specimen,
        mpp_xy,
        min_focus_mm2=min_focus_mm2,
        cores=cores,
        model_regions=model_regions,
        tissue_map=tissue_map,
        is_reviewed=lambda core: _is_absence_reliable(labels.provenance),
    )
    return replace(grading, warnings=(*grading.warnings, *warnings))


def _is_absence_reliable(provenance: Provenance) -> bool:
    """Whether a core with no pattern is benign. Another tool's file is taken as final."""
    is_foreign = provenance.source == SourceKind.IMPORTED and provenance.verdict is None
    return provenance.is_reviewed or (is_foreign and not provenance.has_unreviewed_output)


def read_cores(path: Path, slide: Slide | None) -> tuple[list[Core], list[str]]:
    """Outlines of one name are the pieces of one core. Each unnamed outline is a core.

    If the file has QuPath's TMA cores, the objects inside them are not cores. Returns warnings too.
    """
    labels, warnings = read_slide_labels(path, slide, "classes", keep_attributes=False)
    tma_cores = [
        shape for shape in labels.shapes if shape.extra_properties.get("objectType") == "tmaCore"
    ]
    geometries_by_name: dict[str, list[Geometry]] = {}
    for number, shape in enumerate(tma_cores or _list_area_shapes(labels), 1):
        name = shape.name or labels.classes[shape.class_id].name
        if name.casefold() in ("", "core", "tissue"):
            name = f"Outline {number}"
        geometries_by_name.setdefault(name, []).append(shape.geometry)
    if not geometries_by_name:
        raise InvalidFileError(f"{path.name} outlines no core.", path)
    cores, assigned_area = [], shapely.Polygon()
    for name, each in geometries_by_name.items():
        area = make_valid_area(shapely.union_all(each))
        cores.append(Core(f"core {name}", name, make_valid_area(area - assigned_area)))
        assigned_area |= area
    return cores, [f"{path.name}: {warning}" for warning in warnings]


def _list_area_shapes(labels: SlideLabels) -> list[Shape]:
    """Return all area shapes, including small glands that the reader classified as nuclei."""
    glands = [
        Shape(outline, int(traits["class_id"]), origin=Origin(traits["origin"]))
        for batch in labels.nuclei
        for outline, traits in zip(batch.to_geometries(), batch.records, strict=True)
    ]
    return [shape for shape in (*labels.shapes, *glands) if shape.geometry.area]


def _check_classes(path: Path, names: set[str]) -> list[str]:
    """Reject class `names` unrelated to Gleason patterns, which would grade as benign."""
    if len(names) > label_tiles.MAX_CLASS_COUNT and all(
        n.startswith(UNNAMED_CLASS_PREFIX) for n in names
    ):
        raise InvalidFileError(
            f"{path.name} holds {len(names):,} values, like numbered objects or an image. "
            "Expected a mask in which 3, 4 and 5 are the Gleason patterns.",
            path,
        )
    others = sorted(name for name in names if not parse_pattern(name))
    unknown = [name for name in others if not is_benign(name)]
    if len(others) == len(names) and unknown:
        raise InvalidFileError(
            f"{path.name} has no Gleason pattern, but has {_format_class_names(unknown)}. "
            "Expected the values 3, 4 and 5, or classes such as 'Gleason 4' or 'Benign'.",
            path,
        )
    if invalid := [n for n in unknown if _UNNAMED_VALUE.fullmatch(n) and n not in _BENIGN_VALUES]:
        raise InvalidFileError(
            f"{path.name} has {_format_class_names(invalid)}, which "
            "is no Gleason pattern. Expected the values "
            "3, 4 and 5, with 0, 1, 2 or 6 for tissue that is not tumour.",
            path,
        )
    ignored = [name for name in unknown if not is_ungraded_tumour(name)]
    return [f"Taken as not tumour: {_format_class_names(ignored)}."] if ignored else []


def _format_class_names(names: list[str]) -> str:
    quoted_names = [
        f"'{name}'" if name else "outlines with no class" for name in names[:_MAX_LISTED_NAME_COUNT]
    ]
    return ", ".join(quoted_names) + " and more" * (len(names) > _MAX_LISTED_NAME_COUNT)
