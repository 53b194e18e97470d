"""Masks round-trip at the same positions, with Delineo's readers and independent ones."""

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import shapely
import SimpleITK as sitk

import phantoms
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.io.images.volume_writer import write_volume
from phantoms import SHAPE, make_geometry

GRID_FILES = [".nii", ".nii.gz", ".nrrd", ".seg.nrrd"]
DICOM_FILES = [".dcm", ".rtss.dcm"]
AXES = [*phantoms.AXIS_ORDERS_AND_FLIPS, phantoms.OBLIQUE, -phantoms.OBLIQUE]


def make_segments(seed=0, overlapping=False):
    """Return four segments: random noise, an island in a ring, a corner voxel and an empty mask."""
    rng = np.random.default_rng(seed)
    ring, voxel, empty = np.zeros((3, *SHAPE), bool)
    ring[2:4, 3:10, 1:8] = True
    ring[2:4, 4:9, 2:7] = False
    ring[2, 6, 4] = voxel[-1, -1, -1] = True
    speckle = (rng.random(SHAPE) < 0.45) & (overlapping | ~(ring | voxel))
    masks = {"Läsion 肝": speckle, "Liver": ring, "tumour: 1": voxel, "empty": empty}
    return [
        Segment.from_dense_mask(name, f"#{rng.bytes(3).hex()}", mask)
        for name, mask in masks.items()
    ]


def create_series(directory, geometry):
    phantoms.write_dicom_series(directory / "series", phantoms.make_noise(), geometry)
    (volume,) = open_volumes(directory / "series")
    return volume


def write_mask(path, segments, volume):
    assert write_segments(path, segments, volume, overwrite=True) == []
    return path


def summarize_segments(segments):
    return [(s.name, s.colour, np.argwhere(s.to_dense_mask(SHAPE)).tolist()) for s in segments]


def is_round_trip_exact(path, segments, volume):
    actual, warnings = read_segments(write_mask(path, segments, volume), volume)
    return (summarize_segments(actual), warnings) == (summarize_segments(segments), [])


def has_same_points(a, b):
    if len(a) != len(b):
        return False
    return not len(a) or np.linalg.norm(np.array(a)[:, None] - b, axis=2).min(axis=0).max() < 0.01


def get_points_lps(segment, volume):
    return volume.geometry.index_to_lps(np.argwhere(segment.to_dense_mask(volume.shape)))


def get_itk_points_lps(image, mask):
    return [image.TransformIndexToPhysicalPoint(zyx[::-1]) for zyx in np.argwhere(mask).tolist()]


def matches_itk(path, segments, volume):
    image = sitk.ReadImage(path)
    labels = sitk.GetArrayFromImage(image).reshape(*SHAPE, -1)
    return all(
        has_same_points(
            get_itk_points_lps(image, (labels == value).any(axis=-1)), get_points_lps(s, volume)
        )
        for value, s in enumerate(segments, 1)
    )


@pytest.mark.parametrize("seed", range(len(AXES)))
def test_grid_files_round_trip_in_every_axis_order_and_flip(seed, tmp_path):
    geometry = make_geometry(axes=AXES[seed])
    (volume,) = open_volumes(
        phantoms.write_nifti(tmp_path / "a.nii", phantoms.make_noise(), geometry)
    )
    for suffix in GRID_FILES:
        path, segments = tmp_path / f"mask{suffix}", make_segments(seed, suffix == ".seg.nrrd")
        assert is_round_trip_exact(path, segments, volume)
        assert matches_itk(path, segments, volume)
    header = nibabel.load(tmp_path / "mask.nii").header
    assert np.allclose(header.get_qform(), header.get_sform(), atol=1e-3)


@pytest.mark.parametrize("seed", range(len(AXES)))
def test_dicom_files_round_trip_in_every_axis_order_and_flip(seed, tmp_path):
    volume = create_series(tmp_path, make_geometry(axes=AXES[seed]))
    for suffix in DICOM_FILES:
        assert is_round_trip_exact(
            tmp_path / f"mask{suffix}", make_segments(seed, overlapping=seed % 2), volume
        )


@pytest.mark.parametrize("axes", phantoms.AXIS_ORDERS_AND_FLIPS)
def test_mask_is_matched_by_geometry_and_not_by_array_order(axes, tmp_path):
    volume = create_series(tmp_path, make_geometry(axes=phantoms.OBLIQUE))
    segment, permutation = make_segments()[0], np.eye(4)
    permutation[:3, :3] = axes
    permutation[:3, 3] = (axes.sum(axis=1) < 0) * (np.array(SHAPE[::-1]) - 1)
    xyz = segment.to_dense_mask(SHAPE).T.astype(np.uint8)
    xyz = np.flip(xyz, np.flatnonzero(axes.sum(axis=1) < 0)).transpose(np.abs(axes).argmax(axis=0))
    geometry = type(volume.geometry).from_affine(
        volume.geometry.xyz_to_lps @ permutation, xyz.shape[2]
    )
    (actual,), warnings = read_segments(
        phantoms.write_nifti(tmp_path / "turned.nii", xyz.T, geometry), volume
    )
    assert warnings == []
    assert np.array_equal(actual.to_dense_mask(SHAPE), segment.to_dense_mask(SHAPE))


@pytest.mark.parametrize("suffix", DICOM_FILES)
@pytest.mark.parametrize(
    "geometry", [phantoms.make_tilted_geometry(), phantoms.make_uneven_geometry()]
)
def test_dicom_masks_round_trip_on_tilted_and_uneven_series(geometry, suffix, tmp_path):
    assert is_round_trip_exact(
        tmp_path / f"mask{suffix}",
        make_segments(overlapping=True),
        create_series(tmp_path, geometry),
    )


def test_nrrd_mask_round_trips_on_tilted_series(tmp_path):
    volume = create_series(tmp_path, phantoms.make_tilted_geometry())
    assert is_round_trip_exact(tmp_path / "mask.nrrd", make_segments(), volume)
    assert matches_itk(tmp_path / "mask.nrrd", make_segments(), volume)


@pytest.mark.parametrize("overlapping", [False, True])
@pytest.mark.parametrize("axes", [AXES[0], AXES[13], phantoms.OBLIQUE])
def test_highdicom_reads_same_voxel_positions_from_seg(axes, overlapping, tmp_path):
    volume, segments = (
        create_series(tmp_path, make_geometry(axes=axes)),
        make_segments(overlapping=overlapping),
    )
    seg = highdicom.seg.segread(write_mask(tmp_path / "seg.dcm", segments, volume))
    uids = [frame.tags.get_code("SOPInstanceUID") for frame in volume.voxels.frames]
    by_image = seg.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)
    by_position = seg.get_volume()
    for index, segment in enumerate(segments):
        assert np.array_equal(by_image[..., index], segment.to_dense_mask(SHAPE))
        points = by_position.map_indices_to_reference(np.argwhere(by_position.array[..., index]))
        assert has_same_points(points, get_points_lps(segment, volume))
    kinds = [item.SegmentedPropertyTypeCodeSequence[0].CodeMeaning for item in seg.SegmentSequence]
    assert kinds == ["Tissue", "Liver", "Neoplasm", "Tissue"]


def test_contours_enclose_same_voxels_in_shapely(tmp_path):
    volume, segment = create_series(tmp_path, make_geometry()), make_segments()[0]
    dataset = pydicom.dcmread(write_mask(tmp_path / "a.rtss.dcm", [segment], volume))
    x, y, z = np.moveaxis(
        volume.geometry.index_to_lps(np.moveaxis(np.indices(SHAPE), 0, -1)), -1, 0
    )
    inside = np.zeros(SHAPE, bool)
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        points = np.reshape(contour.ContourData, (-1, 3))
        within = shapely.contains_xy(shapely.Polygon(points[:, :2]), x, y)
        inside ^= within & np.isclose(z, points[0, 2])
    assert np.array_equal(inside, segment.to_dense_mask(SHAPE))


@pytest.mark.parametrize("suffix", GRID_FILES + DICOM_FILES)
def test_empty_mask_round_trips(suffix, tmp_path):
    volume, path = create_series(tmp_path, make_geometry()), tmp_path / f"mask{suffix}"
    assert is_round_trip_exact(path, make_segments()[-1:], volume)
    assert is_round_trip_exact(path, [], volume)
    if suffix != ".rtss.dcm":
        assert not sitk.GetArrayFromImage(sitk.ReadImage(path)).any()


@pytest.mark.parametrize("suffix", GRID_FILES + DICOM_FILES)
def test_single_slice_mask_round_trips(suffix, tmp_path):
    phantoms.write_dicom_series(
        tmp_path / "one", phantoms.make_noise()[:1], make_geometry(1, phantoms.OBLIQUE)
    )
    (volume,) = open_volumes(tmp_path / "one")
    segment = Segment.from_dense_mask("Liver", None, make_segments()[0].to_dense_mask(SHAPE)[:1])
    assert is_round_trip_exact(tmp_path / f"mask{suffix}", [segment], volume)


@pytest.mark.parametrize("suffix", GRID_FILES)
def test_unknown_geometry_stays_unknown(suffix, tmp_path):
    volume = create_series(tmp_path, None)
    assert is_round_trip_exact(tmp_path / f"mask{suffix}", make_segments(), volume)
    assert open_volumes(tmp_path / f"mask{suffix}")[0].geometry is None


@pytest.mark.parametrize("suffix", [*GRID_FILES, ".rtss.dcm"])
def test_label_values_are_preserved_unless_duplicated(suffix, tmp_path):
    volume = create_series(tmp_path, make_geometry())
    segments = [
        Segment(s.name, None, s.box, s.mask, value)
        for s, value in zip(make_segments(), (300, 1, 300, None), strict=True)
    ]
    actual, _ = read_segments(write_mask(tmp_path / f"mask{suffix}", segments, volume), volume)
    assert [segment.value for segment in actual] == [300, 1, 2, 3]
    assert summarize_segments(actual) == summarize_segments(segments)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd"])
@pytest.mark.parametrize("slope", [1, 0.5])
def test_series_converts_to_an_image_that_itk_reads(suffix, slope, tmp_path):
    geometry, path = make_geometry(axes=phantoms.OBLIQUE), tmp_path / f"image{suffix}"
    phantoms.write_dicom_series(tmp_path, phantoms.make_noise(), geometry, RescaleSlope=slope)
    write_volume(path, open_volumes(tmp_path)[0], overwrite=False)
    image = sitk.ReadImage(path)
    assert np.array_equal(sitk.GetArrayFromImage(image), phantoms.make_noise() * slope)
    corner = image.TransformIndexToPhysicalPoint((10, 13, 5))
    assert corner == pytest.approx(geometry.index_to_lps((5, 13, 10)), abs=1e-3)
    assert b"Phantom" not in path.read_bytes()


@pytest.mark.parametrize("kind", ["FRACTIONAL", "LABELMAP"])
def test_compressed_highdicom_segs_are_read(kind, tmp_path):
    volume, liver = (
        create_series(tmp_path, make_geometry(axes=phantoms.OBLIQUE)),
        make_segments()[1],
    )
    reference_seg = highdicom.seg.segread(write_mask(tmp_path / "ours.dcm", [liver], volume))
    images = [pydicom.dcmread(path) for path in sorted(volume.source.iterdir())]
    blanks = ["PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyTime"]
    for image in images:
        image.update(dict.fromkeys(blanks, ""))
    pixels = (
        liver.to_dense_mask(SHAPE) * 0.6 if kind == "FRACTIONAL" else liver.to_dense_mask(SHAPE)
    )
    highdicom.seg.Segmentation(
        *(images, pixels, kind, [reference_seg.get_segment_description(1)]),
        *("1.2.3", 1, "1.2.4", 1, "maker", "model", "1", "1"),
        transfer_syntax_uid=pydicom.uid.RLELossless,
    ).save_as(tmp_path / "theirs.dcm")
    assert summarize_segments(
        read_segments(tmp_path / "theirs.dcm", volume)[0]
    ) == summarize_segments([liver])
