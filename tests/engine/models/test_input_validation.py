"""A volume model runs only on the body part, sequence and field of view that its card names."""

import csv

import numpy as np
import pytest
from scipy import ndimage

from delineo_engine.core.arrays import compute_bounding_box
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.protocol_terms import parse_body_parts, parse_sequences
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.models.input_validation import describe_header_mismatch, validate_voxels
from delineo_engine.models.registry import list_models, load_model
from phantoms import make_geometry, make_noise, write_dicom_series
from shared_data import DATA, needs_shared


def read_test_split(name):
    with (DATA / "mri" / name / "index.csv").open() as file:
        case_ids = [row["id"] for row in csv.DictReader(file) if row["split"] == "test"]
    volumes = [open_volumes(DATA / "mri" / name / f"images/{each}.nii.gz")[0] for each in case_ids]
    return [(volume, volume.voxels.read_all()) for volume in volumes]


def is_refused(model_name, volume, voxels):
    try:
        validate_voxels(volume, voxels, volume.geometry, load_model(model_name).card)
    except DelineoError:
        return True
    return False


def test_every_shipped_volume_model_names_its_inputs():
    for card in (model.card for model in list_models() if model.card.image_kind == "volume"):
        assert card.applies_to.body_parts, card.name
        assert bool(card.applies_to.sequences) == (card.task.modality == "MR"), card.name


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("AX T2 FLAIR", {"FLAIR"}),
        ("t2_tirm_tra_dark-fluid", {"FLAIR"}),
        ("t2_spc_da-fl_sag", {"FLAIR"}),
        ("3DFLAIR", {"FLAIR"}),
        ("Sag T1 FLAIR", {"T1"}),
        ("sT1W_3D_TFE", {"T1"}),
        ("t1_fl2d_tra", {"T1"}),
        ("t2_tirm_tra", {"FLAIR", "STIR", "T2"}),
        ("COR STIR", {"STIR"}),
        ("ep2d_diff_ADC", {"DWI"}),
        ("Series 12", set()),
        ("post 1 min", set()),
    ],
)
def test_sequences_are_parsed_from_vendor_descriptions(description, expected):
    assert parse_sequences(description) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("MRT Schädel", {"head"}),
        ("CHESTABDPELVIS", {"chest", "abdomen", "pelvis"}),
        ("MR femoral head", {"limb"}),
        ("Both knees, head first", {"limb"}),
        ("pharmacokinetic warm-up", set()),
    ],
)
def test_body_parts_are_parsed_as_whole_words(text, expected):
    assert parse_body_parts(text) == expected


@pytest.mark.parametrize(
    ("tags", "pixel_mm", "expected"),
    [
        ({"SeriesDescription": "AX FLAIR", "StudyDescription": "MRI BRAIN"}, 8, ""),
        ({}, 8, ""),
        ({"BodyPartExamined": "KNEE"}, 8, "name the limb"),
        ({"BodyPartExamined": "CSPINE", "StudyDescription": "Brain and spine"}, 8, ""),
        ({"StudyDescription": "MRI LEFT THIGH"}, 8, "name the limb"),
        ({"SeriesDescription": "AX T1 POST"}, 8, "described as T1"),
        ({}, 2, "is 48 x 48 mm"),
    ],
)
def test_headers_are_checked(tmp_path, tags, pixel_mm, expected):
    geometry = make_geometry(4, spacing_xyz=(pixel_mm, pixel_mm, 5))
    write_dicom_series(tmp_path / "mr", make_noise((4, 24, 24)), geometry, "MR", **tags)
    (volume,) = open_volumes(tmp_path / "mr")
    mismatch = describe_header_mismatch(volume, load_model("glioma-mri").card)
    assert expected in mismatch
    assert bool(mismatch) == bool(expected)


@needs_shared
def test_limbs_are_refused_by_the_glioma_model_only():
    limbs = read_test_split("sarcoma_t1")
    assert [is_refused("glioma-mri", *each) for each in limbs] == [True] * 8
    assert not any(is_refused("sarcoma-mri", *each) for each in limbs)


@needs_shared
def test_a_limb_with_air_all_around_it_is_refused():
    volume = open_volumes(DATA / "mri/sarcoma_t1/images/STS_001.nii.gz")[0]
    voxels = np.pad(volume.voxels.read_all(), [(0, 0), (20, 20), (20, 20)])
    assert is_refused("glioma-mri", volume, voxels)


@needs_shared
def test_heads_pass_whole_cropped_stripped_and_as_slabs():
    heads = read_test_split("lgg_flair")
    for volume, voxels in heads:
        masks = [ndimage.binary_fill_holes(plane > 15) for plane in voxels]
        brain = np.stack([ndimage.binary_erosion(mask, iterations=8) for mask in masks])
        z_scored = np.where(brain, (voxels - voxels[brain].mean()) / voxels[brain].std(), 0)
        variants = (
            voxels,
            voxels[compute_bounding_box(voxels > 30)],
            voxels * brain,
            z_scored,
            voxels[:5],
        )
        assert not any(is_refused("glioma-mri", volume, each) for each in variants)


@needs_shared
def test_the_sarcoma_model_refuses_most_heads():
    refusals = [is_refused("sarcoma-mri", *each) for each in read_test_split("lgg_flair")]
    assert np.mean(refusals) > 0.75


@needs_shared
def test_the_command_refuses_a_limb_and_writes_nothing(delineo, tmp_path):
    image, out = DATA / "mri/sarcoma_t1/images/STS_001.nii.gz", tmp_path / "mask.nii.gz"
    assert (
        "for the head" in delineo("segment", image, "-m", "glioma-mri", "--out", out).error_message
    )
    assert not out.exists()
