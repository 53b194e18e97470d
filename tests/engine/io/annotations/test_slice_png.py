import numpy as np
import pytest
from PIL import Image

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.images.opening import open_image
from shared_data import FORMATS, needs_shared

pytestmark = needs_shared


def test_radiograph_mask_round_trips_through_png(tmp_path):
    radiograph, path = open_image(FORMATS / "dicom/cr_monochrome1"), tmp_path / "mask.png"
    mask = np.zeros(radiograph.shape, bool)
    mask[0, 100:700, 1200:1300] = True
    write_segments(
        path, [Segment.from_dense_mask("Fibroma", "#102030", mask)], radiograph, overwrite=False
    )
    assert np.array_equal(Image.open(path), mask[0])
    (segment,), _ = read_segments(path, radiograph)
    assert (segment.name, segment.colour) == ("Fibroma", "#102030")
    assert np.array_equal(segment.to_dense_mask(radiograph.shape), mask)
    Image.fromarray(mask[0, :900]).save(path)
    with pytest.raises(DelineoError, match="is 1760 x 900 pixels"):
        read_segments(path, radiograph)


def test_series_of_several_slices_is_rejected(tmp_path):
    series = open_image(FORMATS / "dicom/ct_gantry_tilt")
    with pytest.raises(DelineoError, match="one frame"):
        write_segments(tmp_path / "mask.png", [], series, overwrite=False)
    assert not list(tmp_path.iterdir())
