"""The state that the three planes share: displayed voxels, crosshair and intensity window."""

from typing import Any

import numpy as np
from PySide6.QtCore import QObject, Signal

from delineo_engine.core.arrays import Array, Voxel
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.volumes.frame import VolumeFrame
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.core.volumes.window import compute_initial_window, compute_percentile_window
from delineo_engine.services.viewing import resample_sequence
from delineo_plugins.workers import Job, JobRunner
from delineo_resources.window_presets import WINDOW_PRESETS


class VolumeDisplay(QObject):
    changed = Signal()
    moved = Signal()
    crosshair_placed = Signal()
    """The crosshair was set explicitly, and every view should pan to include it."""

    def __init__(self, jobs: JobRunner, volume: Volume, state: dict[str, Any]) -> None:
        """Read and display one slice first, then the whole volume."""
        super().__init__()
        self._jobs, self._volume = jobs, volume
        self.frame = VolumeFrame(volume)
        k, row, column = state.get("crosshair") or (side // 2 for side in volume.shape)
        self.crosshair: Voxel = k, row, column
        self.displayed_volume = volume
        self.voxels: Array | None = None
        width, level = state.get("window_wl") or (1, 0)
        self.window_wl: tuple[float, float] = width, level
        self.is_open = True
        self._first_slice = k
        self._case_voxels: Array | None = None
        self._windows = {volume.fingerprint: self.window_wl} if state.get("window_wl") else {}
        self._job: Job = jobs.start_job(
            "Reading the series", self._read_voxels, self._finish_reading
        )

    @property
    def is_loaded(self) -> bool:
        return self._case_voxels is not None

    def get_state(self) -> dict[str, Any]:
        return {
            "crosshair": self.crosshair,
            "window_wl": self._windows.get(self._volume.fingerprint),
        }

    def close(self) -> None:
        self.is_open = False
        self._job.cancel()
        self.voxels = self._case_voxels = None

    def require_voxels(self, displayed: bool = False) -> Array:
        """Return the case's voxels, or optionally those of the displayed sequence."""
        if self._case_voxels is None or self.voxels is None:
            raise InvalidStateError("The series has not been read in full yet.")
        return self.voxels if displayed else self._case_voxels

    def go_to_voxel(self, voxel: Voxel) -> None:
        self._set_crosshair(voxel)
        self.crosshair_placed.emit()

    def step_slice(self, axis: int, offset: int) -> None:
        """Move along `axis`. The other planes keep their patient position, even if tilted."""
        index = list(self.crosshair)
        index[axis] = int(np.clip(index[axis] + offset, 0, self.frame.shape[axis] - 1))
        mm = self.frame.to_mm(self.crosshair)
        mm[axis] = self.frame.to_mm(index)[axis]
        self._set_crosshair(self.frame.find_nearest_voxel(mm))

    def set_window(self, width: float, level: float) -> None:
        self.window_wl = self._windows[self.displayed_volume.fingerprint] = max(width, 1e-6), level
        self.changed.emit()

    def apply_window_preset(self, name: str) -> None:
        if self.displayed_volume.modality not in ("CT", None) or (
            self.displayed_volume.unit and not self.displayed_volume.is_hounsfield
        ):
            raise InvalidStateError(
                f"The {name.lower()} window is for CT in HU. Press 0, or right-drag."
            )
        self.set_window(*WINDOW_PRESETS[name])

    def apply_auto_window(self) -> None:
        if self.voxels is not None:
            self.set_window(*compute_percentile_window(self.voxels[self.crosshair[0]]))

    def show_sequence(self, other: Volume) -> None:
        """Display a series of the same frame of reference, resampled to the case's grid."""
        case_voxels = self.require_voxels()
        self._job.cancel()
        if other.fingerprint == self._volume.fingerprint:
            self._set_displayed_volume(self._volume, case_voxels)
        else:
            self._job = self._jobs.start_job(
                "Reading the other series",
                lambda progress: resample_sequence(other, self._volume, progress),
                lambda voxels: self._set_displayed_volume(other, voxels),
            )

    def can_show(self, axis: int) -> bool:
        """Return whether the plane has valid voxels. While loading, only the first slice has."""
        return self.is_loaded or (
            self.voxels is not None and (axis, self.crosshair[0]) == (0, self._first_slice)
        )

    def _set_crosshair(self, voxel: Voxel) -> None:
        if voxel != self.crosshair:
            self.crosshair = voxel
            self.moved.emit()

    def _read_voxels(self, progress: ProgressCallback) -> Array:
        volume, k = self._volume, self._first_slice
        first = volume.voxels.read_slice(k)
        one_slice = np.broadcast_to(first, volume.shape)
        self._jobs.call_on_gui_thread(
            lambda: self._set_displayed_volume(volume, one_slice) if self.is_open else None
        )
        return volume.voxels.read_all(lambda count: progress(count / volume.shape[0]))

    def _finish_reading(self, voxels: Array) -> None:
        self._case_voxels = voxels
        self._set_displayed_volume(self._volume, voxels)

    def _set_displayed_volume(self, volume: Volume, voxels: Array) -> None:
        self.displayed_volume, self.voxels = volume, voxels
        self.window_wl = self._windows.get(volume.fingerprint) or compute_initial_window(
            volume, voxels
        )
        self.changed.emit()
