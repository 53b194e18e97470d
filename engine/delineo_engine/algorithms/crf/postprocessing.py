"""CRF post-processing: removing spurious components and restoring eroded objects."""

from itertools import product

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from delineo_engine.algorithms.colour_scaling import NOISE_LEVELS, normalize_colours
from delineo_engine.core.arrays import Array

MIN_COMPONENT_PX = 20
"""A smaller component is noise, unless it has contrast or is the largest of its class."""

_MIN_RETAINED_FRACTION = 0.25
_MIN_CONTRAST_LEVELS = 3 * NOISE_LEVELS


def remove_spurious_components(before: Array, after: Array, fixed: Array) -> None:
    """Reassign small components of `after`, and those absent from `before`, to their neighbours."""
    components, sizes, is_large = _label_components(after)
    is_retained = is_large & (
        np.bincount(components[after != before], minlength=len(sizes)) < sizes
    )
    is_retained[components[fixed]] = True
    _fill_from_neighbours(after, ~is_retained[components])


def restore_eroded_objects(
    before: Array, after: Array, objects: Array, is_significant: Array
) -> None:
    """Restore from `before` each `is_significant` object that has lost most of its pixels."""
    sizes = np.bincount(objects.ravel(), minlength=len(is_significant))
    remaining_sizes = sizes - np.bincount(objects[after != before], minlength=len(is_significant))
    np.copyto(
        after,
        before,
        where=(is_significant & (remaining_sizes < _MIN_RETAINED_FRACTION * sizes))[objects],
    )


def find_significant_components(channels: Array, classes: Array) -> tuple[Array, Array]:
    """Return the labelled components of `classes`, and a significance flag for each.

    A small component is significant if it is its class's largest or contrasts with its surround.
    """
    components, sizes, is_significant = _label_components(classes)
    # A single pixel differs from its neighbours by noise alone.
    is_uncertain = ~is_significant & (sizes >= 3)
    if is_uncertain.any():
        colours = normalize_colours(channels, ndimage.maximum_filter(is_uncertain[components], 7))
        boxes = ndimage.find_objects(components)
        for component in np.flatnonzero(is_uncertain):
            box = tuple(
                slice(max(span.start - 2, 0), span.stop + 2) for span in boxes[component - 1]
            )
            inside = components[box] == component
            contrast = colours[box][inside].mean(axis=0) - np.median(colours[box][~inside], axis=0)
            is_significant[component] = np.linalg.norm(contrast) > _MIN_CONTRAST_LEVELS
    return components, is_significant


def _label_components(labels: Array) -> tuple[Array, Array, Array]:
    """Label the connected components of equal value from 1, including the background's.

    Also return their sizes, and whether each reaches `MIN_COMPONENT_PX` or is the largest of its
    value.
    """
    flat = labels.ravel()
    is_start = np.append(True, flat[1:] != flat[:-1])
    is_start[:: labels.shape[-1]] = True
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=flat.size)
    runs = np.repeat(np.arange(len(starts), dtype=np.int32), lengths)
    numbers = 1 + _label_runs(runs.reshape(-1, *labels.shape[-2:]), starts, flat[starts])
    sizes = np.bincount(numbers, lengths).astype(int)
    values = np.zeros(len(sizes), np.intp)
    values[numbers] = flat[starts]
    largest = np.zeros(values.max() + 1, int)
    np.maximum.at(largest, values, sizes)
    is_large = (sizes >= MIN_COMPONENT_PX) | (sizes == largest[values])
    return np.repeat(numbers, lengths).reshape(labels.shape), sizes, is_large


def _label_runs(runs: Array, starts: Array, values: Array) -> Array:
    """For each run of equal pixels along a row, the index of its connected component.

    Of two runs that touch, one starts beside the other. A mask has few runs, so this is many times
    as quick as scikit-image's labelling, which looks around every pixel.
    """
    start_zyx, edges = np.unravel_index(starts, runs.shape), []
    for offset_zyx in product((-1, 0, 1) if len(runs) > 1 else (0,), (-1, 0, 1), (-1, 0)):
        neighbour_zyx = tuple(map(np.add, start_zyx, offset_zyx))
        neighbours = runs.take(np.ravel_multi_index(neighbour_zyx, runs.shape, mode="clip"))
        is_connected = values[neighbours] == values
        edges.append(np.array([np.flatnonzero(is_connected), neighbours[is_connected]], np.int32))
    pairs = np.hstack(edges)
    graph = coo_array((np.ones(pairs.shape[1], bool), pairs), shape=(len(starts),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])


def _fill_from_neighbours(labels: Array, is_unassigned: Array) -> None:
    """Fill the `is_unassigned` pixels of `labels` in place, from their edge inwards."""
    offsets = np.concatenate([np.eye(labels.ndim, dtype=int), -np.eye(labels.ndim, dtype=int)])
    pending = np.transpose(np.unravel_index(np.flatnonzero(is_unassigned), is_unassigned.shape))
    while 0 < len(pending) < labels.size:
        for offset in offsets:
            source = np.clip(pending + offset, 0, np.array(labels.shape) - 1)
            ready = ~is_unassigned[*source.T]
            labels[*pending[ready].T] = labels[*source[ready].T]
            is_unassigned[*pending[ready].T] = False
            pending = pending[~ready]
