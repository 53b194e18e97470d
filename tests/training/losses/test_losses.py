import pytest
import torch
from scipy import ndimage
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from delineo_engine.models.networks.build import build_network
from delineo_training.losses import terms as losses
from delineo_training.losses.objective import Objective
from delineo_training.recipe import Recipe
from tiny_models import GLEASON_TASK, LESION_TASK, NUCLEI_TASK, make_recipe_table

KNOWN = torch.ones(2, 1, 32, 32)
EVERY_TERM = {"focal": 1, "boundary": 1, "learn_balance": True, "squared_dice": True}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def binary_case():
    logits, mask = 3 * torch.randn(2, 1, 32, 32), (torch.rand(2, 1, 32, 32) > 0.7).float()
    return (
        logits,
        mask,
        losses.compute_log_probabilities(logits, False),
        torch.cat([1 - mask, mask], 1),
    )


def objective_for(network="unet", task=LESION_TASK, teacher=None, **sections):
    recipe = Recipe.model_validate(make_recipe_table(network, task, **sections))
    return Objective(build_network(recipe.model_card, False), recipe, teacher)


def test_cross_entropy_with_ignored_pixels_matches_torch():
    logits, classes = torch.randn(2, 4, 8, 8), torch.randint(-1, 4, (2, 8, 8))
    truth = functional.one_hot(classes.clamp(min=0)).permute(0, 3, 1, 2)
    actual = losses.compute_cross_entropy(
        losses.compute_log_probabilities(logits, True), truth, classes[:, None] >= 0
    )
    torch.testing.assert_close(actual, functional.cross_entropy(logits, classes, ignore_index=-1))


def test_focal_loss_matches_torchvision():
    logits, mask, log_p, truth = binary_case()
    expected = sigmoid_focal_loss(logits, mask, alpha=0.25, gamma=2, reduction="mean")
    torch.testing.assert_close(losses.compute_focal_loss(log_p, truth, KNOWN, 2, 0.25), expected)


def test_boundary_loss_has_the_gradient_of_the_level_set_integral():
    logits, mask, _, truth = binary_case()
    edt = ndimage.distance_transform_edt
    level_set = torch.stack([torch.tensor(edt(1 - m) - edt(m)) for m in mask[:, 0].numpy()])[
        :, None
    ]
    logits.requires_grad_()
    actual = losses.compute_boundary_loss(
        losses.compute_log_probabilities(logits, False), truth, KNOWN
    )
    integral = (level_set * logits.sigmoid()).mean() / 10
    torch.testing.assert_close(
        *(torch.autograd.grad(each, logits)[0] for each in (actual, integral))
    )
    assert (
        losses.compute_boundary_loss(
            losses.compute_log_probabilities(60 * mask - 30, False), truth, KNOWN
        )
        < 1e-6
    )


@pytest.mark.parametrize("exclusive", [True, False])
def test_soft_labels_are_kl_divergence_at_a_temperature(exclusive):
    student_logits, teacher_logits = 4 * torch.randn(2, 2, 3, 8, 8)
    if exclusive:
        pair = [
            torch.distributions.Categorical(logits=x.movedim(1, -1) / 4)
            for x in (teacher_logits, student_logits)
        ]
    else:
        pair = [
            torch.distributions.Bernoulli(logits=x / 4) for x in (teacher_logits, student_logits)
        ]
    expected = 16 * torch.distributions.kl_divergence(*pair).mean()
    torch.testing.assert_close(
        losses.compute_kl_loss(student_logits, teacher_logits, exclusive, 4), expected
    )


def test_body_and_edge_partition_the_mask():
    mask = functional.pad(torch.ones(1, 1, 6, 6), [3] * 4)
    body, edge = losses.split_body_and_edge(torch.cat([1 - mask, mask], 1))[0]
    assert (body.sum(), edge.sum(), (body * edge).sum()) == (4 * 4, 8 * 8 - 4 * 4, 0)


def test_default_loss_is_cross_entropy_dice_and_three_times_depth():
    objective, images = objective_for("student", NUCLEI_TASK).eval(), torch.randn(2, 3, 32, 32)
    logits, targets = objective.network(images), torch.rand(2, 2, 32, 32)
    mask, depth = (
        functional.binary_cross_entropy_with_logits(logits[:, c], targets[:, c]) for c in (0, 1)
    )
    probabilities, truth = logits[:, 0].sigmoid(), targets[:, 0]
    dice = (2 * (probabilities * truth).sum() + 1) / (probabilities.sum() + truth.sum() + 1)
    torch.testing.assert_close(objective(images, targets), mask + 3 * depth + 1 - dice)


@pytest.mark.parametrize("task", [LESION_TASK, NUCLEI_TASK, GLEASON_TASK])
def test_ignored_pixel_has_zero_gradient(task):
    objective, results = objective_for(task=task, loss=EVERY_TERM), []
    objective.network.head.register_forward_hook(lambda _, __, logits: results.append(logits))
    targets = torch.rand(2, objective.network.head.out_channels, 32, 32).round()
    targets[..., 20:] = -1
    (gradient,) = torch.autograd.grad(objective(torch.randn(2, 3, 32, 32), targets), results)
    assert not gradient[..., 20:].any()
    assert gradient[..., :20].abs().sum(1).all()
    assert objective(torch.randn(2, 3, 32, 32), -torch.ones_like(targets)).isfinite()


def test_learned_weights_favour_the_smaller_term_and_cannot_collapse():
    objective = objective_for(loss={"dice": 1e4, "boundary": 1e-4, "learn_balance": True})
    optimiser = torch.optim.Adam(objective.learned.parameters(), 1)
    for _ in range(15):
        optimiser.zero_grad()
        objective(torch.randn(2, 3, 32, 32), binary_case()[1]).backward()
        optimiser.step()
    dice, boundary = objective.get_balance_factors()
    assert 0.13 < dice < 0.2
    assert 5 < boundary < 7.4


def test_student_without_labels_converges_to_its_frozen_teacher():
    teacher = objective_for("multiresunet").network
    teacher.head.weight.data *= 30
    before = {key: value.clone() for key, value in teacher.state_dict().items()}
    objective, images = objective_for(teacher=teacher).train(), torch.randn(2, 3, 32, 32)
    optimiser, history = torch.optim.Adam(objective.parameters(), 0.02), []
    for _ in range(40):
        optimiser.zero_grad()
        objective(images, -KNOWN).backward()
        optimiser.step()
        history.append(functional.mse_loss(objective.network(images), teacher(images)))
    assert history[-1] < history[0] / 4
    assert objective.learned["adapter"].grad.any()
    torch.testing.assert_close(teacher.state_dict(), before)
