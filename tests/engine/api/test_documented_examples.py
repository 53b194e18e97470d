"""The examples of docs/python.md, run as they stand and checked by other readers."""

import json
import re
import subprocess
import sys

import nibabel
import numpy as np
import pydicom
import pytest

import delineo
from delineo_engine.io.images.open_volume import open_volumes
from phantoms import write_dicom_series
from shared_data import DATA, needs_shared


@pytest.fixture
def docs_page(pytestconfig):
    return (pytestconfig.rootpath / "docs/python.md").read_text("utf-8")


@needs_shared
def test_documented_examples_execute(
    docs_page, tissue, slide_path, tmp_path, monkeypatch, isolated_home
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slide.svs").write_bytes(slide_path.read_bytes())
    truth = delineo.outlines_from_array(tissue[1], delineo.open(slide_path))
    truth.save("senior.geojson")
    truth.save("junior.xml")
    scan_path = DATA / "ct/lits_hu/images/lits_041.nii.gz"
    (tmp_path / "ct.nii.gz").write_bytes(scan_path.read_bytes())
    (ct,) = open_volumes(scan_path)
    write_dicom_series(tmp_path / "ct-series", ct.voxels.read_all(), ct.geometry)

    names = {}
    for example in re.findall(r"```python\n(.*?)```", docs_page, re.DOTALL):
        exec(example, names)

    features = json.loads((tmp_path / "nuclei.geojson").read_bytes())["features"]
    assert len(features) == pytest.approx(tissue[1].max(), rel=0.05)
    assert names["liver_ml"] == pytest.approx(1356.1, rel=0.1)  # The data set's own figure.
    voxel_ml = np.prod(nibabel.load(scan_path).header.get_zooms()) / 1000
    in_seg = pydicom.dcmread("liver.dcm").pixel_array.sum() * voxel_ml
    assert in_seg == pytest.approx(names["liver_ml"], rel=1e-3)
    assert "UNREVIEWED" in pydicom.dcmread("liver.dcm").SeriesDescription
    bone = nibabel.as_closest_canonical(nibabel.load("bone.nii.gz"))
    scan = nibabel.as_closest_canonical(nibabel.load(scan_path))
    assert np.allclose(bone.affine, scan.affine, atol=1e-3)
    assert np.array_equal(bone.get_fdata(), scan.get_fdata() > 300)
    assert 0 < len(names["areas_um2"]) < len(names["found"])
    assert 0 < len(names["corrected"]) < len(names["nuclei"])
    assert names["stopped"]
    assert not list(isolated_home.iterdir())


def test_every_public_name_is_documented(docs_page):
    kinds = (delineo.Image, delineo.Outlines, delineo.Measurements)
    members = [name for kind in kinds for name in vars(kind) if not name.startswith("_")]
    missing = {
        name for name in (*delineo.__all__, *members) if not re.search(rf"\b{name}\b", docs_page)
    }
    assert missing <= {"is_placed"}


def test_import_loads_no_heavy_dependency():
    script = "import sys, delineo; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "delineo" in loaded
    assert not {"numpy", "napari", "PySide6", "torch", "onnxruntime"} & set(loaded)
