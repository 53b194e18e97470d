"""Raters who left the same model's output untouched give one opinion between them.

A proposal id is shared by the raters who started from one model, and is 0 for independent work.
"""

from collections.abc import Collection, Sequence

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.provenance import ModelReference

SHARED_PROPOSAL_WARNING = (
    "Several raters started from the same model's output. "
    "Where they left it untouched, they count as one opinion."
)


def assign_proposal_ids(models_by_rater: Sequence[Collection[ModelReference]]) -> list[int]:
    """Return an id for each rater, which is 0 unless another rater has the same id."""
    models = [
        {model for model in rater_models if not model.is_interactive}
        for rater_models in models_by_rater
    ]
    ids = [
        next((n for n, other in enumerate(models, 1) if rater_models & other), 0)
        for rater_models in models
    ]
    return [each if ids.count(each) > 1 else 0 for each in ids]


def select_proposal_ids(votes: Array, ids_by_class: Array) -> Array:
    """Return the id for each vote, from `ids_by_class`: raters x classes, with background first.

    A vote for the background repeats a proposal of the class that another rater voted for.
    """
    classes = np.where(votes > 0, votes, votes.max(axis=1, keepdims=True, initial=0))
    return np.asarray(ids_by_class[np.arange(votes.shape[1]), classes])


def infer_proposal_ids(is_outlined: Array, is_proposed: Array, ids: Sequence[int]) -> Array:
    """Return the id for each vote on a slide's objects. The arrays are objects x raters.

    Deleted objects leave no record in a file. A missing object was deleted, which is an edit,
    if another rater with the same id has it as untouched model output.
    """
    is_same_id = np.equal.outer(ids, ids)
    is_untouched = np.where(is_outlined, is_proposed, ~(is_proposed @ is_same_id))
    return np.asarray(is_untouched * np.array(ids))


def mark_repeated_votes(votes: Array, proposal_ids: Array, class_count: int) -> Array:
    """Add `class_count` to each vote that equals a more senior rater's vote with the same id.

    Both arrays are patterns x raters. `proposal_ids` is 0 where the rater edited the proposal.
    """
    marked = votes.copy()
    for rater in np.flatnonzero(proposal_ids.any(axis=0)):
        rater_ids, rater_votes = proposal_ids[:, [rater]], votes[:, [rater]]
        is_same = (proposal_ids[:, :rater] == rater_ids) & (votes[:, :rater] == rater_votes)
        marked[(is_same & (rater_ids > 0) & (rater_votes >= 0)).any(axis=1), rater] += class_count
    return marked
