"""A slide's labels as a label image: rendering it, tracing one, and applying edits to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np
from skimage import measure

from delineo_engine.algorithms.tracing import trace_pixel_outlines, trace_regions
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, GeometryError, LimitError
from delineo_engine.core.label_class import UNNAMED_CLASS_PREFIX
from delineo_engine.core.provenance import combine_provenance
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.nuclei import MAX_NUCLEUS_PX, NO_NUCLEI, Nuclei, Origin
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.core.slides.spool import spool_nuclei
from delineo_engine.io.annotations.slides.label_image_writer import (
    assign_class_values,
    check_no_overlap,
)
from delineo_engine.io.annotations.slides.label_renderer import LabelRenderer


@dataclass(frozen=True, eq=False)
class SlideRaster:
    size_wh: tuple[int, int]
    labels: SlideLabels
    """Its nuclei must be iterable more than once."""
    values: Mapping[str, int] = field(default_factory=dict)
    """The value that each region class had in the array that it came from."""

    @cached_property
    def nucleus_records(self) -> Array:
        """The records of all nuclei, with the ids used in label images and measurement tables."""
        traits = np.concatenate(
            [NO_NUCLEI.records, *(b.records.copy() for b in self.labels.nuclei)]
        )
        if not self.labels.ids_are_values:
            traits["id"] = 1 + np.arange(len(traits))
        return traits

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """At least 32 bits if there are nuclei, so that more can be added."""
        return np.min_scalar_type(
            max(self._painter.max_value, 2**16 if len(self.nucleus_records) else 0)
        )

    def get_names(self) -> dict[int, str]:
        """Return the class name of each value."""
        class_ids = {value: class_id for class_id, value in self._class_values.items()}
        class_ids |= dict(self.nucleus_records[["id", "class_id"]].tolist())
        return {value: self.labels.classes[class_id].name for value, class_id in class_ids.items()}

    def render_block(self, step: int, rows: slice, columns: slice) -> Array:
        """`rows` and `columns` index the label image downsampled by `step`."""
        canvas = np.zeros((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        return self._painter.render_region(canvas, (step * columns.start, step * rows.start), step)

    def split_layers(self) -> list[SlideLabels]:
        """Separate nuclei from regions, and region classes from each other if any overlap."""
        try:
            self._require_one_layer()
        except DelineoError:
            labels = self.labels
            if len(self.nucleus_records):
                regions = replace(self, labels=replace(labels, nuclei=[]))
                return [replace(labels, shapes=[]), *regions.split_layers()]
            return [
                replace(
                    labels, shapes=[each for each in labels.shapes if each.class_id == class_id]
                )
                for class_id in dict.fromkeys(shape.class_id for shape in labels.shapes)
            ]
        return [self.labels]

    def apply_edits(self, before: Array, after: Array) -> Self:
        """A new value is a nucleus if there are any. An edited model's region stays unreviewed."""
        by_value = {value: class_id for class_id, value in self._class_values.items()}
        if len(self.nucleus_records):
            after = _relabel_detached_components(before, after, list(by_value))
        changed = _find_changed_values(before, after)
        is_region = np.isin(changed, list(by_value)) | (not len(self.nucleus_records))
        changed_region_values, changed_nucleus_ids = changed[is_region], changed[~is_region]
        classes, values = ClassTable.from_classes(self.labels.classes), self._class_values
        shapes = [s for s in self.labels.shapes if not s.geometry.area]
        shapes += [s for s in self._areas if values[s.class_id] not in changed_region_values]
        proposed = {shape.class_id for shape in self._areas if shape.origin == Origin.MODEL}
        for value, polygon in (
            trace_regions(_select_values(after, changed_region_values))
            if changed_region_values.size
            else []
        ):
            if value not in by_value:
                by_value[value] = classes.get_or_create_id(
                    "region", f"{UNNAMED_CLASS_PREFIX} {value}"
                )
            origin = Origin.MODEL if by_value[value] in proposed else Origin.HAND
            shapes.append(Shape(polygon, by_value[value], origin=origin))
        stored = replace(
            Nuclei.concatenate_batches(list(self.labels.nuclei)), records=self.nucleus_records
        )
        nuclei = [stored.select_by_mask(~np.isin(self.nucleus_records["id"], changed_nucleus_ids))]
        if changed_nucleus_ids.size:
            nuclei.append(self._trace_nuclei(_select_values(after, changed_nucleus_ids), classes))
        provenance = replace(
            self.labels.provenance, is_edited=self.labels.provenance.is_edited or changed.size > 0
        )
        labels = SlideLabels(
            classes.by_id,
            shapes,
            nuclei,
            provenance,
            len(self.nucleus_records) > 0,
            self.labels.hidden_features,
        )
        named = {classes.by_id[class_id].name: value for value, class_id in by_value.items()}
        return replace(self, labels=labels, values=named)

    def _trace_nuclei(self, array: Array, classes: ClassTable) -> Nuclei:
        new = trace_pixel_outlines(array)
        too_wide = (new.boxes[:, 2:] - new.boxes[:, :2]).max(axis=1) > MAX_NUCLEUS_PX
        if too_wide.any():
            raise LimitError(
                f"Nucleus {new.records['id'][too_wide][0]} is over {MAX_NUCLEUS_PX} pixels across. "
                "Draw a region that large in a layer of its own.",
                MAX_NUCLEUS_PX,
            )
        before = dict(self.nucleus_records[["id", "class_id"]].tolist())
        class_ids = [
            before[value] if value in before else classes.get_or_create_id("nucleus", "Nucleus")
            for value in new.records["id"].tolist()
        ]
        return new.replace_fields(class_id=np.array(class_ids), origin=Origin.HAND, confidence=255)

    @cached_property
    def _areas(self) -> list[Shape]:
        return [shape for shape in self.labels.shapes if shape.geometry.area]

    @cached_property
    def _class_values(self) -> dict[int, int]:
        values = assign_class_values(self.labels, self._areas)
        original_values = {c: self.values.get(self.labels.classes[c].name, 0) for c in values}
        return original_values if all(original_values.values()) else values

    @cached_property
    def _painter(self) -> LabelRenderer:
        self._require_one_layer()
        painter = LabelRenderer(self.size_wh)
        for shape in self._areas:
            painter.add_region(shape.geometry, self._class_values[shape.class_id])
        painter.add_nuclei(self.labels.nuclei, keep_ids=self.labels.ids_are_values)
        return painter

    def _require_one_layer(self) -> None:
        if self._areas and len(self.nucleus_records) and not self.labels.ids_are_values:
            raise GeometryError("A label image holds nuclei or regions, not both. Use layers().")
        if self._areas:
            check_no_overlap(self.labels, self._areas)


def trace_array(array: Any, names: Mapping[int, str], holds: str | None) -> SlideLabels:
    """Trace a label image. `names` makes its values classes, and names them."""
    from delineo_engine.io.annotations.slides.label_image_reader import trace_label_image
    from delineo_engine.io.images.array_slide import create_array_slide

    image = create_array_slide([array], "The array")
    labels = trace_label_image(image, None, "classes" if names else holds)
    renamed = {f"{UNNAMED_CLASS_PREFIX} {value}": name for value, name in names.items()}
    table = ClassTable()
    ids = {
        each.id: table.get_or_create_id(each.kind, renamed.get(each.name, each.name))
        for each in labels.classes.values()
    }
    return _renumber_classes(labels, table, ids)


def combine_labels(parts: Sequence[SlideLabels]) -> SlideLabels:
    """Concatenate labels of one slide, matching their classes by name."""
    table, shapes, nuclei, hidden = ClassTable(), [], spool_nuclei(), dict[bytes, None]()
    for part in parts:
        ids = {
            c.id: table.get_or_create_id(c.kind, c.name, c.colour) for c in part.classes.values()
        }
        renumbered = _renumber_classes(part, table, ids)
        shapes += renumbered.shapes
        hidden |= dict.fromkeys(renumbered.hidden_features)
        for batch in renumbered.nuclei:
            nuclei.append(batch)
    provenance = combine_provenance(part.provenance for part in parts)
    return SlideLabels(table.by_id, shapes, nuclei, provenance, hidden_features=list(hidden))


def _renumber_classes(labels: SlideLabels, table: ClassTable, ids: dict[int, int]) -> SlideLabels:
    """Remap class ids through `ids`, which maps each id of `labels` to its id in `table`."""
    new = np.array([ids.get(class_id, 0) for class_id in range(max(ids) + 1)])
    return replace(
        labels,
        classes=table.by_id,
        shapes=[replace(shape, class_id=ids[shape.class_id]) for shape in labels.shapes],
        nuclei=spool_nuclei(
            batch.replace_fields(class_id=new[batch.records["class_id"]]) for batch in labels.nuclei
        ),
    )


def _find_changed_values(before: Array, after: Array) -> Array:
    """Return the nonzero label values that gained or lost pixels."""
    differs = before != after
    return np.setdiff1d(np.union1d(before[differs], after[differs]), [0]).astype(np.int64)


def _relabel_detached_components(before: Array, after: Array, region_values: list[int]) -> Array:
    """A brush reuses its value, so give each new connected component its own."""
    painted = _select_values(
        after, np.setdiff1d(_find_changed_values(before, after), region_values)
    )
    patches = [
        (int(after[pixels][0]), bool((before[pixels] == after[pixels]).any()), pixels)
        for patch in measure.regionprops(measure.label(painted))
        for pixels in [tuple(patch.coords.T)]
    ]
    used_values = {value for value, is_existing, _ in patches if is_existing}
    new_values, relabelled = count(int(max(before.max(), after.max())) + 1), after.astype(np.int64)
    for value, is_existing, pixels in patches:
        if value in used_values and not is_existing:
            relabelled[pixels] = next(new_values)
        used_values.add(value)
    return relabelled


def _select_values(array: Array, values: Array) -> Array:
    return np.where(np.isin(array, values), array, 0)
