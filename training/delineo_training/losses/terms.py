"""The terms of a loss. Each takes batch x classes x height x width, and skips ignored pixels.

Independent masks, such as a volume model's structures, add an axis after the classes.
"""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_BOUNDARY_UNIT_PX = 10
"""Brings the boundary term to about the size of the others."""


def compute_log_probabilities(logits: Tensor, exclusive: bool) -> Tensor:
    """Over the classes if they are `exclusive`; otherwise the first map's background and mask."""
    if exclusive:
        return logits.log_softmax(1)
    return functional.logsigmoid(torch.cat([-logits[:, :1], logits[:, :1]], 1))


def compute_masked_mean(values: Tensor, known: Tensor) -> Tensor:
    """Summed over the maps, and averaged over the pixels where `known` (of one map) is 1."""
    return (values * known).sum() / known.sum().clamp(min=1)


def compute_cross_entropy(log_p: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    return compute_masked_mean(-truth * log_p, known)


def compute_focal_loss(
    log_p: Tensor, truth: Tensor, known: Tensor, exponent: float, positive_fraction: float
) -> Tensor:
    """Compute cross-entropy that down-weights easy pixels. Classes after the first are positive."""
    weights = log_p.new_full((log_p.shape[1], *[1] * (log_p.ndim - 2)), positive_fraction)
    weights[0] = 1 - positive_fraction
    error_probabilities = (1 - log_p.exp()).clamp(min=1e-6)
    return compute_masked_mean(-weights * error_probabilities**exponent * truth * log_p, known)


def compute_dice_loss(log_p: Tensor, truth: Tensor, known: Tensor, squared: bool) -> Tensor:
    """Over the whole batch, so an empty crop is no special case. Background has no term."""
    probabilities, truth = log_p[:, 1:].exp() * known, truth[:, 1:] * known
    sizes = probabilities.square() + truth.square() if squared else probabilities + truth
    axes = 0, -2, -1
    return 1 - ((2 * (probabilities * truth).sum(axes) + 1) / (sizes.sum(axes) + 1)).mean()


def compute_signed_distances(truth: Tensor) -> Tensor:
    """Compute each foreground class's signed distance in pixels: negative inside, 0 if absent."""
    masks = (truth[:, 1:] > 0.5).contiguous().cpu().numpy().view(np.uint8)
    distances = np.zeros(masks.shape, np.float32)
    for index in np.ndindex(masks.shape[:-2]):
        if (mask := masks[index]).any() and not mask.all():
            outside, inside = (
                cv2.distanceTransform(each, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
                for each in (1 - mask, mask)
            )
            distances[index] = outside - inside
    return torch.from_numpy(distances).to(truth.device)


def compute_boundary_loss(log_p: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """Compute Kervadec's boundary loss, offset so that a perfect prediction has zero loss."""
    errors = log_p[:, 1:].exp() - (truth[:, 1:] > 0.5).float()
    return compute_masked_mean(compute_signed_distances(truth) * errors, known) / _BOUNDARY_UNIT_PX


def split_body_and_edge(truth: Tensor) -> Tensor:
    """Two targets: the band where classes meet, and the foreground inside that band."""
    edge = (functional.max_pool2d(truth, 3, 1, 1) - truth).amax(1, keepdim=True)
    return torch.cat([(1 - truth[:, :1]) * (1 - edge), edge], 1)


def compute_binary_cross_entropy(logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return compute_masked_mean(entropy, known)


def compute_kl_loss(
    student: Tensor, teacher: Tensor, exclusive: bool, temperature: float
) -> Tensor:
    """KL divergence of softened logits, times the temperature squared to keep its gradient's size.

    The teacher has an answer for every pixel, so unreviewed ones count too.
    """
    student_log_p, teacher_log_p = (
        compute_log_probabilities(each if exclusive else each.flatten(0, 1)[:, None], exclusive)
        for each in (student / temperature, teacher / temperature)
    )
    return (teacher_log_p.exp() * (teacher_log_p - student_log_p)).sum(1).mean() * temperature**2


def compute_feature_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Mean squared difference of unit vectors, on the coarser of the two grids."""
    size = min(student.shape[2:], teacher.shape[2:])
    student_vectors, teacher_vectors = (
        functional.normalize(functional.interpolate(each, size, mode="area"), dim=1)
        for each in (student, teacher)
    )
    return functional.mse_loss(student_vectors, teacher_vectors)
