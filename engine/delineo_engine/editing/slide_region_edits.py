"""Hand edits of regions. They are polygons, so a stroke costs the same at any zoom and size."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import shapely

from delineo_engine.core.gleason_patterns import are_exclusive
from delineo_engine.core.slides.attributes import remove_outline_attributes
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import (
    Geometry,
    Shape,
    extract_polygons,
    make_valid_area,
    remove_holes,
)
from delineo_engine.editing.cleanup import CleanupOperation
from delineo_engine.storage.slide_annotation import SlideAnnotation


def paint_region(
    annotation: SlideAnnotation,
    area: Geometry,
    class_id: int,
    *,
    keep_enclosed: bool = True,
    origin: Origin = Origin.HAND,
) -> None:
    """Joins the regions of its class that it touches. Those of other classes may nest and overlap.

    It replaces classes that exclude its own, and a proposal of its own class, since joining would
    accept all of that unseen. With `keep_enclosed`, it goes around a person's region of an
    excluding class that it encloses. It always keeps out of locked classes.
    """
    with annotation.history.record_step("paint region"):
        annotation.classes.require_unlocked(class_id)
        annotation.classes.mark_used(class_id)
        area = make_valid_area(area & annotation.whole_area)
        locked = annotation.classes.list_locked_ids()
        exclusive_ids = _get_exclusive_class_ids(annotation, [class_id])
        protected = [
            shape.geometry
            for shape in _find_intersecting(annotation, area).values()
            if shape.class_id in locked
            or (
                keep_enclosed
                and shape.class_id in exclusive_ids
                and shape.origin != Origin.MODEL
                and area.contains_properly(shape.geometry)
            )
        ]
        area = make_valid_area(area - shapely.union_all(protected)) if protected else area
        touched = {
            key: shape
            for key, shape in filter_unlocked(
                annotation, _find_intersecting(annotation, area)
            ).items()
            if shape.geometry.area
        }
        same_class = {
            key: s
            for key, s in touched.items()
            if s.class_id == class_id and s.origin != Origin.MODEL
        }
        # The classes of one model exclude each other, so painting one corrects its proposal.
        corrects_model = any(s.is_from_model for s in touched.values()) and any(
            s.is_from_model and s.class_id == class_id for s in annotation.shapes.list_shapes()
        )
        replaced = {
            key: s
            for key, s in touched.items()
            if key not in same_class
            and (s.class_id in exclusive_ids or (s.is_from_model and corrects_model))
        }
        _subtract_area(annotation, replaced, area)
        joined = shapely.union_all([area, *(shape.geometry for shape in same_class.values())])
        name = next((shape.name for shape in same_class.values() if shape.name), "")
        imported = next(
            (shape.extra_properties for shape in same_class.values() if shape.extra_properties), {}
        )
        attributes = remove_outline_attributes(imported)
        if any(shape.origin != origin for shape in same_class.values()):
            origin = Origin.HAND
        annotation.shapes.replace_shapes(
            same_class,
            [
                Shape(component, class_id, name, attributes, origin=origin)
                for component in extract_polygons(joined)
            ],
        )


def erase_regions(annotation: SlideAnnotation, area: Geometry, class_id: int | None = None) -> None:
    """Only `class_id` if `area` touches it, which spares the region around it. Otherwise all."""
    with annotation.history.record_step("erase region"):
        touched = _find_intersecting(annotation, area)
        same_class = {key: shape for key, shape in touched.items() if shape.class_id == class_id}
        shapes = filter_unlocked(annotation, same_class or touched)
        for shape in shapes.values():
            if shape.is_from_model:
                annotation.shapes.mark_erased(shape.geometry & area)
        _subtract_area(annotation, shapes, area)


def delete_regions(annotation: SlideAnnotation, shapes: Mapping[str, Shape]) -> None:
    with annotation.history.record_step("delete regions"):
        shapes = filter_unlocked(annotation, shapes)
        for shape in shapes.values():
            if shape.is_from_model:
                annotation.shapes.mark_erased(shape.geometry)
        annotation.shapes.replace_shapes(shapes, [])


def propose_regions(
    annotation: SlideAnnotation,
    area: Geometry,
    predictions: Sequence[Shape],
    model_class_ids: Collection[int] = (),
) -> bool:
    """Replace earlier proposals in `area` with a model's regions. Call inside a step.

    They keep out of what a person locked, erased, or gave one of `model_class_ids` or a class that
    excludes them. They may nest in other regions. False if none is left.
    """
    earlier = filter_unlocked(annotation, _find_intersecting(annotation, area))
    _subtract_area(
        annotation, {key: s for key, s in earlier.items() if s.origin == Origin.MODEL}, area
    )
    class_ids = {*model_class_ids, *(shape.class_id for shape in predictions)}
    class_ids |= _get_exclusive_class_ids(annotation, class_ids)
    class_ids |= {*annotation.classes.list_locked_ids()}
    obstacles = [
        shape.geometry
        for shape in _find_intersecting(annotation, area).values()
        if shape.class_id in class_ids or shape.is_from_model
    ]
    tree = shapely.STRtree([*obstacles, *annotation.shapes.list_erased_areas()])
    proposals = []
    for shape in predictions:
        occupied = shapely.union_all(tree.geometries[tree.query(shape.geometry)])
        components = (
            extract_polygons(shape.geometry - occupied) if occupied.area else [shape.geometry]
        )
        proposals += [
            replace(shape, geometry=component) for component in components if component.area >= 1
        ]
    annotation.shapes.replace_shapes([], proposals)
    return bool(proposals)


def reclassify_regions(
    annotation: SlideAnnotation, shapes: Mapping[str, Shape], class_id: int
) -> None:
    with annotation.history.record_step("reclassify regions"):
        annotation.classes.require_unlocked(class_id)
        annotation.classes.mark_used(class_id)
        shapes = {
            key: s
            for key, s in filter_unlocked(annotation, shapes).items()
            if s.class_id != class_id
        }
        annotation.shapes.replace_shapes(
            shapes, [replace(s, class_id=class_id, origin=Origin.HAND) for s in shapes.values()]
        )


def replace_outlines(
    annotation: SlideAnnotation, shapes: Mapping[str, Shape], outlines: list[Geometry]
) -> None:
    """Set the outline of each of `shapes`, painting any added area. Call inside a step.

    A proposal keeps `Origin.MODEL`, and grows only into unoccupied area.
    """
    gains = []
    for (key, shape), outline in zip(shapes.items(), outlines, strict=True):
        if not outline.equals(shape.geometry):
            _subtract_area(annotation, {key: shape}, shape.geometry - outline)
            if (outline - shape.geometry).area:
                gains.append((outline, shape))
    for outline, shape in gains:
        if shape.origin == Origin.MODEL:
            components = extract_polygons(outline & annotation.whole_area)
            propose_regions(
                annotation,
                outline,
                [replace(shape, geometry=component) for component in components],
            )
        else:
            paint_region(annotation, outline, shape.class_id, origin=shape.origin)


def clean_up_geometry(geometry: Geometry, operation: CleanupOperation, size_px: float) -> Geometry:
    """Apply a clean-up operation to the outline of a region or a nucleus."""
    components = extract_polygons(geometry)
    match operation:
        case CleanupOperation.FILL_HOLES:
            return remove_holes(geometry)
        case CleanupOperation.REMOVE_ISLANDS:
            return shapely.MultiPolygon(
                [p for p in components if p.area >= math.pi * size_px**2 / 4]
            )
        case CleanupOperation.SMOOTH:
            rounded = geometry.buffer(size_px).buffer(-2 * size_px).buffer(size_px)
            return geometry if rounded.is_empty else rounded.simplify(size_px / 50)
        case CleanupOperation.GROW | CleanupOperation.SHRINK:
            return geometry.buffer(
                size_px if operation == CleanupOperation.GROW else -size_px
            ).simplify(size_px / 50)


def filter_unlocked(annotation: SlideAnnotation, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    locked = annotation.classes.list_locked_ids()
    return {key: shape for key, shape in shapes.items() if shape.class_id not in locked}


def _get_exclusive_class_ids(annotation: SlideAnnotation, class_ids: Collection[int]) -> set[int]:
    classes = annotation.classes.get_classes_by_id()
    return {
        other.id
        for other in classes.values()
        if any(are_exclusive(classes[class_id].name, other.name) for class_id in class_ids)
    }


def _find_intersecting(annotation: SlideAnnotation, area: Geometry) -> dict[str, Shape]:
    shapely.prepare(area)
    near = annotation.shapes.query_bounds(area.bounds)
    return {key: shape for key, shape in near.items() if area.intersects(shape.geometry)}


def _subtract_area(
    annotation: SlideAnnotation, shapes: Mapping[str, Shape], area: Geometry
) -> None:
    """Subtract `area`, and drop the imported measurements that this invalidates."""
    for key, shape in shapes.items():
        remainder = shape.geometry - area
        if not remainder.equals(shape.geometry):
            components = (
                extract_polygons(remainder)
                if shape.geometry.area
                else [remainder] * (not remainder.is_empty)
            )
            attributes = remove_outline_attributes(shape.extra_properties)
            annotation.shapes.replace_shapes(
                [key],
                [
                    replace(shape, geometry=p, extra_properties=attributes, nucleus=None)
                    for p in components
                ],
            )
