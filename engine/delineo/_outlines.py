"""What the outlines of a slide and of a volume have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from delineo._errors import append_api_advice
from delineo._image import Image, PathName
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, GeometryError
from delineo_engine.core.provenance import Provenance
from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.services.annotation_export import ExportResult, WriteLabelsRequest, write_labels
from delineo_engine.services.annotation_import import Labels


@dataclass(frozen=True, eq=False, repr=False)
class Outlines(ABC):
    """Nuclei and regions on a slide, or segments of a volume. Each step gives new ones."""

    image: Image
    warnings: tuple[str, ...] = field(default=(), kw_only=True)
    """The warnings accumulated by the operations that produced these outlines."""

    def __repr__(self) -> str:
        return f"<Delineo outlines: {len(self):,} on a {self.image.kind}>"

    @abstractmethod
    def __len__(self) -> int:
        """The number of nuclei and regions, or of segments."""

    @property
    @abstractmethod
    def names(self) -> dict[int, str]:
        """The class of each value in `to_array`."""

    @property
    @abstractmethod
    def provenance(self) -> Provenance:
        """Who made them, and whether they are edited, reviewed and complete."""

    @property
    @abstractmethod
    def is_unreviewed(self) -> bool:
        """Whether any part is model output that has not been accepted."""

    @property
    def marks(self) -> list[tuple[Any, str]]:
        """A slide's lines and points, which no label image holds: shapely's, each with a class."""
        return []

    def without_marks(self) -> Self:
        return self

    @abstractmethod
    def to_array(self) -> Array:
        """A label image of the image's shape: a value for each nucleus, or else for each class."""

    @abstractmethod
    def pyramid(self) -> list[Any]:
        """Return the label image as dask arrays, halved at each level. A volume has one level."""

    @abstractmethod
    def layers(self) -> list[Self]:
        """Split into parts that each fit one label image without overlap."""

    def edited(self, array: Any) -> Self:
        """Apply an edited `to_array` result. Unchanged objects keep their shape and metadata."""
        before, after = self.to_array(), np.asarray(array)
        require_label_array(after, self.image)
        return self if np.array_equal(before, after) else self._apply_edits(before, after)

    def on(self, image: Image) -> Self:
        """The same outlines on another image of the same grid, such as another sequence."""
        if not self.image.shares_grid_with(image):
            raise GeometryError(
                f"The outlines were drawn on another image, a {self.image.kind} of shape "
                f"{self.image.shape}. Save them, and load the file on this one."
            )
        return replace(self, image=image)

    @append_api_advice()
    def save(self, path: PathName, *, overwrite: bool = False) -> list[str]:
        """Write the format that the suffix of `path` selects, and return warnings."""
        return list(self.write_files(path, overwrite=overwrite).warnings)

    @append_api_advice()
    def write_files(self, path: PathName, *, overwrite: bool = False) -> ExportResult:
        """As `save`, but return the `paths` written as well as the `warnings`."""
        if not self.image.is_placed:
            raise GeometryError(
                "Where these voxels lie in the patient is unknown, so a file would misplace the "
                "mask. Open the scan's own file with Delineo, or give the array its affine."
            )
        labels, _ = self._get_labels()
        request = WriteLabelsRequest(
            self.image.engine, labels, Path(path), overwrite, self.provenance
        )
        return write_labels(request)

    @abstractmethod
    def _apply_edits(self, before: Array, after: Array) -> Self: ...

    @abstractmethod
    def _get_labels(self) -> tuple[Labels, Geometry]:
        """Return the engine's labels, and the area of a slide that a model analysed."""


def require_label_array(array: Any, image: Image) -> None:
    if tuple(array.shape) != image.shape or np.dtype(array.dtype).kind not in "bui":
        raise DelineoError(
            f"Expected whole numbers of the image's shape {image.shape}, "
            f"but the labels are {array.dtype} of shape {tuple(array.shape)}."
        )
