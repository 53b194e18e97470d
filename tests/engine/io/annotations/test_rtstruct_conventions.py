"""Structure sets as other programs write them."""

import cv2
import numpy as np
import pydicom
import pytest

import phantoms
from delineo_engine.io.annotations.volumes.dicom_source import build_dataset
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.images.open_volume import open_volumes

SHAPE = (12, 20, 20)


@pytest.fixture
def volume(tmp_path):
    geometry = phantoms.make_geometry(SHAPE[0], phantoms.OBLIQUE)
    phantoms.write_dicom_series(tmp_path / "series", phantoms.make_noise(SHAPE), geometry)
    return open_volumes(tmp_path / "series")[0]


def read_contours(volume, rings_zyx, kind="CLOSED_PLANAR", manufacturer="Other", roi_number=1):
    """The mask and the warnings of a file whose one ROI has these rings of voxel indices."""
    path = volume.source.parent / "a.rtss.dcm"
    write_segments(path, [], volume, overwrite=True)
    dataset = pydicom.dcmread(path)
    dataset.Manufacturer, dataset.StructureSetROISequence[0].ROIName = manufacturer, "roi"
    dataset.ROIContourSequence[0].ReferencedROINumber = roi_number
    dataset.ROIContourSequence[0].ContourSequence = [
        build_dataset(
            ContourGeometricType=kind,
            ContourData=volume.geometry.index_to_lps(ring).round(3).ravel().tolist(),
        )
        for ring in rings_zyx
    ]
    dataset.save_as(path)
    segments, warnings = read_segments(path, volume)
    return segments[0].to_dense_mask(SHAPE) if segments else None, warnings


def build_square(k, low=3.5, high=9.5):
    return np.array([(k, low, low), (k, low, high), (k, high, high), (k, high, low)])


@pytest.mark.parametrize("seed", range(5))
def test_opencv_contours_rasterize_to_their_source_mask(seed, volume):
    rng = np.random.default_rng(seed)
    expected = rng.random(SHAPE) < rng.uniform(0.1, 0.9)
    rings = [
        np.insert(contour[:, 0, ::-1], 0, k, axis=1)
        for k, mask in enumerate(expected.astype(np.uint8))
        for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    ]
    actual, warnings = read_contours(volume, rings)
    assert warnings == []
    assert np.array_equal(actual, expected)


def test_regular_step_is_interpolated_unless_delineo_wrote_it(volume):
    rings = [build_square(2), build_square(4), build_square(6, 1.5, 11.5)]
    mask, (warning,) = read_contours(volume, rings)
    counts = mask.sum(axis=(1, 2)).tolist()
    assert counts[:5] + counts[6:8] == [0, 0, 36, 36, 36, 100, 0]
    assert 36 < counts[5] < 100
    assert "2 were interpolated" in warning
    mask, warnings = read_contours(volume, rings, manufacturer="Delineo")
    assert (mask.sum(), warnings) == (172, [])


def test_irregular_gap_stays_empty(volume):
    mask, warnings = read_contours(volume, [build_square(k) for k in (1, 2, 5, 6)])
    assert (mask.sum(), warnings) == (4 * 36, [])


@pytest.mark.parametrize(
    ("planes", "expected_slices"),
    [
        (np.arange(2, 5.1, 0.2), [2, 3, 4, 5]),
        ([2.4, 3.4, 4.4, 8.4, 9.4], [2, 3, 4, 8, 9]),
        ([2.5, 4.5], [2, 3, 4, 5]),
    ],
)
def test_contours_on_planes_of_another_series_are_resampled(planes, expected_slices, volume):
    mask, (warning,) = read_contours(volume, list(map(build_square, planes)))
    assert mask.sum(axis=(1, 2)).tolist() == [36 * (k in expected_slices) for k in range(SHAPE[0])]
    assert "resampled" in warning


def test_contours_perpendicular_to_slices_are_resampled(volume):
    mask, (warning,) = read_contours(volume, [build_square(k)[:, ::-1] for k in range(5, 9)])
    assert mask.sum() == mask[4:10, 4:10, 5:9].sum() == 6 * 6 * 4
    assert "resampled" in warning


def test_duplicate_contour_is_filled_once(volume):
    assert read_contours(volume, [build_square(2)] * 2)[0].sum() == 36


def test_roi_smaller_than_a_voxel_is_retained(volume):
    mask, (warning,) = read_contours(volume, [build_square(2, 4.1, 4.4)])
    assert np.argwhere(mask).tolist() == [[2, 4, 4]]
    assert "nearest voxel" in warning


def test_skipped_contours_are_reported_with_count_and_roi(volume):
    mask, warnings = read_contours(volume, [build_square(2), build_square(3)], "OPEN_PLANAR")
    assert mask is None
    assert warnings == ["'roi' has 2 contour(s) of type OPEN_PLANAR, which were left out."]
    _, (warning,) = read_contours(volume, [build_square(2)], roi_number=7)
    assert "ROI 7" in warning
