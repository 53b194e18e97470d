"""Directories of labelled images: their layouts, their splits, and what counts as unreviewed."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from delineo_engine.core.errors import DelineoError
from delineo_training.datasets import rater_votes
from delineo_training.datasets.examples import assign_folds, find_examples, hold_out_fold
from delineo_training.datasets.image_crops import PictureCrops
from delineo_training.datasets.image_labels import read_classes, read_instances
from delineo_training.datasets.images import open_example_slide, passes_screening
from delineo_training.datasets.volume_crops import VolumeCropSampler
from delineo_training.evaluation.scoring import find_model_examples
from delineo_training.recipe import Augmentation, DataSet, load_recipe
from shared_data import DATA, needs_shared
from tiny_models import GLEASON_TASK, NUCLEI_TASK, make_tiny_card, write_gleason, write_tissue

TYPES = {"kind": "classes", "modality": "H&E", "mpp": 0.5, "classes": {"Rest": [0], "Tumour": [1]}}
BOXES = {"Tumour": (8, 4, 28, 20), "Unsure": (40, 40, 50, 50), "tumour": (60, 2, 62, 4)}


def empty_set(directory, index=None, count=24):
    for name in ("images", "labels"):
        (directory / name).mkdir()
        for number in range(count):
            (directory / name / f"i{number}.png").touch()
    rows = "".join(f"i{number},p{number // 2}\n" for number in range(count))
    (directory / "index.csv").write_text(
        index or "id,patient\n" + rows, encoding="utf-8", newline=""
    )
    return directory


def outlined_slide(directory, suffix):
    Image.new("RGB", (128, 64), (220, 150, 190)).save(directory / "a.png")
    rings = {
        n: [(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]
        for n, (x0, y0, x1, y1) in BOXES.items()
    }
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"classification": {"name": name}},
        }
        for name, ring in rings.items()
    ]
    layers = "".join(
        f'<Annotation Name="{name}"><Regions><Region><Vertices>'
        + "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in ring)
        + "</Vertices></Region></Regions></Annotation>"
        for name, ring in rings.items()
    )
    text = json.dumps(features) if suffix == ".geojson" else f"<Annotations>{layers}</Annotations>"
    (directory / f"a{suffix}").write_text(text)
    return directory


def patients(examples, split):
    return {example.patient for example in examples if example.split == split}


def test_splits_and_folds_group_by_patient_and_exclude_the_test_split(tmp_path):
    examples = find_examples(empty_set(tmp_path), DataSet(test_share=0.25, validation_share=0.2))
    assert [len(patients(examples, split)) for split in ("train", "val", "test")] == [7, 2, 3]
    patient_folds, held_out = assign_folds(examples, 3), []
    for fold in range(3):
        split = hold_out_fold(examples, patient_folds, fold)
        assert [len(patients(split, name)) for name in ("train", "val", "test")] == [5, 1, 3]
        held_out += patients(split, "test")
    assert sorted(held_out) == sorted(patients(examples, "train") | patients(examples, "val"))
    with pytest.raises(DelineoError, match="10 folds need"):
        assign_folds(examples, 10)


@pytest.mark.parametrize(
    "index",
    [
        "id,split,mpp\ni0,test,0.25\n",
        "\ufeffID;Split;MPP\r\n\r\ni0;Testing;0,25\r\n;;\r\n",
        'My cohort\n\nid\tsplit\tmpp\tnote\n"i0"\t test\t0.25\t"two\nlines"',
    ],
)
def test_index_is_parsed_in_spreadsheet_csv_dialects(tmp_path, index):
    (example,) = find_examples(empty_set(tmp_path, index), DataSet())
    assert (example.id, example.split, example.mpp) == ("i0", "test", 0.25)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("id,patient,split\ni0,a,train\ni1,a,test", "one patient"),
        ("id,split\ni0,holdout", "train, val or test"),
        ("id\nabsent", "both an image and a label"),
        ("id\ni0\ni0", "twice"),
        ("id,split", "no image"),
        ("id,mpp\ni0,-1", "above 0"),
        ("id,mpp\ni0,nan", "mpp"),
        ("id,mpp\ni0,0,25", "more cells"),
        ("name\ni0", "no column called 'id'"),
    ],
)
def test_invalid_index_is_rejected(tmp_path, index, message):
    with pytest.raises(DelineoError, match=message):
        find_examples(empty_set(tmp_path, index), DataSet())


@pytest.mark.parametrize("suffix", [".xml", ".geojson"])
def test_outlines_rasterize_to_classes_or_instances_and_uncertain_ones_are_ignored(
    tmp_path, suffix
):
    card, data = make_tiny_card(task=TYPES), DataSet(ignore_classes=["unsure"], min_area_px=5)
    (example,) = find_model_examples(card, outlined_slide(tmp_path, suffix), data)
    expected, slide = np.zeros((64, 128)), open_example_slide(example)
    expected[4:20, 8:28], expected[40:50, 40:50] = 1, -1
    assert (read_classes(example, slide, card.task) == expected).all()
    assert (read_instances(example, slide) == expected).all()
    (sparse,) = find_model_examples(
        card, tmp_path, data.model_copy(update={"unlabelled": "ignore"})
    )
    assert (read_classes(sparse, slide, card.task) == np.where(expected, expected, -1)).all()
    with pytest.raises(DelineoError, match="class 'unsure'"):
        read_classes(*find_model_examples(card, tmp_path, DataSet()), slide, card.task)


def test_only_annotated_patches_are_extracted_and_retain_their_patient(tmp_path):
    card = make_tiny_card(task=NUCLEI_TASK)
    patches = find_model_examples(card, outlined_slide(tmp_path, ".xml"), DataSet(patch_px=32))
    assert [(patch.id, patch.patient) for patch in patches] == [
        ("a@0,0", "a"),
        ("a@32,0", "a"),
        ("a@32,32", "a"),
    ]
    assert read_instances(patches[2], open_example_slide(patches[2]))[8:18, 8:18].all()


def test_binary_mask_is_split_into_instances_and_must_match_image_size(tmp_path):
    (example,) = find_examples(write_tissue(tmp_path, ["train"]), DataSet())
    mask = np.zeros((128, 128), np.uint8)
    mask[:9, :9] = mask[20:30, 20:30] = 255
    Image.fromarray(mask).save(example.label)
    assert np.unique(read_instances(example, open_example_slide(example))).tolist() == [0, 1, 2]
    Image.fromarray(mask[1:]).save(example.label)
    with pytest.raises(DelineoError, match="128 x 127"):
        read_instances(example, open_example_slide(example))


def test_ignore_value_propagates_to_image_and_volume_targets(tmp_path, scans):
    (image,) = find_examples(write_tissue(tmp_path, ["train"]), DataSet(ignore_value=255))
    Image.fromarray(np.repeat(np.uint8([[0, 255]]), 64, 1).repeat(128, 0)).save(image.label)
    rng = np.random.default_rng(0)
    _, target = PictureCrops(
        image, make_tiny_card(task=TYPES).task, Augmentation(pipeline="none")
    ).sample_crop(rng, 128)
    assert (target[0, :, :64] == 1).all()
    assert (target[:, :, 64:] == -1).all()
    scan = VolumeCropSampler(find_examples(scans, DataSet(ignore_value=1))[0], make_tiny_card())
    assert set(np.unique([scan.sample_crop(rng, 32)[1] for _ in range(9)])) == {-1, 0}


def test_gleason_2019_is_merged_from_raters_who_skipped_cores(tmp_path):
    truths, card = write_gleason(tmp_path), make_tiny_card(task=GLEASON_TASK)
    examples = find_model_examples(card, tmp_path, DataSet())
    assert [example.id for example in examples] == list(truths)
    for example in examples:
        assert (
            read_classes(example, open_example_slide(example), card.task) == truths[example.id]
        ).all()


@pytest.mark.parametrize("seed", range(3))
def test_staple_matches_simpleitk_and_outperforms_majority_vote(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=(70, 70))
    maps = [
        np.where(rng.random(truth.shape) < accuracy, truth, rng.integers(4, size=truth.shape))
        for accuracy in (0.9, 0.7, 0.4, 0.3, 0.3)
    ]
    codes, indices, counts = np.unique(
        rater_votes.encode_votes(maps, 4), return_inverse=True, return_counts=True
    )
    actual = rater_votes.run_staple(rater_votes.decode_votes(codes, 5, 4), counts, 4)[indices]
    images = [sitk.GetImageFromArray(each.astype(np.uint8)) for each in maps]
    assert (actual == sitk.GetArrayFromImage(sitk.MultiLabelSTAPLE(images))).mean() > 0.98
    assert (actual == truth).mean() > (
        sitk.GetArrayFromImage(sitk.LabelVoting(images)) == truth
    ).mean()


def test_tie_resolves_to_most_experienced_rater_and_no_vote_is_unlabelled():
    votes = np.array([[0, 0], [1, 1], [0, 1], [1, 0], [-1, -1]])
    assert rater_votes.run_staple(votes, np.array([50, 50, 5, 5, 9]), 2).tolist() == [
        0,
        1,
        0,
        1,
        -1,
    ]


@needs_shared
def test_real_slide_with_imagescope_outlines_gives_typed_nuclei(tmp_path):
    shutil.copytree(DATA / "nuclei/monusac/format_samples", tmp_path / "set")
    recipe = load_recipe("small-unet")
    example = find_model_examples(recipe.card, tmp_path / "set", recipe.data[0])[1]
    classes = read_classes(example, open_example_slide(example), recipe.card.task)
    assert set(np.unique(classes)) == {0, list(recipe.card.task.classes).index("Neutrophil")}


@needs_shared
@pytest.mark.parametrize("folder", ["monuseg", "consep", "tnbc"])
def test_screening_keeps_ordinary_real_tissue(folder):

    assert all(map(passes_screening, find_examples(DATA / "nuclei" / folder, DataSet())[:4]))
