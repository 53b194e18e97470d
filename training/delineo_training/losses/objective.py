"""A network with its loss: everything that training adjusts, as one module."""

import torch
from torch import Tensor, nn

from delineo_engine.models.networks.blocks import NetworkOutputs, Segmenter
from delineo_training.losses import terms as losses
from delineo_training.recipe import Recipe

_BALANCE_LIMIT = 2.0
"""A learned weight stays within e to this power of 1, either way, so neither term can vanish."""


class Objective(nn.Module):
    """Computes the scalar loss of images and targets. A negative target marks an ignored pixel."""

    def __init__(
        self, network: Segmenter, recipe: Recipe, teacher: Segmenter | None = None
    ) -> None:
        super().__init__()
        self.network = network
        self._loss, self._distillation = recipe.loss, recipe.distillation
        self._exclusive = recipe.card.task.kind == "classes"
        self._mask_count = len(recipe.card.structures) or 1
        # Nucleus types come from the labels alone, so any model of nuclei can be the teacher.
        self._distilled_count = 2 if recipe.card.task.kind == "nuclei" else None
        self._frozen_statistics = recipe.schedule.freeze_normalisation
        self.learned = nn.ParameterDict()
        """What the loss itself learns. It is checkpointed, but is no part of the model."""
        if recipe.loss.learn_balance:
            self.learned["balance"] = torch.zeros(2)
        self.teacher = teacher
        if teacher is not None:
            side = recipe.schedule.crop_px
            blank = torch.zeros(1, recipe.card.task.input_channels, side, side)
            teacher.requires_grad_(False)
            teacher_channels, student_channels = (
                n.eval().compute_outputs(blank).features.shape[1] for n in (teacher, network)
            )
            self.learned["adapter"] = (
                torch.randn(teacher_channels, student_channels, 1, 1) / student_channels**0.5
            )
            focal = max(recipe.loss.focal, recipe.distillation.focal)
            self._loss = recipe.loss.model_copy(update={"focal": focal})

    def train(self, mode: bool = True) -> "Objective":
        super().train(mode)
        if self.teacher is not None:
            self.teacher.eval()
        for part in self.network.modules() if self._frozen_statistics else ():
            if isinstance(part, nn.BatchNorm2d):
                part.eval()
        return self

    def get_balance_factors(self) -> Tensor:
        """The factors of the Dice and boundary terms."""
        factors: Tensor = (_BALANCE_LIMIT * self.learned["balance"].tanh()).exp()
        return factors

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        outputs, loss = self.network.compute_outputs(images), self._loss
        logits, known = outputs.logits.float(), (targets >= 0).float()
        targets = targets.clamp(min=0)
        masks = self._select_masks(targets)
        truth = masks if self._exclusive else torch.cat([1 - masks, masks], 1)
        known_masks = known[:, None, : self._mask_count]
        total = self._compute_mask_loss(self._select_masks(logits), truth, known_masks)
        if not self._exclusive and logits.shape[1] > self._mask_count:
            depth = losses.compute_binary_cross_entropy(
                logits[:, 1:2], targets[:, 1:2], known[:, 1:2]
            )
            total = total + loss.depth * depth
            if logits.shape[1] > 2:
                log_p = logits[:, 2:].log_softmax(1)
                types = losses.compute_cross_entropy(log_p, targets[:, 2:], known[:, 2:3])
                total = total + loss.types * types
        for auxiliary_logits in outputs.auxiliary if loss.auxiliary else []:
            log_p = losses.compute_log_probabilities(
                self._select_masks(auxiliary_logits.float()), self._exclusive
            )
            auxiliary_weight = loss.auxiliary / len(outputs.auxiliary)
            total = total + auxiliary_weight * losses.compute_cross_entropy(
                log_p, truth, known_masks
            )
        if outputs.body_and_edge is not None:
            actual, expected = (
                outputs.body_and_edge.float(),
                losses.split_body_and_edge(truth[:, :, 0]),
            )
            entropy = losses.compute_binary_cross_entropy(actual, expected, known[:, :1])
            total = total + loss.body_and_edge * entropy
        if loss.l1:
            total = total + loss.l1 * sum(
                p.abs().sum() for p in self.network.parameters() if p.ndim > 1
            )
        if self.teacher is not None:
            total = total + self._compute_distillation_loss(
                outputs, self.teacher.compute_outputs(images)
            )
        return total

    def _select_masks(self, maps: Tensor) -> Tensor:
        """As batch x classes x independent masks x height x width, without the depth map."""
        return maps[:, :, None] if self._exclusive else maps[:, None, : self._mask_count]

    def _compute_mask_loss(self, logits: Tensor, truth: Tensor, known: Tensor) -> Tensor:
        loss, log_p = self._loss, losses.compute_log_probabilities(logits, self._exclusive)
        total = loss.cross_entropy * losses.compute_cross_entropy(log_p, truth, known)
        if loss.focal:
            shape = loss.focal_exponent, loss.focal_positive_share
            total = total + loss.focal * losses.compute_focal_loss(log_p, truth, known, *shape)
        dice = loss.dice * losses.compute_dice_loss(log_p, truth, known, loss.squared_dice)
        boundary = (
            loss.boundary * losses.compute_boundary_loss(log_p, truth, known)
            if loss.boundary
            else 0
        )
        if not loss.learn_balance:
            return total + dice + boundary
        # Without the logarithm, the cheapest way to lower the loss would be to lower the weights.
        factors = self.get_balance_factors()
        return total + factors[0] * dice + factors[1] * boundary - factors.log().sum()

    def _compute_distillation_loss(
        self, student_outputs: NetworkOutputs, teacher_outputs: NetworkOutputs
    ) -> Tensor:
        settings = self._distillation
        student, teacher = (
            each.logits[:, : self._distilled_count].float()
            for each in (student_outputs, teacher_outputs)
        )
        logits = losses.compute_kl_loss(student, teacher, self._exclusive, settings.temperature)
        if not settings.features:
            return settings.logits * logits
        adapted = nn.functional.conv2d(student_outputs.features, self.learned["adapter"])
        features = losses.compute_feature_loss(adapted.float(), teacher_outputs.features.float())
        return settings.logits * logits + settings.features * features
