"""Changes to many outlines at once: to the selection, or else to a class within the view."""

from dataclasses import dataclass

import numpy as np
import shapely

from delineo_engine.core.arrays import Bounds
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.slides.nuclei import NO_NUCLEI, Nuclei, Origin
from delineo_engine.core.slides.shapes import Geometry, Shape, smooth_pixel_outline
from delineo_engine.editing import slide_nuclei_edits, slide_region_edits
from delineo_engine.editing.cleanup import CleanupOperation
from delineo_engine.editing.slide_selection import Selection
from delineo_engine.storage.slide_annotation import SlideAnnotation

MAX_NUCLEUS_COUNT = 20_000
_CRF_VIEW_PX = 1500


@dataclass(frozen=True, eq=False)
class SlideChange:
    """New outlines for some nuclei or for some regions."""

    label: str
    nuclei: Nuclei
    shapes: dict[str, Shape]
    outlines: list[Geometry]
    keeps_origin: bool = False
    """If False, nuclei become hand-made. Unreviewed ones always stay unreviewed."""

    def apply(self, annotation: SlideAnnotation) -> None:
        with annotation.history.record_step(self.label):
            if self.shapes:
                slide_region_edits.replace_outlines(annotation, self.shapes, self.outlines)
                return
            differs = ~shapely.equals(self.nuclei.to_geometries(), self.outlines)
            old = self.nuclei.select_by_mask(differs)
            outlines, class_ids = np.array(self.outlines)[differs], old.records["class_id"]
            origins = old.records["origin"]
            is_unreviewed = origins == Origin.MODEL
            origins = np.where(is_unreviewed | self.keeps_origin, origins, Origin.HAND)
            for origin in map(Origin, np.unique(origins).tolist()):
                has_origin = origins == origin
                slide_nuclei_edits.replace_outlines(
                    annotation,
                    old.select_by_mask(has_origin),
                    outlines[has_origin],
                    class_ids[has_origin],
                    origin=origin,
                )
            annotation.nuclei.revoke_manual_layer_acceptance(
                shapely.union_all(shapely.envelope(outlines[is_unreviewed]))
            )


def clean_up_outlines(
    annotation: SlideAnnotation,
    selection: Selection,
    view: Bounds,
    label: LabelClass,
    operation: CleanupOperation,
    size_px: float,
) -> SlideChange:
    nuclei, shapes = _select_targets(annotation, selection, view, label)
    before = [*nuclei.to_geometries(), *(shape.geometry for shape in shapes.values())]
    return SlideChange(
        operation,
        nuclei,
        shapes,
        [slide_region_edits.clean_up_geometry(each, operation, size_px) for each in before],
    )


def refine_outlines(
    annotation: SlideAnnotation,
    selection: Selection,
    view: Bounds,
    label: LabelClass,
    on_progress: ProgressCallback,
) -> SlideChange:
    """Hand-edited nuclei stay fixed, unless they were selected with a click for this."""
    from delineo_engine.editing.slide_crf import refine_nuclei, refine_regions

    slide = annotation.slide
    nuclei, shapes = _select_targets(annotation, selection, view, label)
    if shapes:
        visible_area = (
            shapely.box(*shapely.total_bounds([s.geometry for s in shapes.values()])).buffer(
                (view[2] - view[0]) / 20
            )
            & shapely.box(*view)
            & annotation.whole_area
        )
        if visible_area.is_empty:
            raise InvalidStateError("Bring the selected regions into view first.")
        x0, y0, x1, y1 = np.rint(visible_area.bounds).tolist()
        step = max(max(view[2] - view[0], view[3] - view[1]) // _CRF_VIEW_PX, 0) + 1
        refined_outlines = refine_regions(
            slide, list(shapes.values()), (x0, y0, x1, y1), step, on_progress=on_progress
        )
        return SlideChange(
            "refine",
            nuclei,
            shapes,
            [smooth_pixel_outline(each, step) for each in refined_outlines],
        )
    clicked = Selection(tuple(geometry for geometry in selection.geometries if not geometry.area))
    refinable = nuclei.select_by_mask(
        (nuclei.records["origin"] != Origin.HAND) | clicked.match_nuclei(nuclei)
    )
    if not len(refinable):
        raise InvalidStateError(
            "Hand-edited nuclei stay as they are. Click on one to refine it all the same."
        )
    refined = refine_nuclei(
        slide, refinable, annotation.nuclei.query_bounds, on_progress=on_progress
    )
    by_id = dict(zip(refined.records["id"], refined.to_geometries(), strict=True))
    outlines = [smooth_pixel_outline(by_id[each], 1) for each in refinable.records["id"]]
    return SlideChange("refine", refinable, {}, outlines, keeps_origin=True)


def _select_targets(
    annotation: SlideAnnotation, selection: Selection, view: Bounds, label: LabelClass
) -> tuple[Nuclei, dict[str, Shape]]:
    """Nuclei or regions, never both."""
    nuclei, shapes = NO_NUCLEI, {}
    if selection:
        nuclei, shapes = selection.get_nuclei(annotation), selection.get_shapes(annotation)
    elif (
        label.kind == "nucleus" and annotation.nuclei.estimate_count(view) <= 2 * MAX_NUCLEUS_COUNT
    ):
        nuclei = annotation.nuclei.query_bounds(view)
        nuclei = nuclei.select_by_mask(nuclei.records["class_id"] == label.id)
    elif label.kind == "region":
        shapes = {
            k: s for k, s in annotation.shapes.query_bounds(view).items() if s.class_id == label.id
        }
    nuclei = slide_nuclei_edits.filter_unlocked(annotation, nuclei)
    shapes = {
        k: s
        for k, s in slide_region_edits.filter_unlocked(annotation, shapes).items()
        if s.geometry.area
    }
    if shapes and (label.kind == "region" or not len(nuclei)):
        return NO_NUCLEI, shapes
    if not 0 < len(nuclei) <= MAX_NUCLEUS_COUNT:
        raise InvalidStateError(
            f"Select something unlocked, or bring '{label.name}' into view "
            f"(at most {MAX_NUCLEUS_COUNT:,} nuclei)."
        )
    return nuclei, {}
