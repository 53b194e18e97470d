"""Random masks with holes, islands and single pixels, checked by independent readers."""

import json
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage
from skimage.measure import points_in_poly

from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.images.open_slide import open_slide

SHAPE = 37, 53
CENTRES_XY = np.indices(SHAPE)[::-1].reshape(2, -1).T + 0.5


def make_mask(seed):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=SHAPE), rng.uniform(0.5, 3))
    mask = np.digitize(field, np.quantile(field, [0.4, 0.6, 0.8])).astype(np.uint8)
    is_noise = rng.random(SHAPE) < 0.03
    return np.where(is_noise, rng.integers(0, 4, SHAPE, np.uint8), mask)


def rasterise_geojson(path):
    """With GEOS's GeoJSON parser."""
    mask = np.zeros(len(CENTRES_XY), int)
    for feature in json.loads(path.read_text())["features"]:
        geometry = shapely.from_geojson(json.dumps(feature))
        assert geometry.is_valid
        value = int(feature["properties"]["classification"]["name"].split()[1])
        mask += value * shapely.contains_xy(geometry, CENTRES_XY)
    return mask.reshape(SHAPE)


def rasterise_imagescope(path):
    mask = np.zeros(len(CENTRES_XY), int)
    for layer in ElementTree.parse(path).iter("Annotation"):
        for region in layer.iter("Region"):
            xy = [(float(each.get("X")), float(each.get("Y"))) for each in region.iter("Vertex")]
            sign = -1 if region.get("NegativeROA") == "1" else 1
            mask += sign * int(layer.get("Name").split()[1]) * points_in_poly(CENTRES_XY, xy)
    return mask.reshape(SHAPE)


def read_with_opencv(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


READERS = {
    ".geojson": rasterise_geojson,
    ".xml": rasterise_imagescope,
    ".tif": read_with_opencv,
    ".png": read_with_opencv,
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("suffix", READERS)
def test_written_mask_round_trips_and_matches_independent_reader(tmp_path, suffix, seed):
    Image.fromarray(mask := make_mask(seed)).save(path := tmp_path / "source.png")
    slide = open_slide(path)
    for output in (tmp_path / f"a{suffix}", tmp_path / "b.png"):
        labels, warnings = read_slide_labels(path, slide)
        assert warnings + write_slide_labels(output, labels, slide, overwrite=False) == []
        assert np.array_equal(READERS[output.suffix](output), mask)
        path = output
