"""What a drawing tool writes to: one class on a slide, or on one plane of a volume.

Coordinates are a slide's level-0 pixels, or the plane's world coordinates. Methods return warnings.
"""

from dataclasses import dataclass
from typing import Protocol

import shapely

from delineo_engine.algorithms import volume_strokes
from delineo_engine.core.arrays import Array, Box3
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.slides.shapes import Geometry, remove_holes, smooth_pixel_outline
from delineo_engine.core.volumes.frame import Section
from delineo_engine.core.volumes.plane import ViewPlane
from delineo_engine.editing import slide_nuclei_edits as nuclei
from delineo_engine.editing import slide_region_edits as regions
from delineo_engine.lesions import grouping
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation

_MAX_PINHOLE_AREA_PX2 = 400


class EditTarget(Protocol):
    @property
    def annotation(self) -> Annotation: ...

    def paint_stroke(self, path: Geometry, radius: float, erase: bool) -> list[str]:
        """`path` is a line, or the point of a click."""

    def write_area(self, area: Geometry, erase: bool) -> list[str]: ...

    def add_seeded_area(self, area: Geometry, seed: Geometry) -> list[str]:
        """Add an area that was grown from `seed`."""

    def split_along(self, line: Geometry) -> None: ...

    def smooth_outline(self, outline: Geometry, pixel_size: float) -> Geometry:
        """Prepare an outline that was traced on pixels of `pixel_size` for storage."""


@dataclass(frozen=True, eq=False)
class SlideTarget:
    annotation: SlideAnnotation
    label: LabelClass

    def paint_stroke(self, path: Geometry, radius: float, erase: bool) -> list[str]:
        stroke = path.buffer(radius, quad_segs=6)
        if erase:
            return self.write_area(stroke, erase)
        if self.label.kind == "nucleus":
            start = shapely.Point(shapely.get_coordinates(path)[0])
            nuclei.paint_nucleus(self.annotation, stroke, start, self.label.id)
        else:
            regions.paint_region(self.annotation, stroke, self.label.id, keep_enclosed=False)
        return []

    def write_area(self, area: Geometry, erase: bool) -> list[str]:
        annotation, label, is_nucleus = self.annotation, self.label, self.label.kind == "nucleus"
        if not erase:
            (nuclei.add_nucleus if is_nucleus else regions.paint_region)(annotation, area, label.id)
            return []
        step = annotation.history.get_latest_step_id()
        if is_nucleus:
            nuclei.erase_nuclei(annotation, area)
        else:
            regions.erase_regions(annotation, area, label.id)
        if annotation.history.get_latest_step_id() != step:
            return []
        kind = "nuclei" if is_nucleus else "regions"
        return [
            f"Nothing was erased. With '{label.name}' chosen, the eraser acts on unlocked {kind}."
        ]

    def add_seeded_area(self, area: Geometry, seed: Geometry) -> list[str]:
        if self.label.kind != "nucleus":
            return self.write_area(area, erase=False)
        nuclei.add_adjacent_nucleus(self.annotation, area, seed, class_id=self.label.id)
        return []

    def split_along(self, line: Geometry) -> None:
        nuclei.split_nuclei(self.annotation, line)

    def smooth_outline(self, outline: Geometry, pixel_size: float) -> Geometry:
        filled = remove_holes(outline, _MAX_PINHOLE_AREA_PX2 * pixel_size**2)
        return smooth_pixel_outline(filled, pixel_size)


@dataclass(frozen=True, eq=False)
class PlaneTarget:
    annotation: VolumeAnnotation
    label: LabelClass
    plane: ViewPlane
    section: Section
    sphere: bool = False
    """Whether a brush also paints the neighbouring slices."""

    def find_voxel(self, xy: Array) -> tuple[int, int, int]:
        point_mm = self.section.to_frame_mm(*self.plane.convert_path_to_section(xy))
        return self.plane.frame.find_nearest_voxel(point_mm)

    def paint_stroke(self, path: Geometry, radius: float, erase: bool) -> list[str]:
        xy = shapely.get_coordinates(path)
        path_mm = self.plane.convert_path_to_section(xy if len(xy) > 1 else xy[[0, 0]])
        box, mask = volume_strokes.rasterize_brush_stroke(
            self.section, path_mm, radius, self.sphere
        )
        return self._paint_mask("erase" if erase else "paint", box, mask, erase)

    def write_area(self, area: Geometry, erase: bool) -> list[str]:
        area_mm = shapely.transform(area, self.plane.convert_path_to_section)
        box, mask = volume_strokes.rasterize_polygon(self.section, area_mm)
        return self._paint_mask("erase" if erase else "outline", box, mask, erase)

    def add_seeded_area(self, area: Geometry, seed: Geometry) -> list[str]:
        return self.write_area(area, erase=False)

    def split_along(self, line: Geometry) -> None:
        path_mm = self.plane.convert_path_to_section(shapely.get_coordinates(line))
        grouping.split_lesion(self.annotation, self.section, path_mm[0], path_mm[-1])

    def smooth_outline(self, outline: Geometry, pixel_size: float) -> Geometry:
        return outline

    def flood_fill(self, xy: Array, erase: bool) -> None:
        section, seed = self.section, self._project_voxel(self.find_voxel(xy))
        component = volume_strokes.flood_fill(self._read_slice(), seed, erase)
        self.annotation.paint_voxels(
            "fill", self.label.id, section.box, section.embed_plane(component), erase
        )

    def find_nearest_component(self, voxel: tuple[int, int, int]) -> Array:
        """The 2-D mask of the class's connected component that is nearest to `voxel`."""
        return volume_strokes.find_nearest_component(self._read_slice(), self._project_voxel(voxel))

    def _project_voxel(self, voxel: tuple[int, int, int]) -> tuple[int, int]:
        return voxel[self.section.in_plane_axes[0]], voxel[self.section.in_plane_axes[1]]

    def _read_slice(self) -> Array:
        return self.section.extract_plane(
            self.annotation.masks.read_mask(self.label.id, self.section.box)
        )

    def _paint_mask(self, step_label: str, box: Box3, mask: Array, erase: bool) -> list[str]:
        """Warn if the eraser passes over other classes only, since it leaves them unchanged."""
        masks, classes = self.annotation.masks, self.annotation.classes.get_classes_by_id()
        candidates = masks.list_class_ids() if erase else []
        touched = [each for each in candidates if (masks.read_mask(each, box) & mask).any()]
        self.annotation.paint_voxels(step_label, self.label.id, box, mask, erase)
        if not touched or self.label.id in touched:
            return []
        return [
            f"The eraser acts on '{self.label.name}'. "
            f"To erase '{classes[touched[0]].name}', choose it in the class list."
        ]
