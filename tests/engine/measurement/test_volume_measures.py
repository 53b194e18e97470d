from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from delineo_engine.algorithms.intensity import compute_intensity_statistics
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.anatomy import is_organ_name
from delineo_engine.io.images.opening import open_image
from delineo_engine.lesions.pairing import suggest_pairs
from delineo_engine.measurement import follow_up
from delineo_engine.measurement.callipers import CalliperStore
from delineo_engine.measurement.case import measure_case
from delineo_engine.measurement.follow_up import Study
from delineo_engine.measurement.records import list_volume_objects
from delineo_engine.measurement.volume import FindingSource, measure_volume
from delineo_engine.storage.class_roles import set_organ
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from measured_shapes import SHAPE, add_model_run, create_ellipsoid_mask, create_study, paint_mask
from phantoms import (
    AXIS_ORDERS_AND_FLIPS,
    make_geometry,
    make_noise,
    make_tilted_geometry,
    write_dicom_series,
    write_nifti,
)


def create_uneven_grid(slices):
    even = make_geometry(slices)
    positions = even.positions_lps.copy()
    positions[:, 2] = np.cumsum(np.resize([1.0, 3.0, 2.0, 2.5], slices))
    return replace(even, positions_lps=positions)


def open_annotation(project, path):
    return VolumeAnnotation(project, open_image(path))


@pytest.mark.parametrize("make_grid", [make_geometry, make_tilted_geometry, create_uneven_grid])
def test_an_ellipsoid_has_its_true_sizes_on_any_stack(project, tmp_path, make_grid):
    geometry, shape = make_grid(26), (26, 60, 60)
    write_dicom_series(tmp_path / "ct", make_noise(shape), geometry)
    annotation = open_annotation(project, tmp_path / "ct")
    paint_mask(annotation, create_ellipsoid_mask(geometry, shape, (13, 30, 30), (17, 10, 22), 35))
    (actual,) = measure_volume(annotation, None).findings
    assert actual.lesion.volume_ml == pytest.approx(4 / 3 * np.pi * 17 * 10 * 22 / 1000, rel=0.02)
    assert (actual.longest_diameter, actual.perpendicular_diameter) == pytest.approx(
        (34, 20), abs=1.2
    )
    ends = geometry.index_to_lps(actual.callipers.ends_zyx)
    lengths = np.linalg.norm(ends[::2] - ends[1::2], axis=1)
    assert lengths == pytest.approx(
        (actual.longest_diameter, actual.perpendicular_diameter), abs=1e-3
    )


@pytest.mark.parametrize("axes", AXIS_ORDERS_AND_FLIPS[3::9])
def test_the_plane_is_axial_however_the_voxels_are_stored(project, tmp_path, axes):
    geometry, shape = make_geometry(44, axes, (1.0, 1.2, 1.4)), (44, 50, 56)
    annotation = open_annotation(
        project, write_nifti(tmp_path / "a.nii", make_noise(shape), geometry)
    )
    paint_mask(annotation, create_ellipsoid_mask(geometry, shape, (22, 25, 28), (15, 8, 24)))
    measures = measure_volume(annotation, None)
    assert measures.plane == "axial"
    (actual,) = measures.findings
    assert (actual.longest_diameter, actual.perpendicular_diameter) == pytest.approx(
        (30, 16), abs=1.4
    )


def test_thick_coronal_slices_are_measured_as_they_were_scanned(project, tmp_path):
    geometry = make_geometry(9, np.eye(3)[:, (0, 2, 1)], (0.8, 0.8, 5))
    write_dicom_series(tmp_path / "mr", make_noise((9, 70, 60)), geometry, "MR")
    annotation = open_annotation(project, tmp_path / "mr")
    paint_mask(annotation, create_ellipsoid_mask(geometry, (9, 70, 60), (4, 35, 30), (15, 8, 24)))
    measures = measure_volume(annotation, None)
    assert (measures.plane, measures.intensity_unit) == ("coronal", None)
    assert measures.findings[0].longest_diameter == pytest.approx(48, abs=0.9)


def test_volume_and_intensities_match_simpleitk(project, tmp_path):
    geometry, voxels = make_geometry(SHAPE[0]), make_noise(SHAPE)
    path = write_nifti(tmp_path / "a.nii", voxels, geometry)
    mask = create_ellipsoid_mask(geometry, SHAPE, (6, 30, 40), (14, 9, 11), 20)
    paint_mask(annotation := open_annotation(project, path), mask)
    (actual,) = measure_volume(annotation, voxels).findings
    image, labels = sitk.ReadImage(path), sitk.GetImageFromArray(mask.astype(np.uint8))
    labels.CopyInformation(image)
    (other := sitk.LabelIntensityStatisticsImageFilter()).Execute(labels, image)
    assert actual.lesion.volume_ml == pytest.approx(other.GetPhysicalSize(1) / 1000)
    intensity = actual.intensity
    assert (intensity.mean, intensity.sd, intensity.min, intensity.max) == pytest.approx(
        [getattr(other, f"Get{s}")(1) for s in ("Mean", "StandardDeviation", "Minimum", "Maximum")],
        rel=1e-3,
    )
    assert compute_intensity_statistics(np.array([np.nan, 1, 3])).mean == 2
    assert compute_intensity_statistics(np.array([np.nan])) is None


def test_unknown_geometry_gives_no_millimetres(project, tmp_path):
    write_dicom_series(tmp_path / "ct", make_noise(), None)
    annotation = open_annotation(project, tmp_path / "ct")
    mask = np.zeros(annotation.volume.shape, bool)
    mask[2, 3, 1:9] = True
    paint_mask(annotation, mask)
    (record,) = list_volume_objects(measure_volume(annotation, None))
    assert (record["volume_ml"], record["longest_diameter_mm"]) == (None, None)
    assert (record["voxels"], record["longest_diameter_px"]) == (8, 8)


def test_one_slice_of_unknown_thickness_has_a_diameter_but_no_volume(project, tmp_path):
    write_dicom_series(
        tmp_path / "ct", make_noise((1, 9, 9)), make_geometry(1), SliceThickness=None
    )
    paint_mask(annotation := open_annotation(project, tmp_path / "ct"), np.ones((1, 9, 9), bool))
    (actual,) = measure_volume(annotation, None).findings
    assert actual.lesion.volume_ml is None and actual.longest_diameter > 9.9


def test_organ_is_one_finding_without_diameter_unless_reclassified(project, tmp_path):
    annotation = create_study(project, tmp_path / "ct", [])
    mask = np.zeros(SHAPE, bool)
    mask[2:6, 5:15, 5:15] = mask[2:6, 5:15, 50:55] = True
    paint_mask(annotation, mask, "Kidneys")
    (actual,) = measure_volume(annotation, None).findings
    assert actual.callipers is None
    assert actual.lesion.volume_ml == pytest.approx(600 * 0.8 * 1.1 * 2.5 / 1000)
    set_organ(annotation, actual.label, False)
    assert [each.name for each in measure_volume(annotation, None).lesions] == [
        *("Kidneys 1", "Kidneys 2")
    ]
    assert all(map(is_organ_name, ["Liver", "lung_left", "Pancreas", "Parotid_L", "uterus"]))
    assert not any(map(is_organ_name, ["Liver tumour", "Kidney cyst", "Label 1", "GTV", ""]))


def test_model_output_is_marked_until_it_is_reviewed(project, tmp_path):
    annotation = create_study(project, tmp_path / "ct", [((3, 10, 10), 4)])
    geometry = annotation.volume.geometry
    large, small = (
        create_ellipsoid_mask(geometry, SHAPE, (7, 40, x), r) for x, r in ((30, 9), (70, 6))
    )
    add_model_run(annotation, large | small)
    paint_mask(annotation, create_ellipsoid_mask(geometry, SHAPE, (7, 40, 77), 2), erase=True)

    def list_states():
        return [(f.source, f.is_unreviewed) for f in measure_volume(annotation, None).findings]

    assert list_states() == [
        (FindingSource.MODEL, True),
        (FindingSource.EDITED, True),
        (FindingSource.HAND, False),
    ]
    assert measure_volume(annotation, None).warnings[0].startswith("2 of 3 outlines are model")
    annotation.mark_reviewed((slice(0, 14), slice(0, 70), slice(0, 50)))
    assert [unreviewed for _, unreviewed in list_states()] == [False, True, False]
    annotation.history.undo()
    annotation.apply_verdict(Verdict.ACCEPTED)
    assert measure_volume(annotation, None).warnings == []
    annotation.apply_verdict(Verdict.REJECTED)
    assert "rejected" in measure_volume(annotation, None).warnings[0]


def test_manual_callipers_are_undoable_and_invalidated_by_edits(project, tmp_path):
    annotation = create_study(project, tmp_path / "ct", [((7, 35, 50), 10), ((3, 10, 10), 4)])
    store = CalliperStore(annotation.history, annotation.volume)

    def measure_first_finding():
        return measure_volume(annotation, None).findings[0]

    lesion, automatic = measure_first_finding().lesion, measure_first_finding().callipers
    moved = store.move_endpoint(lesion, automatic, 0, np.array([7, 35, 40]))
    moved = store.move_endpoint(lesion, moved, 1, np.array([7, 35, 60]))
    assert moved.diameters.perpendicular == pytest.approx(20, abs=1.1)
    moved = store.move_endpoint(lesion, moved, 2, np.array([7, 30, 45]))
    assert moved.ends_zyx[2:, 2] == pytest.approx([45, 45])
    assert store.move_endpoint(lesion, moved, 0, moved.ends_zyx[1]) is moved
    store.save_callipers(lesion, moved)
    assert (
        measure_first_finding().longest_diameter,
        measure_first_finding().callipers.is_manual,
    ) == (
        pytest.approx(16),
        True,
    )

    dot = np.zeros(SHAPE, bool)
    dot[3, 10, 10] = True
    paint_mask(annotation, dot, erase=True)
    assert measure_first_finding().callipers.is_manual
    paint_mask(annotation, np.roll(dot, (4, 25, 40), (0, 1, 2)), erase=True)
    assert not measure_first_finding().callipers.is_manual
    annotation.history.undo()
    assert measure_first_finding().callipers.is_manual
    store.reset_callipers(lesion)
    assert measure_first_finding().longest_diameter == automatic.diameters.longest

    assert store.measure_on_slice(lesion, 10).diameters.longest == pytest.approx(13.2, abs=1.2)
    with pytest.raises(DelineoError, match="not on this slice"):
        store.measure_on_slice(lesion, 0)


@pytest.mark.parametrize("seed", range(5))
def test_lesion_pairing_is_translation_invariant(seed):
    rng = np.random.default_rng(seed)
    lesions = np.column_stack([rng.uniform(-150, 150, (8, 3)), rng.uniform(3, 12, 8)])
    now = lesions[:0:-1] + np.append(rng.uniform(-500, 500, 3), 1) + rng.normal(0, 1, (7, 4))
    assert suggest_pairs(lesions[:7], now, [np.zeros(3)]) == [(i, 7 - i) for i in range(1, 7)]
    assert suggest_pairs(lesions[:1], now[:1], [np.zeros(3)]) == []


@pytest.fixture
def two_studies(project, tmp_path):
    """One lesion has grown, one has shrunk, one has vanished and one is new."""
    spheres = [((7, 18, 20), 8), ((7, 50, 80), 7), ((7, 55, 15), 4)]
    before = create_study(project, tmp_path / "before", spheres, StudyDate="20240101")
    spheres = [((7, 19, 22), 12), ((7, 51, 82), 5), ((7, 10, 85), 3)]
    moved = make_geometry(SHAPE[0], origin_lps=(80, -40, -900))
    return before, create_study(project, tmp_path / "now", spheres, moved, StudyDate="20240301")


def compare_annotations(project, before, now):
    studies = [Study(project.add_case(a.volume), measure_volume(a, None)) for a in (before, now)]
    return follow_up.compare_studies(*studies, now.history)


def list_statuses(comparison):
    return [str(each.status) for each in comparison.changes]


def test_only_confirmed_pairs_have_a_change(project, two_studies):
    before, now = two_studies
    actual = compare_annotations(project, before, now)
    assert list_statuses(actual) == ["suggested", "suggested", "new", "vanished"]
    assert actual.diameter_sums_mm is None and actual.changes[0].diameter_percent is None
    assert (actual.interval_days, len(actual.warnings)) == (60, 1)
    grown, shrunk, new, vanished = actual.changes
    earlier = actual.earlier.case
    follow_up.record_pair_decisions(now.history, earlier, [(grown.earlier, grown.current)], True)
    follow_up.record_pair_decisions(now.history, earlier, [(shrunk.earlier, shrunk.current)], False)
    actual = measure_case(project, now).comparison
    assert list_statuses(actual) == ["confirmed", "new", "new", "vanished", "vanished"]
    assert actual.changes[0].diameter_percent == pytest.approx(50, abs=5)
    assert actual.changes[0].volume_percent == pytest.approx(237.5, rel=0.08)

    paint_mask(now, create_ellipsoid_mask(now.volume.geometry, SHAPE, (7, 19, 22), 16))
    assert compare_annotations(project, before, now).changes[0].diameter_percent == pytest.approx(
        100, abs=7
    )
    follow_up.record_pair_decisions(now.history, earlier, [(grown.earlier, new.current)], True)
    assert list_statuses(compare_annotations(project, before, now))[:3] == [
        "new",
        "new",
        "confirmed",
    ]
    now.history.undo()
    assert list_statuses(compare_annotations(project, before, now))[0] == "confirmed"
    with pytest.raises(DelineoError, match="one partner"):
        pairs = [(vanished.earlier, new.current), (vanished.earlier, shrunk.current)]
        follow_up.record_pair_decisions(now.history, earlier, pairs, True)


def test_only_an_earlier_study_of_the_same_patient_is_compared(project, two_studies, tmp_path):
    create_study(
        project, tmp_path / "other", [((7, 18, 20), 8)], PatientID="2", StudyDate="20230101"
    )
    before, now = (project.add_case(each.volume) for each in two_studies)
    assert follow_up.list_earlier_cases(project, now) == [before]
    assert follow_up.list_earlier_cases(project, before) == []
    follow_up.set_earlier_case(two_studies[1].history, before)
    (tmp_path / "before").rename(tmp_path / "gone")
    assert "cannot be opened" in measure_case(project, two_studies[1]).warnings[-1]
    project.set_patient_key(before, "somebody else")
    assert follow_up.get_earlier_case(project, now, two_studies[1].history) is None
