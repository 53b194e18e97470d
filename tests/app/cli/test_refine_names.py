"""`delineo refine` writes the class names that its input had."""

import numpy as np
import pytest
import tifffile

from delineo_engine.io.annotations.slides.files import read_slide_labels
from delineo_engine.io.annotations.volumes.files import read_segments
from delineo_engine.io.images.opening import open_image
from phantoms import make_geometry, write_nifti


@pytest.mark.parametrize("names_file", ["mask.label", "other.txt"])
@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd"])
def test_a_volume_mask_keeps_the_names_of_its_label_file(delineo, tmp_path, names_file, suffix):
    mask = np.zeros((8, 24, 24), np.uint8)
    mask[2:6, 4:20, 4:20] = 7
    scan = write_nifti(tmp_path / "scan.nii", mask.astype(np.int16) * 50, make_geometry(8))
    source = write_nifti(tmp_path / "mask.nii.gz", mask, make_geometry(8))
    (tmp_path / names_file).write_text('7 255 0 0 1 1 1 "Liver"\n')
    options = ["--labels", tmp_path / names_file] if names_file == "other.txt" else []
    for output in (tmp_path / f"once{suffix}", tmp_path / f"twice{suffix}"):
        assert delineo("refine", scan, source, "--out", output, *options).exit_code == 0
        (segment,) = read_segments(output, open_image(scan))[0]
        assert (segment.name, segment.colour, segment.value) == ("Liver", "#ff0000", 7)
        source, options = output, []


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("suffix", [".geojson", ".xml", ".tif"])
def test_a_slide_mask_keeps_the_names_of_its_channels(delineo, tmp_path, dtype, suffix):
    channels = np.zeros((3, 64, 64), np.float32)
    channels[1, 5:30, 5:60] = channels[2, 35:60, 5:60] = 1
    channels[0] = 1 - channels.sum(axis=0)
    tifffile.imwrite(
        slide := tmp_path / "slide.tif", (200 * channels.transpose(1, 2, 0)).astype("u1")
    )
    values = 0.05 + 0.85 * channels if dtype == np.float32 else channels.astype(dtype)
    metadata = {"axes": "CYX", "Labels": ["Background", "Tumour", "Stroma"]}
    tifffile.imwrite(source := tmp_path / "mask.tif", values, imagej=True, metadata=metadata)
    for output in (tmp_path / f"once{suffix}", tmp_path / f"twice{suffix}"):
        assert delineo("refine", slide, source, "--out", output).exit_code == 0
        labels, _ = read_slide_labels(source := output, None)
        assert {labels.classes[each.class_id].name for each in labels.shapes} == {
            "Tumour",
            "Stroma",
        }


def test_the_probabilities_of_a_merge_keep_every_class(delineo, tmp_path):
    mask = np.zeros((64, 64), np.uint8)
    mask[5:30, 5:60], mask[35:60, 5:60] = 3, 4
    masks = [tmp_path / f"{shift}.tif" for shift in range(3)]
    for shift, path in enumerate(masks):
        tifffile.imwrite(path, np.roll(mask, shift, axis=0))
    tifffile.imwrite(slide := tmp_path / "slide.tif", np.dstack([50 * mask] * 3))
    probabilities, output = tmp_path / "p.tif", tmp_path / "a.geojson"
    delineo("merge", *masks, "--out", tmp_path / "m.tif", "--probabilities", probabilities)
    assert delineo("refine", slide, probabilities, "--out", output).exit_code == 0
    labels, _ = read_slide_labels(output, None)
    areas = {labels.classes[each.class_id].name: each.geometry.area for each in labels.shapes}
    assert areas == pytest.approx({"Label 3": 25 * 55, "Label 4": 25 * 55}, rel=0.1)
