"""Manual edits of nuclei. Each is one undo step, prevents overlaps and skips locked classes."""

from collections.abc import Sequence

import numpy as np
import shapely
from shapely import ops

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError, InvalidStateError
from delineo_engine.core.slides.labels import is_nucleus_sized
from delineo_engine.core.slides.nuclei import NO_NUCLEI, Nuclei, Origin, detect_duplicate_nuclei
from delineo_engine.core.slides.shapes import Geometry, extract_polygons, make_valid_area
from delineo_engine.storage.slide_annotation import SlideAnnotation

_MAX_RIM_PX = 2.0
_MIN_AREA_PX2 = 3.0
"""A component under this area is discarded as a sliver."""


def add_nucleus(annotation: SlideAnnotation, outline: Geometry, class_id: int) -> None:
    """Add a nucleus, replacing any existing one that `outline` mostly coincides with."""
    _require_nucleus_size(outline)
    with annotation.history.record_step("add nucleus"):
        near = filter_unlocked(annotation, annotation.nuclei.query_bounds(outline.bounds))
        replaced = near.select_by_mask(
            detect_duplicate_nuclei(near, Nuclei.from_geometries([outline]))
        )
        replace_outlines(annotation, replaced, [outline], [class_id], largest_only=True)


def add_adjacent_nucleus(
    annotation: SlideAnnotation, outline: Geometry, seed: Geometry, class_id: int
) -> None:
    """A new nucleus from the part of `outline` at `seed` that no existing nucleus covers."""
    _require_nucleus_size(outline)
    with annotation.history.record_step("add nucleus"):
        existing = shapely.union_all(annotation.nuclei.query_bounds(outline.bounds).to_geometries())
        if existing.covers(seed):
            raise InvalidStateError(
                "That nucleus is already outlined. Extend it with the brush, or delete it first."
            )
        free = outline - existing
        # An opening removes the thin rim by which `outline` exceeds a neighbour's own outline.
        opened = free.buffer(-_MAX_RIM_PX).buffer(_MAX_RIM_PX) & free
        components = extract_polygons(opened if free.area < outline.area and opened.area else free)
        if components:
            nearest = min(
                components, key=lambda component: (component.distance(seed), -component.area)
            )
            replace_outlines(annotation, NO_NUCLEI, [nearest], [class_id], largest_only=True)


def paint_nucleus(
    annotation: SlideAnnotation, stroke: Geometry, start: Geometry, class_id: int
) -> None:
    """A stroke that starts on a nucleus extends it. Any other makes a new one."""
    with annotation.history.record_step("paint nucleus"):
        near = annotation.nuclei.query_bounds(start.bounds)
        under = near.select_by_mask(
            _keep_first_true(shapely.intersects(near.to_geometries(), start))
        )
        outline = shapely.union_all([stroke, *under.to_geometries()])
        _require_nucleus_size(outline)
        class_ids = under.records["class_id"] if len(under) else [class_id]
        replace_outlines(annotation, under, [outline], class_ids, largest_only=True)


def erase_nuclei(annotation: SlideAnnotation, stroke: Geometry) -> None:
    """Subtract `stroke`. Each remaining connected component becomes a nucleus."""
    with annotation.history.record_step("erase nuclei"):
        touched, geometries = _find_intersecting(annotation, stroke)
        cut = ~shapely.covers(stroke, geometries)
        remainders = shapely.difference(geometries[cut], stroke)
        replace_outlines(annotation, touched, remainders, touched.records["class_id"][cut])


def split_nuclei(annotation: SlideAnnotation, line: Geometry) -> None:
    with annotation.history.record_step("split nuclei"):
        touched, geometries = _find_intersecting(annotation, line)
        components = [extract_polygons(ops.split(geometry, line)) for geometry in geometries]
        counts = np.array([len(each) for each in components], int)
        if not (counts > 1).any():
            raise InvalidStateError(
                "Draw the line right across a nucleus, from outside to outside."
            )
        class_ids = np.repeat(touched.records["class_id"], counts * (counts > 1))
        outlines = [component for each in components if len(each) > 1 for component in each]
        replace_outlines(annotation, touched.select_by_mask(counts > 1), outlines, class_ids)


def merge_nuclei(annotation: SlideAnnotation, nuclei: Nuclei) -> None:
    """Merge `nuclei` into one of the largest one's class, closing the gaps between them."""
    nuclei = filter_unlocked(annotation, nuclei)
    if len(nuclei) < 2:
        raise InvalidStateError(
            "Select two or more nuclei to merge: lasso them, or Shift-click each."
        )
    _require_nucleus_size(
        shapely.box(*nuclei.boxes[:, :2].min(axis=0), *nuclei.boxes[:, 2:].max(axis=0))
    )
    geometries = nuclei.to_geometries()
    gap = np.sqrt(shapely.area(geometries).min()) / 2
    union = shapely.union_all(geometries)
    closed = make_valid_area(union | union.buffer(gap).buffer(-gap))
    outline = closed if len(extract_polygons(closed)) == 1 else closed.convex_hull
    with annotation.history.record_step("merge nuclei"):
        class_id = nuclei.records["class_id"][shapely.area(geometries).argmax()]
        replace_outlines(annotation, nuclei, [outline], [class_id], largest_only=True)


def delete_nuclei(annotation: SlideAnnotation, nuclei: Nuclei) -> None:
    with annotation.history.record_step("delete nuclei"):
        annotation.nuclei.replace_nuclei(filter_unlocked(annotation, nuclei), NO_NUCLEI)


def reclassify_nuclei(annotation: SlideAnnotation, nuclei: Nuclei, class_id: int) -> None:
    with annotation.history.record_step("reclassify nuclei"):
        annotation.classes.require_unlocked(class_id)
        annotation.classes.mark_used(class_id)
        changed = nuclei.records["class_id"] != class_id
        if class_id not in [run.class_id for run in annotation.runs.list_runs()]:
            changed |= nuclei.records["origin"] == Origin.MODEL  # Confirming a proposed type.
        nuclei = filter_unlocked(annotation, nuclei.select_by_mask(changed))
        annotation.nuclei.replace_nuclei(
            nuclei, nuclei.replace_fields(class_id=class_id, origin=Origin.HAND)
        )


def replace_outlines(
    annotation: SlideAnnotation,
    old: Nuclei,
    outlines: Sequence[Geometry] | Array,
    class_ids: Sequence[int] | Array,
    largest_only: bool = False,
    origin: Origin = Origin.HAND,
) -> None:
    """Replace `old` with `outlines`, minus neighbouring nuclei. Call inside a step."""
    for class_id in map(int, set(class_ids)):
        annotation.classes.require_unlocked(class_id)
        annotation.classes.mark_used(class_id)
    new_outlines, new_class_ids = [], []
    for outline, class_id in zip(
        _subtract_neighbours(annotation, old, np.array(outlines, object)), class_ids, strict=True
    ):
        components = sorted(extract_polygons(outline), key=lambda component: -component.area)[
            : 1 if largest_only else None
        ]
        components = [component for component in components if component.area >= _MIN_AREA_PX2]
        for component in components:
            _require_nucleus_size(component)
        new_outlines += components
        new_class_ids += [class_id] * len(components)
    new = Nuclei.from_geometries(new_outlines, class_id=np.array(new_class_ids), origin=origin)
    annotation.nuclei.replace_nuclei(old, new)


def filter_unlocked(annotation: SlideAnnotation, nuclei: Nuclei) -> Nuclei:
    return nuclei.select_by_mask(
        ~np.isin(nuclei.records["class_id"], annotation.classes.list_locked_ids())
    )


def find_least_confident(annotation: SlideAnnotation, count: int) -> Array:
    """The centres of the model's unreviewed nuclei with the lowest confidence, the lowest first."""
    lowest = np.zeros((0, 3))
    for batch in annotation.nuclei.iter_batches():
        rows = np.column_stack([batch.centres, batch.records["confidence"]])
        lowest = np.vstack([lowest, rows[batch.records["origin"] == Origin.MODEL]])
        lowest = lowest[np.argsort(lowest[:, 2], kind="stable")[:count]]
    return lowest[:, :2]


def _subtract_neighbours(annotation: SlideAnnotation, old: Nuclei, outlines: Array) -> Array:
    if shapely.is_empty(outlines).all():
        return outlines
    near = _query_boxes(annotation, outlines)
    neighbours = near.select_by_mask(
        ~np.isin(near.records["id"], old.records["id"])
    ).to_geometries()
    geometries = np.concatenate([neighbours, outlines])
    pairs = shapely.STRtree(geometries).query(outlines, "intersects") + np.array(
        [[len(neighbours)], [0]]
    )
    for index, other_index in pairs.T[pairs[1] < pairs[0]]:
        geometries[index] = make_valid_area(geometries[index] - geometries[other_index])
    return geometries[len(neighbours) :]


def _find_intersecting(annotation: SlideAnnotation, geometry: Geometry) -> tuple[Nuclei, Array]:
    shapely.prepare(geometry)
    near = filter_unlocked(annotation, _query_boxes(annotation, np.array([geometry])))
    geometries = near.to_geometries()
    hit = shapely.intersects(geometry, geometries)
    return near.select_by_mask(hit), geometries[hit]


def _query_boxes(annotation: SlideAnnotation, geometries: Array) -> Nuclei:
    """Test boxes against the geometries, since a long stroke's bounds hold far more nuclei."""
    tree, matches = shapely.STRtree(geometries), []
    for batch in annotation.nuclei.iter_batches(tuple(shapely.total_bounds(geometries))):
        bounds = *batch.boxes[:, :2].min(axis=0), *batch.boxes[:, 2:].max(axis=0)
        if len(tree.query(shapely.box(*bounds), "intersects")):
            boxes = shapely.box(*batch.boxes.T)
            index, other_index = tree.query(boxes)
            matches.append(
                batch.select_by_index(
                    np.unique(index[shapely.intersects(geometries[other_index], boxes[index])])
                )
            )
    return Nuclei.concatenate_batches(matches)


def _keep_first_true(hits: Array) -> Array:
    return np.asarray(hits & (np.cumsum(hits) == 1))


def _require_nucleus_size(outline: Geometry) -> None:
    if not is_nucleus_sized(outline):
        raise GeometryError("That is too large for a nucleus. Choose a region class, or zoom in.")
