"""A volume's header metadata and its lazy voxel source."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Protocol

from delineo_engine.core.arrays import Array, Box3
from delineo_engine.core.volumes.geometry import SpaceGeometry, VolumeGeometry
from delineo_engine.core.volumes.units import HOUNSFIELD, ValueUnit


class VoxelSource(Protocol):
    """Values are after rescale, indexed (slice, row, column)."""

    def read_all(self, on_slice: Callable[[int], None] | None = None) -> Array:
        """Read all slices. `on_slice` receives the count so far, and may raise to abort."""

    def read_slice(self, k: int) -> Array:
        """Read slice `k`, without decoding the others if the format allows."""


@dataclass(frozen=True)
class SeriesMetadata:
    """Patient, study and series identifiers, empty if absent. They must never be logged."""

    patient_name: str = ""
    patient_id: str = ""
    study_uid: str = ""
    study_date: str = ""
    study_description: str = ""
    series_uid: str = ""
    series_description: str = ""
    frame_of_reference_uid: str = ""
    body_part: str = ""


@dataclass(frozen=True, eq=False)
class Volume:
    kind: ClassVar[Literal["volume"]] = "volume"

    source: Path
    """The file, directory or zip file that the user opened."""
    fingerprint: str
    """Identifies the image content, independently of its path."""
    shape: tuple[int, int, int]
    geometry: VolumeGeometry | None
    voxels: VoxelSource
    modality: str | None = None
    """The DICOM code, such as CT or MR. None where the file does not say."""
    metadata: SeriesMetadata = SeriesMetadata()
    warnings: tuple[str, ...] = ()
    unreadable_series: tuple[str, ...] = ()
    """One error message for each unreadable series in `source`."""
    skipped_objects: tuple[str, ...] = ()
    """The non-image DICOM objects in `source`, counted by kind."""
    is_inverted: bool = False
    """Low values are shown white (MONOCHROME1)."""
    window_wl: tuple[float, float] | None = None
    """The width and level that the file suggests."""
    instance_numbers: tuple[int, ...] | None = None
    """DICOM only: the image number that a PACS shows for each slice, if they are all distinct."""
    unit: ValueUnit | None = None
    """Of the voxel values. None where the file does not say."""
    padding_ranges: Array | None = None
    """Slices x 2: the lowest and highest value that marks a voxel outside the scanned field."""
    spaces: tuple[SpaceGeometry, ...] = ()
    """NIfTI only: the sform, then the qform if that differs. The first is `geometry`."""

    @property
    def is_hounsfield(self) -> bool:
        return self.unit == HOUNSFIELD

    def exclude_padding(self, voxels: Array, box: Box3, mask: Array) -> Array:
        """`mask`, which fills `box`, without the voxels that hold no measurement."""
        if self.padding_ranges is None:
            return mask
        low, high = self.padding_ranges[box[0]].T[..., None, None]
        measured_mask: Array = mask & ~((voxels[box] >= low) & (voxels[box] <= high))
        return measured_mask

    def with_mpp(self, mpp: float | None) -> "Volume":
        """Return `self`: `mpp` applies only to the slides in a mixed set of images."""
        return self
