"""Matching nucleus outlines across raters by IoU."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from delineo_engine.algorithms.consensus.overlap import compute_intersection_areas
from delineo_engine.core.arrays import Array
from delineo_engine.core.slides.nuclei import NO_NUCLEI, Nuclei, find_intersecting_box_pairs
from delineo_engine.core.slides.spool import NucleiBands, sweep_bands

SERIAL_BITS = 40
"""An outline's id is `rank << SERIAL_BITS` plus its serial number within that rater."""
_MIN_IOU = 0.25


class MatchedOutlines(NamedTuple):
    outlines: Nuclei
    members: Array
    """Nuclei x raters: the index of that rater's outline, or -1."""

    @property
    def senior_indices(self) -> Array:
        """The index of each nucleus's outline by the most senior rater who drew it."""
        return np.asarray(
            self.members[np.arange(len(self.members)), self.is_outlined.argmax(axis=1)]
        )

    @property
    def is_outlined(self) -> Array:
        return np.asarray(self.members >= 0)


def match_outlines(raters: Sequence[NucleiBands], batch_size: int) -> Iterator[MatchedOutlines]:
    """Match greedily by descending IoU. The result does not depend on `batch_size`.

    A component of the overlap graph is deferred while a later outline could still extend it.
    """
    pending = NO_NUCLEI
    for new_outlines, frontier in sweep_bands(raters, batch_size):
        outlines = Nuclei.concatenate_batches([pending, new_outlines])
        outlines = outlines.select_by_index(np.argsort(outlines.records["id"]))
        owners = outlines.records["id"] >> SERIAL_BITS
        pairs = _find_candidate_pairs(outlines, owners)
        graph = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(outlines),) * 2)
        _, component_ids = connected_components(graph, directed=False)
        is_pending = np.isin(component_ids, component_ids[outlines.boxes[:, 3] > frontier])
        pending = outlines.select_by_mask(is_pending)
        if not is_pending.all():
            roots = _match_greedily(pairs, np.uint64(1) << owners.astype(np.uint64))[~is_pending]
            nuclei, inverse = np.unique(roots, return_inverse=True)
            members = np.full((len(nuclei), len(raters)), -1, np.int32)
            members[inverse, owners[~is_pending]] = np.arange(len(inverse))
            yield MatchedOutlines(outlines.select_by_mask(~is_pending), members)


def _find_candidate_pairs(outlines: Nuclei, owners: Array) -> Array:
    """Return the index pairs of different raters with IoU over `_MIN_IOU`, highest first."""
    a, b = find_intersecting_box_pairs(outlines, outlines)
    a, b = a[owners[a] < owners[b]], b[owners[a] < owners[b]]
    first_areas, second_areas = outlines.areas[a], outlines.areas[b]
    # For a self-intersecting outline, the computed intersection can exceed its area.
    intersection_areas = np.minimum(
        compute_intersection_areas(outlines, a, b), np.minimum(first_areas, second_areas)
    )
    iou = (intersection_areas / (first_areas + second_areas - intersection_areas)).round(6)
    order = np.lexsort((b, a, -iou))[: np.count_nonzero(iou > _MIN_IOU)]
    return np.column_stack([a[order], b[order]])


@njit(cache=True, nogil=True)
def _match_greedily(pairs: Array, bits: Array) -> Array:
    """Return each item's group root. Groups whose rater `bits` intersect are not merged.

    Each join depends on the joins before it, so these are not a graph's connected components.
    """
    roots = np.arange(len(bits))
    for a, b in pairs:
        while roots[a] != a:
            a = roots[a]
        while roots[b] != b:
            b = roots[b]
        if not bits[a] & bits[b]:
            roots[max(a, b)] = min(a, b)
            bits[min(a, b)] |= bits[max(a, b)]
    for index in range(len(roots)):
        roots[index] = roots[roots[index]]
    return roots
