"""A napari viewer's layers as the host of the shared panels."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

from magicgui import widgets
from napari.layers import Image, Layer
from qtpy.QtCore import QTimer
from qtpy.QtGui import QAction
from qtpy.QtWidgets import QProgressBar, QPushButton, QWidget

import delineo
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.services.model_selection import ModelQuery
from delineo_plugins.napari_plugin import to_layers
from delineo_plugins.napari_plugin.image_layers import (
    SPACING_INPUT_KEY,
    SpacingInput,
    get_layer_spacing,
    get_source_image,
    get_spacing_input,
    layer_to_image,
)
from delineo_plugins.panels.host import CrfMethod
from delineo_plugins.panels.widgets import create_label
from delineo_plugins.workers import JobRole, JobRunner

ResultCallback = Callable[[], str]
"""Runs on the GUI thread, displays a result, and returns the status text."""
JobFunction = Callable[[ProgressCallback], ResultCallback]

_BUTTON_STYLE = """
QToolButton { background: rgba(128, 144, 168, 90); border-radius: 2px; padding: 4px }
QToolButton:hover { background: rgba(128, 144, 168, 130) }
QToolButton:disabled { background: rgba(128, 144, 168, 30) }
"""
"""napari's themes draw a QToolButton as plain text. Translucent grey suits both of them."""


class LayerHost(widgets.Container[widgets.Widget]):
    """A dock: the input layers and their pixel size, a shared panel, and one job at a time."""

    def __init__(self, napari_viewer: Any, action_id: str, action_title: str) -> None:
        """The action runs `prepare_work`. A subclass creates its panel, and calls `set_widgets`."""
        super().__init__()
        # napari's proxy wraps each layer anew, but layers and arrays are compared by identity.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.image = widgets.ComboBox(label="Image", choices=self.build_layer_choices(Image))
        self.spacing_field = widgets.LineEdit(label="Pixel size (µm)")
        self.axes_field = widgets.LineEdit(
            label="Axes point to",
            tooltip="The side of the patient that each axis runs towards: S or I, A or P, L or R. "
            "SPL is axial slices from the feet up, with the back at the bottom of the picture.",
        )
        self.jobs = JobRunner()
        self.action = QAction(action_title, self.native)
        self.actions = {action_id: self.action}
        self.progress_bar, self.cancel_button = QProgressBar(), QPushButton("Cancel")
        self.status = create_label()
        self._progress_timer = QTimer(self.native, interval=100)
        self._model_names: dict[str | None, str] = {}
        self.fields_by_layer_type: dict[type, widgets.ComboBox] = {Image: self.image}
        """By layer type, the field that takes a newly selected or added layer as its value."""

    def set_widgets(
        self, fields: Sequence[widgets.Widget], panel: QWidget, *results: QWidget
    ) -> None:
        self.extend([self.image, self.spacing_field, self.axes_field, *fields])
        for widget in (panel, self.progress_bar, self.cancel_button, self.status, *results):
            self.native.layout().addWidget(widget)  # Without a column for labels.
        self.native.layout().addStretch()
        self.native.setStyleSheet(_BUTTON_STYLE)
        self.min_width = 340
        for field in self:
            if isinstance(field, widgets.ComboBox):  # A long name must not widen the dock.
                field.native.setMinimumWidth(120)
        self.action.triggered.connect(lambda: self.jobs.run_guarded(self._run_action))
        self.cancel_button.clicked.connect(self._cancel_jobs)
        self.jobs.changed.connect(self._show_progress)
        self.jobs.failed.connect(self.status.setText)
        self._progress_timer.timeout.connect(self._show_progress)
        self.native.destroyed.connect(partial(_abandon_jobs, self.jobs))
        self.image.changed.connect(self._update_spacing_fields)
        self.spacing_field.changed.connect(self._store_spacing_input)
        self.axes_field.changed.connect(self._store_spacing_input)
        events = self.viewer.layers.events
        for event in (events.inserted, events.removed, events.reordered):
            event.connect(self.reset_choices)
        self.viewer.layers.selection.events.active.connect(self._on_selection_changed)
        self._show_progress()
        self._update_spacing_fields()
        self._on_selection_changed()

    def prepare_work(self, layer: Layer, image: delineo.Image) -> JobFunction:
        """Read the fields on the GUI thread, and return the work that they specify."""
        raise NotImplementedError

    @property
    def crf_methods(self) -> Sequence[CrfMethod]:
        return ("local", "dense") if find_spec("pydensecrf") else ("local",)

    def connect_image_changed(self, callback: Callable[[], object]) -> None:
        self.image.changed.connect(lambda: self.jobs.run_guarded(callback))

    def build_model_query(self) -> ModelQuery | None:
        if (layer := self.image.value) is None:
            return None
        # Not `image_of`, which raises while the pixel size is only partly typed.
        modality = image.modality if (image := get_source_image(layer)) else None
        preferred_names = tuple(filter(None, [self._model_names.get(modality)]))
        return ModelQuery("volume" if layer.ndim == 3 else "slide", modality, preferred_names)

    def store_model_choice(self, modality: str | None, model_name: str) -> None:
        self._model_names[modality] = model_name

    def start_job(self, work: JobFunction, role: JobRole = JobRole.WORK) -> None:
        if self.jobs.is_idle:
            self.status.clear()
            self.jobs.start_job("", work, lambda show: self.status.setText(show()), role=role)

    def build_layer_choices(
        self, *types: type, empty_label: str = ""
    ) -> Callable[[Any], list[tuple[str, Any]]]:
        """Return a choices callback for layers of `types`, top first, after an optional None."""

        def list_choices(_: object) -> list[tuple[str, Any]]:
            layers: list[Layer] = [each for each in self.viewer.layers if isinstance(each, types)]
            return [
                *[(empty_label, None)] * bool(empty_label),
                *((each.name, each) for each in layers[::-1]),
            ]

        return list_choices

    def build_result_layers(
        self,
        image_layer: Layer,
        results: dict[str, delineo.Outlines],
        status_text: str,
        sources: Sequence[Layer] = (),
    ) -> ResultCallback:
        """Rasterize `results` on the worker thread, and return the callback that adds their layers.

        The callback hides `sources`, because overlapping labels layers blend.
        """
        transform = to_layers.get_layer_transform(image_layer)
        layers = [
            layer
            for name, outlines in results.items()
            for layer in to_layers.build_outline_layers(outlines, name, transform)
        ]
        warnings = [warning for outlines in results.values() for warning in outlines.warnings]

        def add_layers() -> str:
            if image_layer not in self.viewer.layers:
                return "The image was closed, so the result was dropped."
            added = [self.viewer.add_layer(Layer.create(*layer)) for layer in layers]
            self.viewer.layers.selection.active = added[0]
            for source in sources:
                source.visible = False
            return " ".join([status_text, *warnings])

        return add_layers

    def _on_selection_changed(self) -> None:
        active = self.viewer.layers.selection.active
        for kind, field in self.fields_by_layer_type.items():
            if isinstance(active, kind) and active in self.viewer.layers:
                field.reset_choices()  # A new layer is selected before `inserted` fires.
                field.value = active

    def _run_action(self) -> None:
        if (layer := self.image.value) is None:
            raise InvalidStateError(
                "Open an image first. File > Open Sample has a synthetic slide to try."
            )
        self.start_job(self.prepare_work(layer, layer_to_image(layer)))

    def _cancel_jobs(self) -> None:
        for job in self.jobs.running_jobs:
            job.cancel()
        self.status.setText("Cancelled.")

    def _show_progress(self) -> None:
        job = next(iter(self.jobs.running_jobs), None)
        self.action.setEnabled(job is None)
        self.progress_bar.setVisible(job is not None)
        self.cancel_button.setVisible(job is not None and job.can_cancel)
        self.progress_bar.setValue(round(100 * job.completed_fraction) if job else 0)
        if job:
            self._progress_timer.start()
        else:
            self._progress_timer.stop()

    def _update_spacing_fields(self) -> None:
        layer = self.image.value
        is_volume = layer is not None and layer.ndim == 3
        source_image = None if layer is None else get_source_image(layer)
        layer_spacing = None if layer is None else get_layer_spacing(layer)
        spacing_input = SpacingInput() if layer is None else get_spacing_input(layer)
        with self.spacing_field.changed.blocked(), self.axes_field.changed.blocked():
            for field, text in zip(
                (self.spacing_field, self.axes_field), spacing_input, strict=True
            ):
                if field.value != text:  # Assigning the value would move the text cursor.
                    field.value = text
        self.spacing_field.label = "Voxel size (mm)" if is_volume else "Pixel size (µm)"
        example = "2.5 0.7 0.7" if is_volume else "0.25"
        spacing_text = " × ".join(f"{step:.4g}" for step in layer_spacing or ())
        self.spacing_field.native.setPlaceholderText(spacing_text or f"Unknown. Such as {example}")
        is_read_only = bool(is_volume and source_image and layer_spacing)
        self.spacing_field.native.setReadOnly(is_read_only)
        self.axes_field.visible = is_volume and not is_read_only
        if layer is not None:
            layer.events.metadata.connect(self._update_spacing_fields)

    def _store_spacing_input(self) -> None:
        """Store the input in the layer's metadata, where the other docks and the writer read it."""
        if (layer := self.image.value) is not None:
            layer.metadata = {
                **layer.metadata,
                SPACING_INPUT_KEY: SpacingInput(self.spacing_field.value, self.axes_field.value),
            }


def _abandon_jobs(jobs: JobRunner, *_: object) -> None:
    """Qt has deleted the dock's widgets, so no callback may run."""
    jobs.is_stopped = True
    for job in jobs.running_jobs:
        job.cancel()
