"""The writer returns the paths that exist, which may differ from the requested path."""

import numpy as np

import delineo
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.annotations.volumes.files import write_segments
from delineo_plugins.napari_plugin import writers
from phantoms import SHAPE, make_geometry, make_noise, write_dicom_series


def test_the_writer_returns_the_files_of_overlapping_segments(tmp_path, monkeypatch):
    write_dicom_series(tmp_path / "ct", make_noise(), make_geometry())
    image = delineo.open(tmp_path / "ct")
    masks = np.zeros((2, *SHAPE), bool)
    masks[0, :3] = masks[1, 2:] = True
    segments = [
        Segment.from_dense_mask(name, None, mask) for name, mask in zip("AB", masks, strict=True)
    ]
    write_segments(path := tmp_path / "a.seg.nrrd", segments, image.engine, overwrite=False)
    outlines = delineo.load(path, image)
    monkeypatch.setattr(delineo, "combine", lambda _: outlines)
    paths = writers.write_layers(str(tmp_path / "out.nii.gz"), [])
    assert paths == sorted(map(str, tmp_path.glob("out*"))) and len(paths) == 2
