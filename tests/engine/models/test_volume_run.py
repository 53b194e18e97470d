from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.core.errors import DelineoError
from delineo_engine.io.annotations.volumes.files import read_segments
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.models.inference.volume import segment_volume
from delineo_engine.models.registry import load_model
from delineo_engine.models.runners.runner import Runner
from phantoms import make_geometry
from shared_data import DATA, FORMATS, needs_shared

pytestmark = needs_shared
LIVER, GLIOMA = (
    ("liver-ct", "ct/lits_hu", "lits_031"),
    ("glioma-mri", "mri/lgg_flair", "TCGA_CS_4941"),
)


@cache
def case(directory, name):
    volume, truth = (
        open_volumes(DATA / directory / part / f"{name}.nii.gz")[0] for part in ("images", "labels")
    )
    return volume, volume.voxels.read_all(), truth.voxels.read_all() > 0


@cache
def create_runner(name):
    return Runner(load_model(name), "cpu")


def run_segmentation(name, volume, voxels, geometry=None):
    volume = replace(volume, shape=voxels.shape, geometry=geometry or volume.geometry)
    card = load_model(name).card.remove_input_constraints()
    result = segment_volume(volume, voxels, card, create_runner(name))
    return result.segments[0].to_dense_mask(voxels.shape)


@pytest.mark.parametrize("which", [LIVER, GLIOMA])
@pytest.mark.parametrize(
    ("order", "signs"),
    [((0, 1, 2), (-1, -1, -1)), ((2, 0, 1), (1, -1, 1)), ((1, 2, 0), (-1, 1, 1))],
)
def test_prediction_is_independent_of_axis_order(which, order, signs):
    volume, voxels, truth = case(*which[1:])
    plain = run_segmentation(which[0], volume, voxels)
    flips = tuple(slice(None, None, sign) for sign in signs)
    axes = (np.eye(3)[::-1][list(order)] * np.array(signs)[:, None])[::-1].T
    spacing_xyz = np.array(volume.geometry.typical_spacing_zyx)[list(order)][::-1]
    stored = voxels.transpose(order)[flips]
    actual = run_segmentation(
        which[0], volume, stored, make_geometry(len(stored), axes, spacing_xyz)
    )
    assert compute_dice(plain, truth) > 0.8
    assert compute_dice(actual, plain.transpose(order)[flips]) > 0.9995


@pytest.mark.parametrize("which", [LIVER, GLIOMA])
def test_thin_noisy_slices_at_full_resolution_do_as_well(which):
    volume, voxels, truth = case(*which[1:])
    zoom = (4, 2, 2)
    fine = ndimage.zoom(voxels.astype(np.float32), zoom, order=1, grid_mode=True, mode="nearest")
    fine += np.random.default_rng(0).standard_normal(fine.shape, np.float32) * (
        25 if which == LIVER else 5
    )
    spacing_xyz = np.divide(volume.geometry.typical_spacing_zyx, zoom)[::-1]
    actual = run_segmentation(which[0], volume, fine, make_geometry(len(fine), None, spacing_xyz))
    coarse = actual.reshape(len(truth), 4, -1, 2, truth.shape[2], 2).mean(axis=(1, 3, 5)) > 0.5
    assert (
        compute_dice(coarse, truth)
        > compute_dice(run_segmentation(which[0], volume, voxels), truth) - 0.03
    )


def test_another_scanners_scale_of_intensities_changes_nothing():
    volume, voxels, _ = case(*GLIOMA[1:])
    plain = run_segmentation("glioma-mri", volume, voxels)
    for changed in (voxels * 13.7 + 40, (voxels - voxels.mean()) / voxels.std()):
        assert (
            compute_dice(run_segmentation("glioma-mri", volume, changed.astype(np.float32)), plain)
            > 0.995
        )


def test_a_second_smaller_lesion_is_kept():
    volume, voxels, truth = case(*GLIOMA[1:])
    mirrored = voxels[:, :, ::-1].copy()
    with_tumour = np.flatnonzero(truth.any(axis=(1, 2)))
    second = mirrored[with_tumour[2:5]]
    both = np.concatenate([voxels, np.zeros_like(second), second])
    actual = run_segmentation(
        "glioma-mri", volume, both, make_geometry(len(both), None, volume.geometry.spacing_xyz)
    )
    assert compute_dice(actual[-3:], truth[with_tumour[2:5], :, ::-1]) > 0.7
    assert compute_dice(actual[: len(truth)], truth) > 0.8


@pytest.mark.parametrize(
    "directory",
    ["ct_study_with_localizer", "ct_gantry_tilt", "ct_tilt_and_uneven_spacing"],
)
def test_a_scan_of_the_head_has_no_liver(directory):
    volume = max(open_volumes(FORMATS / "dicom" / directory), key=lambda each: each.shape[0])
    assert not run_segmentation("liver-ct", volume, volume.voxels.read_all()).any()


def test_the_chest_above_the_liver_has_none_and_the_whole_scan_has_one():
    volume = open_volumes(FORMATS / "annotations/slicer_seg_nrrd/CTChest4.nrrd")[0]
    voxels = volume.voxels.read_all()
    assert run_segmentation("liver-ct", volume, voxels)[:16].sum() > 5000
    upper = replace(volume.geometry, positions_lps=volume.geometry.positions_lps[18:])
    assert not run_segmentation("liver-ct", volume, voxels[18:], upper).any()


def test_three_thin_slices_of_a_real_full_resolution_liver():
    directory = FORMATS / "annotations/seg_liver_and_overlaps"
    volume = open_volumes(directory / "image")[0]
    truth = read_segments(directory / "liver.dcm", volume)[0][0].to_dense_mask(volume.shape)
    # The dome, without contrast, and outlined generously: the reference takes in the diaphragm.
    assert (
        compute_dice(run_segmentation("liver-ct", volume, volume.voxels.read_all()), truth) > 0.88
    )


def test_the_wrong_modality_is_refused_by_header_or_by_values():
    scanner_mr = open_volumes(FORMATS / "dicom/mr_coronal_oblique")[0]
    for name, (volume, voxels) in [
        ("liver-ct", (scanner_mr, scanner_mr.voxels.read_all())),
        ("liver-ct", case(*GLIOMA[1:])[:2]),
        ("glioma-mri", case(*LIVER[1:])[:2]),
        ("glioma-mri", (case(*GLIOMA[1:])[0], case(*GLIOMA[1:])[2].astype(np.int16))),
        ("nuclei", case(*LIVER[1:])[:2]),
    ]:
        with pytest.raises(DelineoError, match=f"'{name}' is for"):
            run_segmentation(name, volume, voxels)
