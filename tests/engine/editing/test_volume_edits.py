from dataclasses import replace

import numpy as np
import pytest
import shapely

from delineo_engine.algorithms import volume_strokes
from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.algorithms.volume_resampling import resample_volume
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.frame import Section, VolumeFrame
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.editing import volume_edits
from delineo_engine.editing.cleanup import CleanupOperation
from delineo_engine.editing.volume_crf import refine_class
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.lesions import grouping as lesions
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from phantoms import (
    OBLIQUE,
    make_geometry,
    make_tilted_geometry,
    make_uneven_geometry,
    write_dicom_series,
)

SHAPE = (24, 60, 70)
MIDDLE = (12, 30, 35)
TUMOUR, LIVER = 5, 6
GRIDS = {
    "plain": make_geometry(24),
    "oblique": make_geometry(24, OBLIQUE),
    "tilted": make_tilted_geometry(24),
    "uneven": make_uneven_geometry(24),
}


def series(directory, geometry=GRIDS["plain"], voxels=None):
    write_dicom_series(directory, np.zeros(SHAPE) if voxels is None else voxels, geometry)
    return open_volumes(directory)[0]


def compute_points_lps(geometry, shape=SHAPE):
    return geometry.index_to_lps(np.moveaxis(np.indices(shape), 0, -1))


def make_ball(radius_mm, voxel=MIDDLE, geometry=GRIDS["plain"]):
    points = compute_points_lps(geometry)
    return np.linalg.norm(points - points[voxel], axis=-1) <= radius_mm


def to_dense(box, mask):
    return Segment("", None, box, mask).to_dense_mask(SHAPE)


@pytest.fixture
def scan(project, tmp_path):
    return VolumeAnnotation(project, series(tmp_path / "series"))


def paint_mask(scan, mask, class_id=TUMOUR, erase=False):
    scan.paint_voxels("paint", class_id, scan.whole_box, mask, erase)


def read_mask(scan, class_id=TUMOUR):
    return scan.masks.read_mask(class_id, scan.whole_box)


@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize("axis", range(3))
def test_a_brush_is_round_in_the_patient_on_every_grid(tmp_path, name, axis):
    frame = VolumeFrame(series(tmp_path, GRIDS[name]))
    section = Section(frame, axis, MIDDLE)
    path = np.array(frame.to_mm(MIDDLE))[None, section.in_plane_axes]
    sphere = to_dense(*volume_strokes.rasterize_brush_stroke(section, path, 9.3, sphere=True))
    assert np.array_equal(sphere, make_ball(9.3, geometry=GRIDS[name]))
    disc = to_dense(*volume_strokes.rasterize_brush_stroke(section, path, 9.3, sphere=False))
    assert np.array_equal(
        disc, to_dense(section.box, section.embed_plane(section.extract_plane(sphere[section.box])))
    )
    outline = to_dense(
        *volume_strokes.rasterize_polygon(section, shapely.Point(path[0]).buffer(9.3, 64))
    )
    assert compute_dice(outline, disc) > 0.99


def test_a_brush_thinner_than_a_slice_still_paints_and_one_off_the_edge_does_not_fail(scan):
    section = Section(VolumeFrame(scan.volume), 1, MIDDLE)
    line = to_dense(
        *volume_strokes.rasterize_brush_stroke(
            section, np.array([[26.1, 8.0], [26.1, 16.0]]), 0.25, False
        )
    )
    assert np.argwhere(line).tolist() == [[10, 30, column] for column in range(10, 21)]
    for sphere in (False, True):
        assert not volume_strokes.rasterize_brush_stroke(
            section, np.array([[-90.0, 400.0]]), 5, sphere
        )[1].any()


def test_fill_stays_inside_a_closed_outline_and_refuses_an_open_one():
    ring = (make_ball(14) & ~make_ball(11))[12]
    assert np.array_equal(volume_strokes.flood_fill(ring, (30, 35), erase=False), make_ball(11)[12])
    ring[30, :35] = False
    with pytest.raises(DelineoError, match="not closed"):
        volume_strokes.flood_fill(ring, (30, 35), erase=False)


def test_each_cleanup_uses_millimetres_and_is_one_step(scan):
    paint_mask(scan, (make_ball(12) & ~make_ball(3)) | make_ball(1, (2, 3, 3)))
    for operation, size, radius in [
        (CleanupOperation.REMOVE_ISLANDS, 4, 12),
        (CleanupOperation.FILL_HOLES, 0, 12),
        (CleanupOperation.GROW, 5, 16.5),
        (CleanupOperation.SHRINK, 8, 9),
    ]:
        volume_edits.clean_up_mask(scan, TUMOUR, operation, size).apply(scan)
        assert compute_dice(read_mask(scan), make_ball(radius)) > 0.93
        assert not read_mask(scan)[2, 3, 3]
    assert read_mask(scan)[MIDDLE]
    assert [scan.history.undo() for _ in range(2)] == ["shrink", "grow"]


def test_paint_keeps_out_of_a_locked_class(scan):
    paint_mask(scan, make_ball(6), LIVER)
    scan.classes.update_class(replace(scan.classes.get_classes_by_id()[LIVER], locked=True))
    paint_mask(scan, make_ball(10))
    assert np.array_equal(read_mask(scan), make_ball(10) & ~make_ball(6))
    with pytest.raises(DelineoError, match="locked"):
        paint_mask(scan, make_ball(10), LIVER, erase=True)


def test_the_crf_moves_a_models_outline_but_not_a_persons_corrections(scan):
    voxels = 100 * make_ball(13) + np.random.default_rng(0).normal(0, 8, SHAPE)
    with scan.history.record_step("run"):
        run = scan.runs.start_run(
            "model", "1", TUMOUR, RunSettings(box=[(0, side) for side in SHAPE], kind="lesion")
        )
        scan.runs.add_results(
            run, scan.masks.encode_run_chunks(TUMOUR, scan.whole_box, make_ball(13, (12, 31, 38)))
        )
    added, erased = make_ball(2, (12, 30, 54)), make_ball(2, (12, 30, 22))
    paint_mask(scan, added)
    paint_mask(scan, erased, erase=True)
    before = compute_dice(read_mask(scan), make_ball(13))
    refine_class(scan, voxels, TUMOUR).apply(scan)
    assert compute_dice(read_mask(scan), make_ball(13)) > max(before + 0.05, 0.95)
    assert read_mask(scan)[added].all()
    assert not read_mask(scan)[erased].any()


def test_lesions_are_listed_joined_and_split_without_changing_the_mask(scan):
    mask = make_ball(10) | make_ball(5, (4, 10, 10))
    paint_mask(scan, mask)
    large, small = lesions.list_lesions(scan)
    assert (large.centre_zyx, small.centre_zyx) == (MIDDLE, (4, 10, 10))
    assert large.volume_ml == pytest.approx(4 / 3 * np.pi, rel=0.03)
    lesions.join_lesions(scan, [large, small])
    (both,) = lesions.list_lesions(scan)
    assert both.volume_ml == pytest.approx(large.volume_ml + small.volume_ml)
    scan.history.undo()
    lesions.split_lesion(
        scan,
        Section(VolumeFrame(scan.volume), 0, MIDDLE),
        np.array([10, 28.3]),
        np.array([60, 28.3]),
    )
    sizes = [each.volume_ml for each in lesions.list_lesions(scan)]
    assert sizes == pytest.approx(
        [large.volume_ml / 2, large.volume_ml / 2, small.volume_ml], rel=0.08
    )
    assert np.array_equal(read_mask(scan), mask)


@pytest.mark.parametrize("name", GRIDS)
def test_resampled_sequence_keeps_its_patient_position(tmp_path, name):
    def ramp(geometry, shape=SHAPE):
        return compute_points_lps(geometry, shape) @ [30, -20, 10]

    source = series(tmp_path / "source", GRIDS[name], ramp(GRIDS[name]).round())
    small = make_geometry(5, OBLIQUE.T, (1, 1, 1), GRIDS[name].index_to_lps(np.array(MIDDLE)))
    target = series(tmp_path / "target", small, np.zeros((5, 6, 7)))
    assert (
        abs(resample_volume(source, target, lambda _: None) - ramp(small, target.shape)).max()
        <= 1.5
    )
