"""One decision for all raters on whether the values of their label arrays are classes or nuclei."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.shapes import Geometry, Shape, extract_polygons
from delineo_engine.io.annotations.slides.label_tiles import MAX_CLASS_COUNT


def unify_inferred_kinds(
    raters: Sequence[SlideLabels], is_inferred: Sequence[bool]
) -> list[SlideLabels]:
    """Convert inferred nuclei to regions, unless some rater's labels must be nuclei.

    `is_inferred` is True for each rater whose array did not state what its values are. The rule is
    that for label images: values are nuclei if they are many, or numbered differently by raters.
    """
    counts = [sum(map(len, labels.nuclei)) for labels in raters]
    limits = [MAX_CLASS_COUNT * inferred for inferred in is_inferred]
    if any(count > limit for count, limit in zip(counts, limits, strict=True)):
        return list(raters)
    objects = [_get_geometries_by_value(labels) for labels in raters]
    has_regions = any(labels.shapes and not labels.ids_are_values for labels in raters)
    if not has_regions and max(counts) > 1 and _are_numbered_differently(objects):
        return list(raters)
    return [_convert_to_regions(*each) for each in zip(raters, objects, strict=True)]


def _get_geometries_by_value(labels: SlideLabels) -> dict[int, Geometry]:
    nuclei = Nuclei.concatenate_batches(list(labels.nuclei))
    return dict(zip(nuclei.records["id"].tolist(), nuclei.to_geometries(), strict=True))


def _are_numbered_differently(objects: Sequence[dict[int, Geometry]]) -> bool:
    return any(
        sum((own & other).area for number, other in second.items() if number != value)
        > own.area / 2
        for first, second in permutations(objects, 2)
        for value, own in first.items()
    )


def _convert_to_regions(labels: SlideLabels, geometries: dict[int, Geometry]) -> SlideLabels:
    if not geometries:
        return labels
    classes = ClassTable.from_classes(labels.classes)
    shapes = [
        Shape(polygon, classes.get_or_create_id("region", f"{UNNAMED_CLASS_PREFIX} {value}"))
        for value, geometry in geometries.items()
        for polygon in extract_polygons(geometry)
    ]
    return replace(
        labels,
        classes=classes.by_id,
        shapes=labels.shapes + shapes,
        nuclei=[],
        ids_are_values=False,
    )
