import numpy as np
import pytest
import SimpleITK as sitk

import delineo
from phantoms import OBLIQUE, SHAPE, make_geometry, make_noise, write_dicom_series, write_nifti
from shared_data import DATA, FORMATS, needs_shared


def create_box(*spans):
    mask = np.zeros(SHAPE, np.uint8)
    mask[tuple(slice(*span) for span in spans)] = 1
    return mask


@pytest.fixture
def scan(tmp_path):
    return delineo.open(
        write_nifti(tmp_path / "scan.nii.gz", make_noise(), make_geometry(axes=OBLIQUE))
    )


def test_saved_consensus_aligns_with_its_volume(scan, tmp_path):
    masks = [4 * create_box((1, 5), (2 + shift, 9 + shift), (1, 6)) for shift in range(3)]
    merged = delineo.merge([delineo.outlines_from_array(mask, scan) for mask in masks])
    merged.outlines.save(tmp_path / "merged.nrrd")
    actual, source = sitk.ReadImage(tmp_path / "merged.nrrd"), sitk.ReadImage(scan.path)
    placed = sitk.Resample(actual, source, interpolator=sitk.sitkNearestNeighbor)
    assert np.array_equal(sitk.GetArrayFromImage(placed), masks[1])
    (lesion,) = delineo.measure(merged.outlines).objects
    assert lesion["volume_ml"] == pytest.approx(4 * 7 * 5 * 0.8 * 1.1 * 2.5 / 1000)


def test_outlines_transfer_between_sequences_but_not_patients(tmp_path):
    def open_series(name, **tags):
        write_dicom_series(
            tmp_path / name, make_noise(), make_geometry(), FrameOfReferenceUID="1.2.3", **tags
        )
        return delineo.open(tmp_path / name)

    outlines = delineo.outlines_from_array(create_box((1, 3), (1, 3), (1, 3)), open_series("t1"))
    assert outlines.on(t2 := open_series("t2")).image is t2
    with pytest.raises(delineo.DelineoError, match="another image"):
        outlines.on(open_series("other", PatientID="PHANTOM-2"))


def test_array_without_affine_is_measurable_but_not_exportable(tmp_path):
    voxels = make_noise().astype(np.uint16)
    image = delineo.volume_from_array(voxels, spacing_mm=(3, 2, 1))
    outlines = delineo.outlines_from_array(create_box((1, 3), (0, 10), (0, 5)), image)
    assert delineo.measure(outlines).objects[0]["volume_ml"] == pytest.approx(0.6)
    assert np.array_equal(voxels, make_noise().astype(np.uint16))
    with pytest.raises(delineo.DelineoError, match="affine"):
        outlines.save(tmp_path / "mask.nii.gz")
    unknown = delineo.volume_from_array(voxels)
    assert delineo.measure(outlines.on(unknown)).objects[0]["volume_ml"] is None
    with pytest.raises(delineo.DelineoError, match="guessed scale"):
        delineo.segment(unknown, "glioma-mri")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"spacing_mm": (1, 1)}, "three positive"),
        ({"spacing_mm": (1, 0, 1)}, "three positive"),
        ({"spacing_mm": (1, 1, 1), "axes": "SIL"}, "one each"),
        ({"affine": np.zeros((4, 4))}, "invertible matrix"),
    ],
)
def test_invalid_geometry_is_rejected(settings, words):
    with pytest.raises(delineo.DelineoError, match=words):
        delineo.volume_from_array(make_noise(), **settings)


@needs_shared
def test_axes_reorient_array_for_model(tmp_path):
    whole = sitk.ReadImage(DATA / "ct/lits_hu/images/lits_041.nii.gz")
    part = sitk.DICOMOrient(whole, "LPS")[:, :, 20:25]
    sitk.WriteImage(part, tmp_path / "ct.nrrd")
    segmented = delineo.segment(ct := delineo.open(tmp_path / "ct.nrrd"), "liver-ct")
    reoriented = sitk.DICOMOrient(part, "IRA")
    image = delineo.volume_from_array(
        sitk.GetArrayFromImage(reoriented), spacing_mm=reoriented.GetSpacing()[::-1], axes="ARI"
    )
    restored = delineo.segment(image, "liver-ct").to_array().transpose(2, 0, 1)[::-1, ::-1, ::-1]
    assert segmented.to_array().sum() > 10_000
    assert (restored != segmented.to_array()).sum() < 50
    segmented.save(tmp_path / "liver.nii.gz")
    assert delineo.load(tmp_path / "liver.nii.gz", ct).is_unreviewed


@needs_shared
def test_overlapping_segments_split_into_layers():
    directory = FORMATS / "annotations/seg_liver_and_overlaps"
    outlines = delineo.load(directory / "partial_overlaps.dcm", delineo.open(directory / "image"))
    with pytest.raises(delineo.DelineoError, match="overlap"):
        outlines.to_array()
    references = [sitk.ReadImage(path) for path in directory.glob("reference/partial_overlaps-*")]
    actual, expected = (
        sorted(int(n) for array in arrays for n in np.bincount(array.ravel())[1:] if n)
        for arrays in (
            [layer.to_array() for layer in outlines.layers()],
            map(sitk.GetArrayFromImage, references),
        )
    )
    assert actual == expected
