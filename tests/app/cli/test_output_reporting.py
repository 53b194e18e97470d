"""Commands name the files that they wrote, apply a stored calibration, and give their advice."""

import shutil

import numpy as np
import pytest
from PIL import Image

from delineo_engine.cohort.outputs import OutputOptions, write_result
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.editing.exchange import import_file
from delineo_engine.io.annotations.volumes.files import write_segments
from delineo_engine.io.images.opening import open_image
from delineo_engine.io.images.synthetic_slide import MPP, generate_tissue, write_pyramid
from delineo_engine.services import consensus, refinement
from delineo_engine.storage.annotations import create_annotation
from phantoms import SHAPE, make_geometry, make_noise, write_dicom_series


@pytest.fixture
def overlapping_case(tmp_path):
    write_dicom_series(series := tmp_path / "ct", make_noise(), make_geometry())
    masks = np.zeros((2, *SHAPE), bool)
    masks[0, :3] = masks[1, 2:] = True
    segments = [
        Segment.from_dense_mask(name, None, mask) for name, mask in zip("AB", masks, strict=True)
    ]
    write_segments(path := tmp_path / "a.seg.nrrd", segments, open_image(series), overwrite=False)
    return series, path


def test_merge_names_the_files_of_overlapping_segments(delineo, overlapping_case, tmp_path):
    series, mask = overlapping_case
    copy = shutil.copy(mask, tmp_path / "b.seg.nrrd")
    arguments = "--image", series, "--out", tmp_path / "out.nii.gz", "--json"
    result = delineo("merge", mask, copy, *arguments).json
    paths = sorted(map(str, tmp_path.glob("out*")))
    assert (result["out"], result["files"], len(paths)) == (None, paths, 2)


def test_a_batch_output_of_several_files_is_named_and_resumed(project, overlapping_case, tmp_path):
    series, mask = overlapping_case
    import_file(annotation := create_annotation(project, open_image(series)), mask)
    for _ in range(2):
        paths, _ = write_result(project, annotation, tmp_path / "ct-labels.nii.gz", False)
        assert paths == sorted(tmp_path.glob("ct-labels*")) and len(paths) == 2
    assert all(map(OutputOptions(tmp_path).is_output_file, paths))


def test_refine_and_merge_apply_the_stored_calibration(delineo, tmp_path, monkeypatch):
    write_pyramid(slide := tmp_path / "a.tif", generate_tissue((256, 256), 0)[0], MPP)
    delineo("calibrate", slide, "--mpp", 0.35)
    pixel_sizes = []

    def record_pixel_size(request, on_progress):
        pixel_sizes.append(tuple(request.image.mpp_xy))
        raise SystemExit(0)

    monkeypatch.setattr(refinement, "refine_file", record_pixel_size)
    monkeypatch.setattr(consensus, "merge_files", record_pixel_size)
    out = tmp_path / "out.geojson"
    delineo("refine", slide, "a.geojson", "--out", out)
    delineo("merge", "a.geojson", "b.geojson", "--image", slide, "--out", out)
    assert pixel_sizes == [(0.35, 0.35)] * 2


def test_a_batch_row_has_the_command_line_advice(delineo, tmp_path):
    Image.fromarray(generate_tissue((256, 256), 0)[0]).save(path := tmp_path / "a.png")
    assert "Give it with --mpp" in delineo("batch", path, "-m", "nuclei").stdout
