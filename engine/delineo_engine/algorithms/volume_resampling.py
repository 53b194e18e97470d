"""One volume's values on another's grid."""

import numpy as np
from scipy import ndimage

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.core.volumes.frame import VolumeFrame
from delineo_engine.core.volumes.volume import Volume


def resample_volume(
    source: Volume,
    target: Volume,
    on_progress: ProgressCallback,
    fill_value: float | None = None,
) -> Array:
    """Resample `source` linearly to `target`. Voxels beyond it get `fill_value`, or its minimum."""
    if source.geometry is None or target.geometry is None:
        raise GeometryError(
            "A series with no position in the patient cannot be laid under another."
        )
    voxels, frame = source.voxels.read_all(), VolumeFrame(source)
    result = np.full(target.shape, voxels.min() if fill_value is None else fill_value, voxels.dtype)
    rows, columns = np.ogrid[: target.shape[1], : target.shape[2]]
    for k, plane in enumerate(result):
        corners = target.geometry.index_to_lps(np.array([[k, 0, 0], [k, 1, 0], [k, 0, 1]]))
        start, down, across = (corners - source.geometry.positions_lps[0]) @ frame.axes_lps.T
        index = np.array(
            frame.to_index(
                [
                    s + rows * (d - s) + columns * (a - s)
                    for s, d, a in zip(start, down, across, strict=True)
                ]
            )
        )
        inside = ((index >= -0.5) & (index <= np.reshape(source.shape, (3, 1, 1)) - 0.5)).all(
            axis=0
        )
        plane[inside] = ndimage.map_coordinates(voxels, index[:, inside], order=1, mode="nearest")
        on_progress((k + 1) / len(result))
    return result
