"""The bar under a fluorescence or grey image: each channel's visibility, colour and contrast."""

from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np
from PySide6.QtCore import QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import (
    QColorDialog,
    QDoubleSpinBox,
    QHBoxLayout,
    QListWidgetItem,
    QPushButton,
    QSizePolicy,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from delineo_engine.core.slides.channels import Channel
from delineo_engine.core.slides.display import (
    compute_auto_limits,
    compute_value_range,
    get_default_channels,
)
from delineo_engine.core.slides.slide import Slide
from delineo_plugins.panels import widgets
from delineo_plugins.workers import JobRunner, LatestRequestWorker

_ROW_HEIGHT_PX = 24
_ITEM_PADDING_PX = 64
"""Room for the checkbox and the colour swatch."""
_CHANNELS_PER_ROW = 5
_MAX_ROW_COUNT = 3
_SLIDER_STEP_COUNT = 1000
_SLIDER_STYLE = """
QSlider { min-height: 20px; }
QSlider::groove:horizontal { height: 4px; background: #39414e; border-radius: 2px; }
QSlider::handle:horizontal { width: 12px; margin: -6px 0; background: #dde2ea; border-radius: 4px; }
"""

Range = tuple[float, float]


class ChannelBar(QWidget):
    changed = Signal()

    def __init__(self, jobs: JobRunner) -> None:
        super().__init__()
        self.channels: tuple[Channel, ...] = ()
        self._slide: Slide | None = None
        self._slider_range: Range = (0, 1)
        self._limits: Range = (0, 1)
        self._range_worker = LatestRequestWorker(jobs)
        self.channel_list = widgets.create_short_list()
        self.channel_list.setFlow(self.channel_list.Flow.LeftToRight)
        self.channel_list.setWrapping(True)
        self.channel_list.setTextElideMode(Qt.TextElideMode.ElideNone)
        self.channel_list.setResizeMode(self.channel_list.ResizeMode.Adjust)
        self.channel_list.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.channel_list.setToolTip("Tick a channel to show it. Click its name to adjust it.")
        self.sliders = [QSlider(Qt.Orientation.Horizontal) for _ in range(2)]
        self.limit_boxes = [QDoubleSpinBox() for _ in range(2)]
        self.auto_button, self.colour_button = QPushButton("Auto"), QPushButton("Colour…")
        self._title = widgets.create_label(role="title", wrap=False)
        controls = QHBoxLayout()
        controls.addWidget(self._title)
        for text, slider, box in zip(("Min", "Max"), self.sliders, self.limit_boxes, strict=True):
            slider.setRange(0, _SLIDER_STEP_COUNT)
            slider.setStyleSheet(_SLIDER_STYLE)
            slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            slider.valueChanged.connect(partial(self._on_slider_moved, box))
            controls.addWidget(widgets.create_label(text, wrap=False))
            controls.addWidget(slider, 1)
            controls.addWidget(box)
        for button in (self.auto_button, self.colour_button):
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            controls.addWidget(button)
        for box in self.limit_boxes:
            box.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
            box.setButtonSymbols(box.ButtonSymbols.NoButtons)
            box.setKeyboardTracking(False)
            box.setRange(-1e12, 1e12)
            box.setFixedWidth(70)
            box.valueChanged.connect(self._on_limit_changed)
            box.editingFinished.connect(box.clearFocus)  # Keys must reach the image again.
        layout = QVBoxLayout(self)
        layout.setContentsMargins(8, 4, 8, 4)
        layout.setSpacing(4)
        layout.addWidget(self.channel_list)
        layout.addLayout(controls)
        self.channel_list.currentRowChanged.connect(self._request_range)
        self.channel_list.itemChanged.connect(self._on_item_changed)
        self.auto_button.clicked.connect(self._set_auto_limits)
        self.colour_button.clicked.connect(self._choose_colour)
        self.hide()

    def set_slide(self, slide: Slide | None, saved: list[list[Any]] | None = None) -> None:
        """`saved` is the 'channels' value of an earlier `get_state`."""
        self._range_worker.discard_requests()
        self._slide, self.channels = slide, get_default_channels(slide) if slide else ()
        if saved and [row[0] for row in saved] == [channel.name for channel in self.channels]:
            self.channels = tuple(
                Channel(name, colour, limits and tuple(limits), visible)
                for name, colour, limits, visible in saved
            )
        with QSignalBlocker(self.channel_list):
            self.channel_list.clear()
            for channel in self.channels:
                item = QListWidgetItem(widgets.create_swatch_icon(channel.colour), channel.name)
                states = Qt.CheckState.Unchecked, Qt.CheckState.Checked
                item.setCheckState(states[channel.visible])
                text_width = self.fontMetrics().horizontalAdvance(channel.name)
                item.setSizeHint(QSize(text_width + _ITEM_PADDING_PX, _ROW_HEIGHT_PX))
                self.channel_list.addItem(item)
            self.channel_list.setCurrentRow(0)
        row_count = min((len(self.channels) - 1) // _CHANNELS_PER_ROW + 1, _MAX_ROW_COUNT)
        self.channel_list.setFixedHeight(max(row_count, 1) * _ROW_HEIGHT_PX + 4)
        for widget in (self.channel_list, self.colour_button):
            widget.setVisible(bool(slide and slide.named_channels))
        self.setVisible(bool(self.channels))
        self._request_range()

    def get_state(self) -> dict[str, Any]:
        """Empty while the settings are the file's own."""
        if self._slide is None or self.channels == get_default_channels(self._slide):
            return {}
        return {"channels": [astuple(channel) for channel in self.channels]}

    def _request_range(self, *_: object, use_auto_limits: bool = False) -> None:
        """Sampling a channel reads pixels, so the controls wait for a worker."""
        slide, index = self._slide, self.channel_list.currentRow()
        if slide is None or index < 0:
            return
        name = self.channels[index].name[:20] if slide.named_channels else ""
        self._title.setText(name or "Contrast")
        for control in (*self.sliders, *self.limit_boxes):
            control.setEnabled(False)
        self._range_worker.discard_requests()
        self._range_worker.submit_request(
            lambda: (compute_value_range(slide, index), compute_auto_limits(slide, index)),
            partial(self._show_range, slide.dtype.kind == "f", use_auto_limits),
        )

    def _show_range(
        self, is_float: bool, use_auto_limits: bool, ranges: tuple[Range, Range]
    ) -> None:
        (minimum, maximum), auto_limits = ranges
        if use_auto_limits:
            self._update_channel(contrast_limits=auto_limits)
        limits = self.channels[self.channel_list.currentRow()].contrast_limits or auto_limits
        self._slider_range = min(minimum, limits[0]), max(maximum, limits[1])
        for box in self.limit_boxes:
            with QSignalBlocker(box):
                box.setDecimals(6 if is_float and maximum - minimum < 1000 else 0)
        for control in (*self.sliders, *self.limit_boxes):
            control.setEnabled(True)
        self._show_limits(limits)

    def _show_limits(self, limits: Range) -> None:
        self._limits = limits
        for slider, box, value in zip(self.sliders, self.limit_boxes, limits, strict=True):
            with QSignalBlocker(slider), QSignalBlocker(box):
                slider.setValue(round(np.interp(value, self._slider_range, (0, slider.maximum()))))
                box.setValue(value)

    def _on_slider_moved(self, box: QDoubleSpinBox, position: int) -> None:
        box.setValue(float(np.interp(position, (0, _SLIDER_STEP_COUNT), self._slider_range)))

    def _on_limit_changed(self) -> None:
        """A limit that would pass the other one keeps its last value."""
        low, high = (box.value() for box in self.limit_boxes)
        if low < high:
            self._update_channel(contrast_limits=(low, high))
        self._show_limits((low, high) if low < high else self._limits)

    def _set_auto_limits(self) -> None:
        self._request_range(use_auto_limits=True)

    def _on_item_changed(self, item: QListWidgetItem) -> None:
        self.channel_list.setCurrentItem(item)
        self._update_channel(visible=item.checkState() == Qt.CheckState.Checked)

    def _choose_colour(self) -> None:
        channel = self.channels[self.channel_list.currentRow()]
        colour = QColorDialog.getColor(QColor(channel.colour), self, "Channel colour")
        if colour.isValid():
            self._update_channel(colour=colour.name())
            self.channel_list.currentItem().setIcon(widgets.create_swatch_icon(colour.name()))

    def _update_channel(self, **changes: Any) -> None:
        channels, index = list(self.channels), self.channel_list.currentRow()
        channels[index] = replace(channels[index], **changes)
        if tuple(channels) != self.channels:
            self.channels = tuple(channels)
            self.changed.emit()
