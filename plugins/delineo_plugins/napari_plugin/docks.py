"""The docks of the Plugins menu. Each pairs a shared panel with its input and output layers."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from magicgui import widgets
from napari.layers import Labels, Layer, Shapes
from pydantic import TypeAdapter
from qtpy.QtWidgets import QPushButton

import delineo
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.rater_scores import ConsensusScores
from delineo_plugins.napari_plugin.host import JobFunction, LayerHost, ResultCallback
from delineo_plugins.napari_plugin.outline_layers import compute_bounding_region, layer_to_outlines
from delineo_plugins.panels.consensus import MergePanel, RaterScoreList
from delineo_plugins.panels.measurement.summary import MeasurementSummaryPanel
from delineo_plugins.panels.refine import RefinePanel
from delineo_plugins.panels.segment import SegmentPanel
from delineo_plugins.panels.widgets import create_button
from delineo_plugins.workers import JobRole


class SegmentDock(LayerHost):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "run", "Segment")
        self.region = widgets.ComboBox(
            label="Region",
            choices=self.build_layer_choices(Shapes, empty_label="Whole image"),
            tooltip="The box around a shapes layer. On a volume, draw on its first and last slice.",
        )
        self.crf = widgets.CheckBox(text="Refine with the CRF")
        self.panel = SegmentPanel(self)
        self.set_widgets([self.region, self.crf], self.panel)
        self.jobs.run_guarded(self.panel.refresh_models)

    def prepare_work(self, layer: Layer, image: delineo.Image) -> JobFunction:
        card = self.panel.model.card
        if image.spacing is None:
            raise delineo.DelineoError(
                "The size of this image's pixels is unknown, and a model cannot run at a guessed "
                "scale. Type it in above."
            )
        name, shapes, crf = card.name, self.region.value, self.crf.value
        region = None if shapes is None else compute_bounding_region(shapes, layer)
        is_flat = region is None or any(
            stop - start == 1 < side
            for start, stop, side in zip(
                region, region[len(region) // 2 :], image.shape[::-1], strict=False
            )
        )
        if card.task.needs_region and is_flat:
            raise delineo.DelineoError(
                f"'{name}' outlines inside a box. In a shapes layer, draw around the lesion on its "
                "first and last slice, and choose that layer as the region."
            )

        def run_segmentation(on_progress: ProgressCallback) -> ResultCallback:
            with _block_triton_import():
                outlines = delineo.segment(
                    image, name, region=region, crf=crf, on_progress=on_progress
                )
            status_text = f"Outlines: {len(outlines):,}." if image.kind == "slide" else "Outlined."
            if image.kind == "volume" and not outlines.to_array().any():
                status_text = "The model found nothing."
            return self.build_result_layers(
                layer, {name: outlines}, f"{status_text} Nobody has reviewed this yet."
            )

        return run_segmentation


class RefineDock(LayerHost):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "refine", "Refine")
        self.outlines = widgets.ComboBox(
            label="Outlines", choices=self.build_layer_choices(Labels, Shapes)
        )
        self.fields_by_layer_type[Labels] = self.outlines
        self.panel = RefinePanel(self)
        self.set_widgets([self.outlines], self.panel)

    def prepare_work(self, layer: Layer, image: delineo.Image) -> JobFunction:
        source, method = _require_layer(self.outlines.value), self.panel.method

        def run_refinement(on_progress: ProgressCallback) -> ResultCallback:
            before = layer_to_outlines(source, layer, image)
            after = delineo.refine(before, method=method, on_progress=on_progress)
            name = source.name.removesuffix(" (not reviewed)")
            status_text = "Refined, as a new layer. The old one is hidden."
            return self.build_result_layers(
                layer, {f"{name} refined": after}, status_text, [source]
            )

        return run_refinement


class ConsensusDock(LayerHost):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "merge", "Merge")
        self.raters = widgets.Select(
            label="Raters",
            choices=self.build_layer_choices(Labels, Shapes),
            tooltip="One layer for each rater. The higher the layer, the more senior.",
        )
        self.ignore_label_field = widgets.LineEdit(
            label="Not reviewed", tooltip="The value or class that a rater left unread, if any."
        )
        self.ignore_label_field.native.setPlaceholderText("A label that means so, if any")
        self.panel, self.scores = MergePanel(self), RaterScoreList()
        self.set_widgets([self.raters, self.ignore_label_field], self.panel, self.scores)
        self.scores.hide()

    def reset_choices(self, *events: object) -> None:
        """Rebuild the rater choices. magicgui retains their old order, which encodes seniority."""
        selected_layers, self.raters.choices = self.raters.value, []
        self.raters.choices = self.build_layer_choices(Labels, Shapes)
        self.raters.value = [each for each in selected_layers if each in self.raters.choices]
        super().reset_choices(*events)

    def prepare_work(self, layer: Layer, image: delineo.Image) -> JobFunction:
        selected_layers = [each for each in self.viewer.layers if each in self.raters.value][::-1]
        if len(selected_layers) < 2:
            raise InvalidStateError("Select two or more raters' layers, with Ctrl or Shift held.")
        method, ignore = self.panel.method, self.ignore_label_field.value.strip() or None

        def merge_raters(on_progress: ProgressCallback) -> ResultCallback:
            raters = {each.name: layer_to_outlines(each, layer, image) for each in selected_layers}
            merged = delineo.merge(raters, method=method, ignore=ignore, on_progress=on_progress)
            results, ties = {"Consensus": merged.outlines}, Counter[str]()
            status_text = "Merged, as a new layer. The raters' own are hidden."
            estimates = TypeAdapter(list[ConsensusScores]).validate_python(merged.scores)
            for estimate in estimates:
                ties[estimate.unit] += estimate.for_review
            if ties.total():
                results["For review"] = merged.for_review
                counts = " and ".join(f"{count:,} {unit}" for unit, count in (+ties).items())
                status_text += (
                    f" 'For review' shows the ties, which the higher layer won: {counts}."
                )
            add_layers = self.build_result_layers(layer, results, status_text, selected_layers)

            def show_result() -> str:
                self.scores.show_scores(estimates, list(raters))
                self.scores.show()
                return add_layers()

            return show_result

        return merge_raters


class MeasureDock(LayerHost):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "measure", "Measure")
        self.outlines = widgets.ComboBox(
            label="Outlines", choices=self.build_layer_choices(Labels, Shapes)
        )
        self.second_outlines = widgets.ComboBox(
            label="With",
            choices=self.build_layer_choices(Labels, Shapes, empty_label="Nothing else"),
            tooltip="A second layer, such as the regions to count nuclei in.",
        )
        self.panel = MeasurementSummaryPanel()
        self.export_button = QPushButton("Save every object as CSV…")
        self.measurements: delineo.Measurements | None = None
        self.fields_by_layer_type[Labels] = self.outlines
        self.set_widgets(
            [self.outlines, self.second_outlines],
            create_button(self.action),
            self.panel,
            self.export_button,
        )
        self.export_button.hide()
        self.export_button.clicked.connect(self._export_measurements)

    def prepare_work(self, layer: Layer, image: delineo.Image) -> JobFunction:
        sources = dict.fromkeys([_require_layer(self.outlines.value), self.second_outlines.value])

        def run_measurement(on_progress: ProgressCallback) -> ResultCallback:
            parts = [layer_to_outlines(each, layer, image) for each in sources if each is not None]
            measurements = delineo.measure(delineo.combine(parts), on_progress=on_progress)
            overview = measurements.overview

            def show_result() -> str:
                self.measurements = measurements
                self.export_button.show()
                self.panel.show_summary(
                    " ".join(part for part in overview if isinstance(part, str)),
                    [part for part in overview if not isinstance(part, str)],
                    warnings=measurements.warnings,
                )
                has_no_spacing = image.kind == "volume" and image.spacing is None
                return "The voxel size is unknown, so sizes are in voxels." * has_no_spacing

            return show_result

        return run_measurement

    def _export_measurements(self) -> None:
        measurements = self.measurements
        path = widgets.show_file_dialog("w", "Save measurements", "measurements.csv", "*.csv")
        if measurements is None or not path:
            return

        def save_measurements(_: ProgressCallback) -> ResultCallback:
            measurements.save(path, overwrite=True)
            return lambda: f"Wrote {path}."

        self.start_job(save_measurements, JobRole.WRITING)


def _require_layer(layer: Layer | None) -> Layer:
    if layer is None:
        raise InvalidStateError("There are no outlines yet. Segment, draw or open some first.")
    return layer


@contextmanager
def _block_triton_import() -> Iterator[None]:
    """Block torch's optional import of Triton, whose LLVM crashes alongside that of Mesa's OpenGL.

    A None entry in `sys.modules` raises ImportError. It is removed on exit: the process is shared.
    """
    is_absent = "triton" not in sys.modules
    if is_absent:
        sys.modules["triton"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if is_absent:
            sys.modules.pop("triton", None)
