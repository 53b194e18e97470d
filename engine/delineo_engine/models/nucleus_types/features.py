"""The classifier's features of a nucleus: texture, shape, stain, context and neighbours.

All of it is measured at one pixel size, whatever the scanner's, on a grid that is fixed to the
slide, so a nucleus's features do not depend on the other nuclei in the batch.
"""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from skimage.color import hed_from_rgb

from delineo_engine.algorithms.colour_scaling import compute_luminance
from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.algorithms.texture import FEATURE_NAMES, compute_region_texture
from delineo_engine.core.arrays import Array, Bounds
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.resampling import read_scaled
from delineo_engine.core.slides.slide import Slide
from delineo_engine.models.nucleus_types.classifier import Classifier

FEATURE_MPP = 0.5
"""That of a 20x scan, so that a classifier suits 20x and 40x alike."""

_BIN_WIDTH = 10.0
_TILE_PX = 1024
_BLOCK_PX = 4
"""The surroundings are smooth, and are mapped in blocks of this side."""
_SURROUNDINGS_SIGMAS_PX = (5, 14, 40)
_NEIGHBOURS_RADII_PX = (28, 64)
_MARGIN_PX = 3 * max(_SURROUNDINGS_SIGMAS_PX) + 2 * _BLOCK_PX

_STAINS = ("haematoxylin", "eosin", "other")
_SHAPE_AND_STAIN_NAMES = (
    *("shape_area", "shape_length", "shape_width", "shape_elongation", "shape_fill", "shape_rim"),
    *(f"stain_{what}_{stain}" for what in ("mean", "spread", "rim") for stain in _STAINS),
    "stain_edge",
)
_CONTEXT_NAMES = ("nuclei", "coherence", *_STAINS, "glass", "grain")
NUCLEUS_FEATURE_NAMES = (
    *FEATURE_NAMES,
    *_SHAPE_AND_STAIN_NAMES,
    *(f"around_{name}_{sigma}" for sigma in _SURROUNDINGS_SIGMAS_PX for name in _CONTEXT_NAMES),
    *(
        f"neighbours_{name}_{radius}"
        for radius in _NEIGHBOURS_RADII_PX
        for name in ("count", "alignment", *_SHAPE_AND_STAIN_NAMES)
    ),
)

_OPTICAL_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)

NucleiQuery = Callable[[Bounds], Nuclei]
"""All the nuclei whose boxes touch the bounds."""


def compute_nucleus_features(
    slide: Slide, nuclei: Nuclei, query_nuclei: NucleiQuery, mpp: float | None = FEATURE_MPP
) -> Array:
    """Nuclei x NAMES. `query_nuclei` finds these and all others, by the same ids.

    With no `mpp`, the slide's own pixels are used.
    """
    step_xy = np.divide(mpp, slide.require_mpp_xy()) if mpp else np.ones(2)
    corner = nuclei.centres.min(axis=0, initial=np.inf)
    tiles = (nuclei.centres - corner) // (_TILE_PX * step_xy) @ [1, 2**20]
    features = np.zeros((len(nuclei), len(NUCLEUS_FEATURE_NAMES)), np.float32)
    for tile in np.unique(tiles):
        features[tiles == tile] = _compute_tile_features(
            slide, nuclei.select_by_mask(tiles == tile), query_nuclei, step_xy
        )
    return features


def classify_nuclei(
    classifier: Classifier, slide: Slide, nuclei: Nuclei, query_nuclei: NucleiQuery
) -> Nuclei:
    """Return `nuclei` with the 1-based type as `class_id` and its probability as `confidence`."""
    if unknown := sorted(set(classifier.features) - set(NUCLEUS_FEATURE_NAMES)):
        raise DelineoError(f"'{classifier.name}' needs the unknown feature '{unknown[0]}'.")
    features = compute_nucleus_features(slide, nuclei, query_nuclei, classifier.mpp)
    type_indices, probabilities = classifier.predict_types(
        features[:, [*map(NUCLEUS_FEATURE_NAMES.index, classifier.features)]]
    )
    return nuclei.replace_fields(class_id=type_indices + 1, confidence=255 * probabilities)


def _compute_tile_features(
    slide: Slide, nuclei: Nuclei, query_nuclei: NucleiQuery, step_xy: Array
) -> Array:
    low = (nuclei.boxes[:, :2].min(axis=0) / step_xy - _MARGIN_PX) // _BLOCK_PX * _BLOCK_PX
    high = (nuclei.boxes[:, 2:].max(axis=0) / step_xy + _MARGIN_PX) // _BLOCK_PX * _BLOCK_PX
    width, height = (high - low).astype(int).tolist()
    rgb = read_scaled(slide, tuple(low * step_xy), tuple(step_xy), (width, height))
    others = query_nuclei((*(low * step_xy), *(high * step_xy)))
    others = others.select_by_mask(~np.isin(others.records["id"], nuclei.records["id"]))
    all_nuclei = Nuclei.concatenate_batches([others, nuclei])
    all_nuclei = replace(all_nuclei, xy=all_nuclei.xy / step_xy - low)
    labels = np.zeros((height, width), np.int32)
    rasterize_outlines(labels, all_nuclei, 1 + np.arange(len(all_nuclei)), (0, 0))
    grey, target_rows = compute_luminance(rgb), slice(len(others), None)
    stains = cv2.transform(cv2.LUT(rgb, _OPTICAL_DENSITY), hed_from_rgb.T.astype(np.float32))
    gradients = cv2.spatialGradient(grey)
    gradient_x, gradient_y = (each.astype(np.float32) / 100 for each in gradients)
    shape_features, directions = _measure_shape_and_stain(
        labels, len(all_nuclei), stains, cv2.magnitude(gradient_x, gradient_y)
    )
    return np.hstack(
        [
            _measure_texture(grey, labels, all_nuclei.boxes[target_rows], len(others) + 1),
            shape_features[target_rows],
            _measure_context(
                grey, labels, stains, gradient_x, gradient_y, all_nuclei.centres[target_rows]
            ),
            _average_neighbours(all_nuclei.centres, shape_features, directions)[target_rows],
        ]
    )


def _measure_texture(grey: Array, labels: Array, boxes: Array, first_label: int) -> Array:
    """On a logarithmic scale, since many of the features grow as a power of size or contrast."""
    rows = []
    for label, (x0, y0, x1, y1) in enumerate(np.ceil(boxes - 0.5).astype(int).tolist()):
        mask = labels[y0:y1, x0:x1] == first_label + label
        values = grey[y0:y1, x0:x1][mask].astype(np.float64)
        rows.append(compute_region_texture(values, mask[None], _BIN_WIDTH, False))
    return np.asarray(np.arcsinh(10 * np.nan_to_num(rows)))


def _measure_shape_and_stain(
    labels: Array, count: int, stains: Array, edge: Array
) -> tuple[Array, Array]:
    """Nuclei x _OWN, and each one's long axis as a complex number of twice its angle."""
    pixel_indices = np.flatnonzero(labels)
    label_indices = labels.ravel()[pixel_indices] - 1
    y, x = np.divmod(pixel_indices, labels.shape[1])
    on_rim = np.zeros(len(pixel_indices), bool)
    for step in (1, -1, labels.shape[1], -labels.shape[1]):
        on_rim |= labels.ravel().take(pixel_indices + step, mode="clip") != label_indices + 1
    area = np.bincount(label_indices, minlength=count).clip(1)

    def average_per_nucleus(values: Array) -> Array:
        return np.asarray(np.bincount(label_indices, values, count) / area)

    x, y = x - average_per_nucleus(x)[label_indices], y - average_per_nucleus(y)[label_indices]
    spread, stretch = (
        average_per_nucleus(x * x + y * y) + 1 / 6,
        average_per_nucleus(x * x - y * y) + 2j * average_per_nucleus(x * y),
    )
    length, width = np.log(spread + abs(stretch)) / 2, np.log(spread - abs(stretch)) / 2
    rim = average_per_nucleus(on_rim).clip(1e-3)
    inside = stains.reshape(-1, 3)[pixel_indices].T
    means = [average_per_nucleus(each) for each in inside]
    deviations = [each - middle[label_indices] for each, middle in zip(inside, means, strict=True)]
    columns = [
        *(np.log(area), length, width, length - width, np.log(area) - length - width),
        rim * np.sqrt(area),
        *means,
        *(np.sqrt(average_per_nucleus(each * each)) for each in deviations),
        *(average_per_nucleus(each * on_rim) / rim for each in deviations),
        average_per_nucleus(edge.ravel()[pixel_indices] * on_rim) / rim,
    ]
    return np.column_stack(columns), stretch / spread


def _measure_context(
    grey: Array, labels: Array, stains: Array, gradient_x: Array, gradient_y: Array, centres: Array
) -> Array:
    """Return nuclear density, gradient coherence and the stain between nuclei, per scale."""
    between = (labels == 0).astype(np.float32)
    xx, yy = gradient_x * gradient_x, gradient_y * gradient_y
    maps = [between, xx + yy, xx - yy, 2 * gradient_x * gradient_y]
    maps += [between * each for each in (*cv2.split(stains), grey > 215, np.sqrt(xx + yy))]
    scale = 1 / _BLOCK_PX
    blocks = [cv2.resize(m, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for m in maps]
    x, y = (centres.round(6) // _BLOCK_PX).astype(int).T
    columns = []
    for sigma_px in _SURROUNDINGS_SIGMAS_PX:
        side = 2 * int(3 * sigma_px * scale) + 1
        free, energy, along, across, *rest = (
            cv2.GaussianBlur(each, (side, side), sigma_px * scale)[y, x] for each in blocks
        )
        columns += [1 - free, np.hypot(along, across) / (energy + 1e-3)]
        columns += [each / (free + 1e-3) for each in rest]
    return np.column_stack(columns)


def _average_neighbours(centres: Array, shape_features: Array, directions: Array) -> Array:
    """Return distance-weighted means over neighbouring nuclei, including the nucleus itself."""
    tree = KDTree(centres)
    pairs = tree.sparse_distance_matrix(tree, max(_NEIGHBOURS_RADII_PX), output_type="ndarray")
    columns = []
    for radius in _NEIGHBOURS_RADII_PX:
        proximity = (1 - (pairs["v"] / radius) ** 2).clip(0)
        weights = sparse.coo_array(
            (proximity, (pairs["i"], pairs["j"])), (len(shape_features), len(shape_features))
        )
        total = weights @ np.ones(len(shape_features))
        columns += [np.log(total), abs(weights @ directions) / total]
        columns += [weights @ shape_features / total[:, None]]
    return np.column_stack(columns)
