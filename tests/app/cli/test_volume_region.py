import numpy as np
import pytest

import delineo as delineo_api
from phantoms import make_geometry, make_noise, write_dicom_series


@pytest.fixture
def series(tmp_path):
    write_dicom_series(tmp_path / "mr", np.abs(make_noise((6, 40, 40))), make_geometry(6), "MR")
    return tmp_path / "mr"


def test_a_model_that_needs_a_box_refuses_one_without_depth(delineo, series, tmp_path):
    out = tmp_path / "out.nii"
    result = delineo("segment", series, "-m", "sarcoma-mri", "-o", out, "--region", "5,5,30,30")
    assert "first and last slice" in result.error_message and not out.exists()
    image = delineo_api.open(series)
    with pytest.raises(delineo_api.DelineoError, match="first and last slice"):
        delineo_api.segment(image, "sarcoma-mri", region=(5, 5, 30, 30))
    assert delineo_api.segment(image, "sarcoma-mri", region="all").to_array().shape == image.shape


def test_prompt_refuses_a_slice_number_that_the_series_lacks(delineo, series, tmp_path):
    command = "prompt", series, "--point", "9,9", "-o", tmp_path / "out.nii"
    assert "1 to 6" in delineo(*command, "--slice-number", "0").error_message
    assert "both" in delineo(*command, "--slice-number", "1", "--slice", "0").error_message
