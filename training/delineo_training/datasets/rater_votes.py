"""One truth from raters who each labelled only some images: multi-label STAPLE (Warfield, 2004).

Pixels with the same votes have the same answer, so the estimate runs on the distinct rows of votes.
"""

import numpy as np

from delineo_engine.algorithms.consensus.staple import estimate_rater_performance
from delineo_engine.core.arrays import Array


def run_staple(votes: Array, counts: Array, classes: int) -> Array:
    """Estimate the class of each row of `votes` (rows x raters), weighted by `counts` pixels.

    Raters are in order of experience, and the first whose vote is among the tied classes decides.
    """
    return estimate_rater_performance(votes, counts, classes).decide_classes(votes).classes


def encode_votes(maps: list[Array | None], classes: int) -> Array:
    """Encode each pixel's votes as one integer. A rater without a map is None."""
    codes = np.int64(0)
    for rater, votes in enumerate(maps):
        if votes is not None:
            codes = codes + (votes.astype(np.int64) + 1) * (classes + 1) ** rater
    return np.asarray(codes)


def decode_votes(codes: Array, raters: int, classes: int) -> Array:
    return np.asarray(codes[:, None] // (classes + 1) ** np.arange(raters) % (classes + 1) - 1)
