"""The key image of a lesion or organ, in radiological orientation."""

import cv2
import numpy as np
from skimage.measure import find_contours

from delineo_engine.algorithms.drawing import WHITE_RGB
from delineo_engine.core.arrays import Array
from delineo_engine.core.volumes.frame import VolumeFrame
from delineo_engine.core.volumes.plane import ViewPlane
from delineo_engine.core.volumes.slice_numbers import get_slice_numbers
from delineo_engine.core.volumes.values import has_ct_value_range
from delineo_engine.core.volumes.window import apply_window
from delineo_engine.lesions.grouping import find_largest_slice
from delineo_engine.measurement.formatting import format_diameters, format_number
from delineo_engine.measurement.volume import Finding, VolumeMeasures
from delineo_engine.reports.drawing import draw_lines, draw_orientation_labels, draw_scale_bar
from delineo_engine.reports.html_page import Figure
from delineo_resources.window_presets import WINDOW_PRESETS

_SIDE_PX = 520
_MIN_FIELD_MM = 110
"""The minimum field of view, which includes enough anatomy for localisation."""
_AERATED_HU = -500
_ORIENTATION_LABELS = {
    "axial": ("R", "A"),
    "coronal": ("R", "S"),
    "sagittal": ("A", "S"),
    "image": ("", ""),
}
"""The (left, top) orientation labels for each plane."""


def render_key_image(
    measures: VolumeMeasures,
    finding: Finding,
    voxels: Array,
    window_wl: tuple[float, float] | None = None,
    field: float | None = None,
) -> Figure:
    """Render the callipers' slice, or an organ's largest. `field` is the displayed width."""
    volume, axis, lesion = measures.volume, measures.axis, finding.lesion
    masks, start = np.moveaxis(lesion.mask, axis, 0), lesion.box[axis].start
    largest = start + find_largest_slice(lesion.mask, axis)
    index = finding.callipers.diameters.index if finding.callipers else largest
    values = np.nan_to_num(np.take(voxels, index, axis).astype(np.float32))
    corner = np.delete(lesion.block.start_zyx, axis)
    rings = [ring - 1 + corner for ring in find_contours(np.pad(masks[index - start], 1), 0.5)]

    frame = VolumeFrame(volume)
    spacing = np.delete(frame.spacing, axis)
    slice_extent = values.shape * spacing
    field = min(field or compute_field_width(measures, finding), slice_extent.max())
    low, high = (f(np.concatenate(rings), axis=0) + 0.5 for f in (np.min, np.max))
    half = np.minimum(field, slice_extent) / 2
    centre = np.clip((low + high) / 2 * spacing, half, slice_extent - half) / spacing - 0.5
    to_xy = (
        ViewPlane.from_axis(frame, axis).convert_path_to_section(np.eye(2))
        * spacing
        * _SIDE_PX
        / field
    )

    def to_image_xy(rows_columns: Array) -> Array:
        return np.asarray((rows_columns - centre) @ to_xy.T + _SIDE_PX / 2)

    matrix = np.column_stack([to_xy[:, ::-1], to_image_xy(np.zeros(2)) - 0.5])
    edge = cv2.BORDER_REPLICATE
    resampled = cv2.warpAffine(
        values, matrix, (_SIDE_PX,) * 2, flags=cv2.INTER_CUBIC, borderMode=edge
    )
    inside = cv2.warpAffine(np.ones_like(values), matrix, (_SIDE_PX,) * 2, flags=cv2.INTER_NEAREST)
    rim = np.rint(np.concatenate(rings)).astype(int)
    width, level = window_wl or _select_window(measures, values, resampled, rim)
    grey = apply_window(resampled, (width, level), volume.is_inverted) * inside
    rgb = cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2RGB)
    draw_lines(rgb, map(to_image_xy, rings), finding.label.rgb, 2)
    size = f"{format_number(lesion.volume_ml)} ml. " if lesion.volume_ml else ""
    if callipers := finding.callipers:
        ends = callipers.diameters.long_ends, callipers.diameters.short_ends
        draw_lines(rgb, map(to_image_xy, ends), WHITE_RGB, 2, shadow=True)
        size = (
            f"{format_diameters(finding)} {measures.length_unit}"
            f"{', set by hand' * callipers.is_manual}. "
        )
    number = get_slice_numbers(volume, axis)[index]
    location = f"{measures.plane.capitalize()} slice {number}, W {width:.4g} L {level:.4g}."
    bar = draw_scale_bar(rgb, field / _SIDE_PX, measures.length_unit)
    title = finding.name + " (not reviewed)" * finding.is_unreviewed
    return Figure(
        draw_orientation_labels(rgb, *_ORIENTATION_LABELS[measures.plane]),
        title,
        f"{size}{location} {bar}",
    )


def compute_field_width(measures: VolumeMeasures, finding: Finding) -> float:
    sides = np.multiply(finding.lesion.mask.shape, VolumeFrame(measures.volume).spacing)
    return max(_MIN_FIELD_MM, 1.5 * float(np.delete(sides, measures.axis).max()))


def _select_window(
    measures: VolumeMeasures, values: Array, resampled: Array, rim: Array
) -> tuple[float, float]:
    """Return (width, level): a lung or soft tissue preset for CT, else the visible range."""
    volume = measures.volume
    if volume.is_hounsfield or (volume.modality is None and has_ct_value_range(values)):
        outward = np.rint(rim + 3 * np.sign(rim - rim.mean(axis=0))).astype(int)
        around = values[*outward.clip(0, np.subtract(values.shape, 1)).T]
        return WINDOW_PRESETS["Lung" if np.median(around) < _AERATED_HU else "Soft tissue"]
    low, high = np.quantile(resampled, (0.005, 0.998)).tolist()
    return max(high - low, 1e-6), (low + high) / 2
