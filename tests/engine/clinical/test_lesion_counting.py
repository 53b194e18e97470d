import csv

import numpy as np
import pytest
from scipy import ndimage

import delineo
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.frame import Section, VolumeFrame
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.images.opening import open_image
from delineo_engine.lesions import grouping as lesions
from delineo_engine.measurement.records import summarise_totals
from delineo_engine.measurement.volume import measure_volume
from delineo_engine.reports.volume_sections import build_volume_sections
from delineo_engine.storage.counting_rules import CountingRules, write_counting_rules
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from measured_shapes import add_model_run, paint_mask
from phantoms import make_geometry, write_nifti
from shared_data import DATA, needs_shared

SHAPE = (60, 64, 110)
GEOMETRY = make_geometry(SHAPE[0], spacing_xyz=(1, 1, 1))
MR_VOXELS = np.full(SHAPE, 100, np.int16)


def make_ball(radius, centre=(30, 32, 32)):
    z, y, x = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
    return (z - centre[0]) ** 2 + (y - centre[1]) ** 2 + (x - centre[2]) ** 2 <= radius**2


def make_glioblastoma(seed):
    """Necrosis (1), oedema (2) and enhancing tumour (4), with noisy borders, as in BraTS."""
    z, y, x = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), 0.8)
    radius = np.sqrt((z - 30) ** 2 + (y - 32) ** 2 + (x - 32) ** 2) + 2 * texture / texture.std()
    return np.select([radius < 8, radius < 14, radius < 21], [1, 4, 2]).astype(np.uint8)


@pytest.fixture
def image_path(tmp_path):
    return write_nifti(tmp_path / "mr.nii", MR_VOXELS, GEOMETRY)


@pytest.fixture
def annotation(project, image_path):
    return VolumeAnnotation(project, open_image(image_path))


def import_masks(annotation, masks):
    annotation.add_segments(
        [Segment.from_dense_mask(name, None, mask) for name, mask in masks.items()]
    )


def list_names(annotation):
    return [each.name for each in measure_volume(annotation, None).findings]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "names", [("Label 1", "Label 2", "Label 4"), ("Necrosis", "Edema", "Enhancing tumour")]
)
def test_a_glioblastoma_is_one_lesion_with_three_subregions(annotation, names, seed):
    labels = make_glioblastoma(seed)
    masks = {name: labels == value for name, value in zip(names, (1, 2, 4), strict=True)}
    assert sum(ndimage.label(mask, np.ones((3, 3, 3)))[1] for mask in masks.values()) > 50
    import_masks(annotation, masks)
    measures = measure_volume(annotation, MR_VOXELS)
    (finding,) = measures.findings
    assert finding.name == "Lesion"
    assert {part.name: part.lesion.volume_ml for part in finding.subregions} == pytest.approx(
        {name: mask.sum() / 1000 for name, mask in masks.items()}, rel=1e-3
    )
    totals = measures.totals
    assert totals.lesions_ml + totals.specks_ml == pytest.approx((labels > 0).sum() / 1000)
    assert build_volume_sections(measures, MR_VOXELS, None, None)[0].headline.startswith(
        "1 lesion, of "
    )


def test_the_api_and_its_csv_count_subregions_once(tmp_path, image_path):
    labels = make_glioblastoma(0)
    mask_path = write_nifti(tmp_path / "seg.nii", labels, GEOMETRY)
    outlines = delineo.load(mask_path, delineo.open(image_path))
    measured = delineo.measure(outlines)
    assert measured.totals["lesion_count"] == len(measured.objects) == 1
    measured.save(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["part_of"] for row in rows] == ["", "Lesion", "Lesion", "Lesion"]
    for column in ("volume_ml", "subregion_volume_ml"):
        total_ml = sum(float(row[column] or 0) for row in rows)
        assert total_ml == pytest.approx(measured.totals["lesion_volume_ml"])
    component_count = sum(ndimage.label(labels == v, np.ones((3, 3, 3)))[1] for v in (1, 2, 4))
    separate = delineo.measure(outlines, min_lesion_mm=0, separate_classes=True)
    assert len(separate.objects) == component_count


@pytest.mark.parametrize("outer", ["Liver", "PTV", "Whole tumour", "Leber"])
def test_a_nested_structure_counts_once_in_the_totals(annotation, outer):
    import_masks(annotation, {outer: make_ball(20), "Tumour": make_ball(10)})
    measures = measure_volume(annotation, MR_VOXELS)
    totals = summarise_totals(measures)
    assert totals["outlined_volume_ml"] == pytest.approx(make_ball(20).sum() / 1000)
    expected_ml = make_ball(10 if outer == "Liver" else 20).sum() / 1000
    assert totals["lesion_volume_ml"] == pytest.approx(expected_ml)
    assert (
        f"of {expected_ml:.3g} ml"
        in build_volume_sections(measures, MR_VOXELS, None, None)[0].headline
    )


def test_adjacent_lesions_with_their_own_labels_stay_apart(annotation):
    first = make_ball(10)
    import_masks(annotation, {"Label 1": first, "Label 2": make_ball(10, (30, 32, 49)) & ~first})
    assert list_names(annotation) == ["Label 1", "Label 2"]


@needs_shared
def test_the_tumours_of_a_numbered_ct_mask_are_no_subregions_of_its_liver():
    image = delineo.open(DATA / "ct/lits_hu/images/lits_046.nii.gz")
    outlines = delineo.load(DATA / "ct/lits_hu/labels/lits_046.nii.gz", image)
    measured = delineo.measure(outlines)
    objects = measured.objects
    assert measured.totals["unidentified_classes"] == ["Label 1", "Label 2"]
    assert measured.overview[1].startswith(f"{len(objects)} outlines, of ")
    assert {each["class"] for each in objects} == {"Label 1", "Label 2"}
    assert not any(each["subregions"] for each in objects)


def test_specks_are_reported_apart_unless_drawn_joined_or_counted(annotation):
    proposal, dot = make_ball(10) | make_ball(2, (10, 10, 90)), np.zeros(SHAPE, bool)
    proposal[5, 5, 5] = proposal[50, 50, 90:93] = dot[40, 5, 100] = True
    add_model_run(annotation, proposal)
    paint_mask(annotation, dot)
    totals = summarise_totals(measure_volume(annotation, None))
    assert (totals["lesion_count"], totals["speck_count"]) == (3, 2)
    assert totals["speck_volume_ml"] == pytest.approx(0.004)

    listed = lesions.list_lesions(annotation)
    assert (
        lesions.name_lesions(listed, annotation.classes.get_classes_by_id())[-1]
        == "Tumour: 2 specks"
    )
    lesions.join_lesions(annotation, [listed[0], listed[-1]])
    assert [each.speck_count for each in lesions.list_lesions(annotation)] == [0, 0, 0]
    annotation.history.undo()
    write_counting_rules(annotation.history, CountingRules(min_lesion_mm=0))
    assert len(list_names(annotation)) == 5
    with pytest.raises(DelineoError, match="minimum lesion size"):
        CountingRules(min_lesion_mm=float("nan"))


def test_a_lesion_of_several_classes_is_split_and_deleted_whole(annotation):
    core = make_ball(8) | make_ball(8, (30, 32, 58))
    oedema = (make_ball(14) | make_ball(14, (30, 32, 58))) & ~core
    import_masks(annotation, {"Oedema": oedema, "Tumour": core})
    (lesion,) = lesions.list_lesions(annotation)
    (finding,) = measure_volume(annotation, None).findings
    assert (finding.label.name, finding.longest_diameter) == ("Tumour", pytest.approx(17, abs=0.2))
    assert lesion.volume_ml == pytest.approx((core | oedema).sum() / 1000)
    section = Section(VolumeFrame(annotation.volume), 0, (30, 32, 45))
    lesions.split_lesion(annotation, section, np.array([10.0, 45.5]), np.array([55.0, 45.5]))
    assert list_names(annotation) == ["Lesion 1", "Lesion 2"]
    lesions.delete_lesions(annotation, lesions.list_lesions(annotation)[:1])
    (remaining,) = lesions.list_lesions(annotation)
    assert len(remaining.subregions) == 2 and remaining.box[2].start == 46
