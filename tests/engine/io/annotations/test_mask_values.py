"""Float labels, fractional SEG, SEG without positions, and overlapping segments as NIfTI."""

import nibabel
import numpy as np
import pydicom
import pytest

import phantoms
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.annotations.probability_maps import read_probabilities
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.files import write_atomically
from delineo_engine.io.images.open_volume import open_volumes
from phantoms import SHAPE, make_geometry, make_noise


@pytest.fixture
def volume(tmp_path):
    phantoms.write_dicom_series(tmp_path / "series", make_noise(), make_geometry())
    return open_volumes(tmp_path / "series")[0]


def build_box(name, box):
    mask = np.zeros(SHAPE, bool)
    mask[box] = True
    return Segment.from_dense_mask(name, None, mask)


LIVER, TUMOUR = build_box("Liver", np.s_[1:5, 2:12, 1:9]), build_box("Tumour", np.s_[2:4, 4:8, 3:6])
VEIN = build_box("../Vein", np.s_[2:4, 0:6, 4:5])


def list_voxels(segments):
    return [(item.name, np.argwhere(item.to_dense_mask(SHAPE)).tolist()) for item in segments]


@pytest.mark.parametrize("write", [phantoms.write_nifti, phantoms.write_nrrd])
def test_near_integer_labels_are_rounded_and_nan_is_counted(write, volume, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, SHAPE)
    values = labels + rng.uniform(-1e-3, 1e-3, SHAPE)
    labels[0, 0, :2], values[0, 0, :2] = 0, np.nan
    path = tmp_path / ("a.nii" if write is phantoms.write_nifti else "a.nrrd")
    segments, warnings = read_segments(write(path, values, make_geometry()), volume)
    assert np.array_equal(sum(item.value * item.to_dense_mask(SHAPE) for item in segments), labels)
    assert warnings == ["2 voxel(s) hold NaN, and count as background."]
    assert read_probabilities(path, volume) is None
    values[3, 3, 3] = 1.4
    with pytest.raises(DelineoError, match="probability map"):
        read_segments(write(path, values, make_geometry()), volume)


@pytest.mark.parametrize(("maximum", "lowest_inside"), [(255, 128), (100, 50), (1, 1)])
def test_fractional_seg_is_thresholded_at_one_half(maximum, lowest_inside, volume, tmp_path):
    path = tmp_path / "a.dcm"
    write_segments(path, [build_box("Liver", np.s_[2])], volume, overwrite=False)
    seg, pixels = pydicom.dcmread(path), np.zeros(SHAPE[1:], np.uint8)
    pixels[0, :4] = min(1, lowest_inside - 1), lowest_inside - 1, lowest_inside, maximum
    seg.SegmentationType, seg.MaximumFractionalValue = "FRACTIONAL", maximum
    seg.BitsAllocated, seg.BitsStored, seg.HighBit, seg.PixelData = 8, 8, 7, pixels.tobytes()
    seg.save_as(path)
    (segment,), warnings = read_segments(path, volume)
    assert np.argwhere(segment.to_dense_mask(SHAPE)).tolist() == [[2, 0, 2], [2, 0, 3]]
    assert ["2 voxel(s) below 50%" in item for item in warnings] == [True] * (maximum > 1)


def test_seg_without_positions_uses_source_image_references(volume, tmp_path):
    path = tmp_path / "a.dcm"
    write_segments(path, [LIVER, TUMOUR], volume, overwrite=False)
    seg = pydicom.dcmread(path)
    del seg.FrameOfReferenceUID
    for groups in seg.PerFrameFunctionalGroupsSequence:
        del groups.PlanePositionSequence
    seg.save_as(path)
    segments, warnings = read_segments(path, volume)
    assert (list_voxels(segments), warnings) == (list_voxels([LIVER, TUMOUR]), [])
    (volume.source / "0002.dcm").unlink()
    (warning,) = read_segments(path, open_volumes(volume.source)[0])[1]
    assert warning.startswith("2 outline(s) refer to other images")
    phantoms.write_dicom_series(tmp_path / "other", make_noise(), make_geometry())
    with pytest.raises(DelineoError, match="refers to none"):
        read_segments(path, open_volumes(tmp_path / "other")[0])


def test_inner_segment_overwrites_outer_in_either_order(volume, tmp_path):
    for segments in ([LIVER, TUMOUR], [TUMOUR, LIVER]):
        (warning,) = write_segments(tmp_path / "a.nii", segments, volume, overwrite=True)
        assert "'Tumour' is written over 'Liver'" in warning
        labels = np.asarray(nibabel.load(tmp_path / "a.nii", mmap=False).dataobj).T
        assert np.array_equal(labels == segments.index(TUMOUR) + 1, TUMOUR.to_dense_mask(SHAPE))
        assert np.array_equal(labels > 0, LIVER.to_dense_mask(SHAPE))


@pytest.mark.parametrize("seed", range(10))
def test_nearly_nested_segments_round_trip_through_one_nifti_file(seed, volume, tmp_path):
    rng = np.random.default_rng(seed)
    masks = [rng.random(SHAPE) < 0.8]
    for _ in range(2):
        masks.append(masks[-1] & (rng.random(SHAPE) < 0.6) | (rng.random(SHAPE) < 0.01))
    expected = [
        Segment.from_dense_mask(f"s{index}", None, masks[index]) for index in rng.permutation(3)
    ]
    write_segments(tmp_path / "a.nii.gz", expected, volume, overwrite=False)
    assert list_voxels(read_segments(tmp_path / "a.nii.gz", volume)[0]) == list_voxels(expected)


def test_partly_overlapping_segments_are_written_to_separate_nifti_files(volume, tmp_path):
    path = tmp_path / "a.b.nii.gz"
    write_segments(path, [LIVER], volume, overwrite=False)
    with write_atomically(path, overwrite=True) as temporary_path:
        (warning,) = write_segments(temporary_path, [LIVER, VEIN], volume, overwrite=True)
    paths = sorted(tmp_path.glob("*.gz"))
    assert [item.name for item in paths] == ["a.b_1_Liver.nii.gz", "a.b_2_Vein.nii.gz"]
    for item, segment in zip(paths, [LIVER, VEIN], strict=True):
        assert item.name in warning
        assert np.array_equal(nibabel.load(item).get_fdata().T > 0, segment.to_dense_mask(SHAPE))
    paths[0].unlink()
    with pytest.raises(DelineoError, match="exists"):
        write_segments(path, [LIVER, VEIN], volume, overwrite=False)
    assert list(tmp_path.glob("*.gz")) == paths[1:]
