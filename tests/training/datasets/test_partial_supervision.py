"""Training on partial labels: structures, sequences, types, points and unlabelled images."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from delineo_engine.core.errors import DelineoError
from delineo_training.augmentation.stain_simulation import add_ink, simulate_immunostain
from delineo_training.datasets.image_labels import IGNORED
from delineo_training.datasets.point_labels import grow_instances
from delineo_training.recipe import Recipe
from phantoms import write_nifti
from tiny_models import (
    LESION_TASK,
    NUCLEI_TASK,
    make_lesion_scan,
    make_recipe_table,
    make_scan_grid,
    write_scans,
    write_tiny_model,
    write_tissue,
)

torch = pytest.importorskip("torch")
from delineo_engine.models.inference.volume import segment_volume
from delineo_engine.models.networks.build import build_network
from delineo_engine.models.runners.runner import Runner
from delineo_training.datasets import batch_loader
from delineo_training.datasets.volume_labels import open_companions, read_labelled_volume
from delineo_training.losses.objective import Objective
from delineo_training.train import TrainingContext, create_batch_sampler

STRUCTURES = LESION_TASK | {
    "structures": [
        {"name": "Liver", "value": 1},
        {"name": "Spleen", "value": 2},
        {"name": "Tumour", "value": 3, "kind": "lesion", "parent": "Liver"},
    ]
}
SEQUENCES = LESION_TASK | {"sequences": ["FLAIR", "T1", "T1c"]}
TYPES = NUCLEI_TASK | {"types": [{"name": "Tumour cell"}, {"name": "Lymphocyte"}]}


def create_batches(directory, task, data=None, pipeline="none"):
    table = make_recipe_table("student", task, data, augmentation={"pipeline": pipeline})
    table["schedule"]["batch_size"] = 16
    recipe = Recipe.model_validate(table)
    return create_batch_sampler(recipe, TrainingContext(directory).find_sets(recipe))


def compute_logit_gradient(recipe, images, targets):
    """The gradient of the loss with respect to the network's logits."""
    network, outputs = build_network(recipe.model_card, pretrained=False), []
    compute_outputs = network.compute_outputs

    def record_outputs(batch):
        outputs.append(compute_outputs(batch))
        return outputs[-1]

    network.compute_outputs = record_outputs
    loss = Objective(network, recipe)(torch.from_numpy(images), torch.from_numpy(targets))
    return torch.autograd.grad(loss, outputs[0].logits)[0].numpy()


def test_unlabelled_structure_is_supervised_only_where_other_labels_exclude_it(tmp_path):
    batches = create_batches(write_scans(tmp_path), STRUCTURES, {"structures": {"Liver": [1]}})
    images, targets = batches.sample_batch(0)
    liver, spleen, tumour = targets.swapaxes(0, 1)
    assert (liver == 1).any()
    assert (spleen[liver == 1] == 0).all() and (spleen[liver == 0] == IGNORED).all()
    assert (tumour[liver == 1] == IGNORED).all() and (tumour[liver == 0] == 0).all()
    gradient = compute_logit_gradient(batches.recipe, images, targets)
    assert not gradient[targets == IGNORED].any()
    assert gradient[targets != IGNORED].all()


def test_structure_missing_from_the_card_is_rejected(tmp_path):
    with pytest.raises(DelineoError, match="'Kidney', but the model has Liver, Spleen, Tumour"):
        create_batches(write_scans(tmp_path), STRUCTURES, {"structures": {"Kidney": [1]}})


def test_further_sequence_fills_its_own_channels_in_training_and_inference(tmp_path):
    directory = write_scans(tmp_path / "data", ("train", "val"))
    for seed in range(2):
        write_nifti(
            directory / f"images/s{seed}_t1c.nii.gz", make_lesion_scan(seed)[0], make_scan_grid()
        )
    batches = create_batches(directory, SEQUENCES)
    flair, t1, t1c = batches.sample_batch(0)[0].reshape(16, 3, -1).swapaxes(0, 1)
    is_present = np.ptp(t1c, axis=1) > 0
    assert is_present.any() and not is_present.all() and not np.ptp(t1)
    np.testing.assert_allclose(t1c[is_present], flair[is_present], atol=1e-4)

    model, inputs = write_tiny_model(tmp_path / "model", "student", SEQUENCES), []
    runner = Runner(model, "cpu")
    run = runner.predict_logits
    runner.predict_logits = lambda batch: (inputs.append(batch), run(batch))[1]
    example = TrainingContext(directory).find_sets(batches.recipe)[0][0]
    volume, _ = read_labelled_volume(example, model.card.structures)
    companions = open_companions(example)
    segment_volume(volume, volume.voxels.read_all(), model.card, runner, companions=companions)
    flair, t1, t1c = np.concatenate(inputs).reshape(len(inputs), 3, -1).swapaxes(0, 1)
    np.testing.assert_allclose(t1c, flair, atol=1e-4)
    assert np.ptp(flair) and not np.ptp(t1)


@pytest.mark.parametrize("has_types", [True, False])
def test_type_logits_are_supervised_only_inside_typed_nuclei(tmp_path, has_types):
    directory = write_tissue(tmp_path, ("train", "val"))
    (directory / "classes").mkdir()
    for path in (directory / "instances").iterdir():
        classes = 2 * (np.asarray(Image.open(path)) > 0).astype(np.uint8)
        Image.fromarray(classes).save(directory / "classes" / path.name)
    batches = create_batches(directory, TYPES, {"has_types": has_types})
    images, targets = batches.sample_batch(0)
    first, second = compute_logit_gradient(batches.recipe, images, targets)[:, 2:].swapaxes(0, 1)
    assert not first[targets[:, 0] == 0].any()
    inside = targets[:, 0] == 1
    assert inside.any()
    assert (np.sign(first[inside]) == has_types).all()
    assert (np.sign(second[inside]) == -int(has_types)).all()


def test_unlabelled_images_have_no_targets_and_no_scores(tmp_path):
    directory = write_tissue(tmp_path, ("train", "val"))
    shutil.rmtree(directory / "instances")
    batches = create_batches(directory, NUCLEI_TASK, {"labelled": False})
    images, targets = batches.sample_batch(0)
    assert (targets == IGNORED).all()
    assert not compute_logit_gradient(batches.recipe, images, targets).any()
    assert not any(
        each.is_scored for each in TrainingContext(directory).find_sets(batches.recipe)[0]
    )


def test_points_grow_to_their_nuclei_and_a_nucleus_without_a_point_is_ignored():
    discs = np.zeros((96, 96), np.uint8)
    for value, centre_xy in enumerate([(20, 20), (60, 24), (40, 70)], 1):
        cv2.circle(discs, centre_xy, 9, value, cv2.FILLED)
    rgb = np.where(discs[..., None] > 0, np.uint8([120, 80, 50]), np.uint8(235))
    instances, ignored = grow_instances(rgb, np.array([[21.0, 19.0], [58.0, 25.0]]), 0.4)
    for value in (1, 2):
        actual, expected = instances == value, discs == value
        assert (actual & expected).sum() > 0.8 * (actual | expected).sum()
    assert ignored[discs == 3].all() and not instances[discs == 3].any()
    assert not ignored[:, 80:].any()


def test_simulated_dab_turns_some_nuclei_brown(tissue):
    rgb, mask = tissue[0][100:228, 100:228], tissue[1][100:228, 100:228] > 0
    stained = [simulate_immunostain(np.random.default_rng(seed), rgb, mask) for seed in range(8)]
    brown_fractions = [np.mean(each[mask, 0] > each[mask, 2] + 10.0) for each in stained]
    assert np.mean(rgb[mask, 0] > rgb[mask, 2] + 10.0) < 0.02
    assert 0.1 < np.mean(brown_fractions) < 0.9


@pytest.mark.parametrize("seed", range(6))
def test_ink_changes_the_pixels_that_it_reports_as_hidden(seed):
    rgb = np.full((128, 128, 3), 240, np.uint8)
    inked, hidden = add_ink(np.random.default_rng(seed), rgb)
    assert hidden.any() and (inked[hidden].min(axis=1) < 180).all()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_batches_do_not_depend_on_the_worker_count(tmp_path, monkeypatch):
    batches = create_batches(write_scans(tmp_path), LESION_TASK, pipeline="scanners")
    expected = list(batch_loader.load_batches(batches, range(1, 4), "cpu"))
    monkeypatch.setattr(batch_loader, "get_worker_count", lambda device: 2)
    actual = list(batch_loader.load_batches(batches, range(1, 4), "cpu"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
