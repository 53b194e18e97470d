"""Label TIFFs with one channel for each class."""

import json
from collections import Counter

import numpy as np
import pytest
import tifffile
from PIL import Image
from shapely.geometry import shape

from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.io.annotations.slides import label_channels
from delineo_engine.io.annotations.slides.files import read_slide_labels


def make_channels(count):
    """Channel n has 200 n pixels."""
    channels = np.zeros((count, 200, 300), np.uint8)
    for index, channel in enumerate(channels):
        channel[20 * index : 20 * index + 10, 5 : 25 + 20 * index] = 255
    return channels


def read_areas(path):
    labels, warnings = read_slide_labels(path, None)
    areas = Counter()
    for item in labels.shapes:
        areas[labels.classes[item.class_id].name] += item.geometry.area
    return areas, warnings


LAYOUTS = {
    "imagej": lambda path, a: tifffile.imwrite(path, a, imagej=True, metadata={"axes": "CYX"}),
    "pages": lambda path, a: tifffile.imwrite(path, a, photometric="minisblack"),
    "samples": lambda path, a: tifffile.imwrite(
        path, np.moveaxis(a, 0, -1), photometric="minisblack", planarconfig="contig"
    ),
    "default channels last": lambda path, a: tifffile.imwrite(path, np.moveaxis(a, 0, -1)),
    "16 bits": lambda path, a: tifffile.imwrite(path, np.moveaxis(a, 0, -1).astype(np.uint16)),
    "tiled OME": lambda path, a: tifffile.imwrite(
        path, a, ome=True, tile=(64, 64), photometric="minisblack", metadata={"axes": "CYX"}
    ),
}


@pytest.mark.parametrize("count", [2, 3, 4, 6])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_channel_is_a_class(delineo, tmp_path, layout, count):
    LAYOUTS[layout](source := tmp_path / "a.tif", make_channels(count))
    assert delineo("convert", source, "--out", tmp_path / "a.json").exit_code == 0
    features = json.loads((tmp_path / "a.json").read_text())["features"]
    areas = {f["properties"]["classification"]["name"]: shape(f["geometry"]).area for f in features}
    assert sorted(areas.values()) == [200 * number for number in range(1, count + 1)]


def test_named_channels_may_overlap_and_are_read_by_tile(tmp_path, monkeypatch):
    monkeypatch.setattr(label_channels, "MAX_UNTILED_PIXELS", 10_000)
    channels = make_channels(3)
    channels[2] |= channels[1]
    metadata = {"axes": "CYX", "Channel": {"Name": ["Background", "Tumor", "Tissue"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", channels, tile=(64, 64), metadata=metadata)
    areas, warnings = read_areas(tmp_path / "a.ome.tif")
    assert areas == {"Tumor": 400, "Tissue": 1000}
    assert warnings == ["The first channel is the background, and was skipped."]


def test_one_hot_channels_decode_to_label_values(tmp_path):
    values = make_channels(3).astype(bool).transpose(1, 2, 0) @ [3, 4, 5]
    LAYOUTS["imagej"](tmp_path / "a.tif", np.stack([values == n for n in range(6)]).astype("u1"))
    assert read_areas(tmp_path / "a.tif")[0] == {"Label 3": 200, "Label 4": 400, "Label 5": 600}


def test_instance_channels_give_classified_nuclei(tmp_path):
    channels = np.zeros((2, 200, 300), np.uint16)
    channels[0, 5:15, 5:35], channels[1, 50:60, 5:25] = (
        np.repeat([1, 2, 3], 10),
        [1] * 10 + [9] * 10,
    )
    metadata = {"axes": "CYX", "Labels": ["Epithelial", "Immune"]}
    tifffile.imwrite(tmp_path / "a.tif", channels, imagej=True, metadata=metadata)
    labels, _ = read_slide_labels(tmp_path / "a.tif", None)
    names = [
        labels.classes[item].name
        for item in Nuclei.concatenate_batches(labels.nuclei).records["class_id"]
    ]
    assert Counter(names) == {"Epithelial": 3, "Immune": 2}


def test_colour_with_alpha_is_not_read_as_channels(tmp_path):
    pixels = np.full((50, 50, 4), (0, 0, 0, 255), np.uint8)
    pixels[:10, :10, :3] = 255, 255, 0
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    assert read_areas(tmp_path / "a.tif") == ({"#ffff00": 100}, [])


def test_extra_focal_planes_are_reported(tmp_path):
    stack = np.stack([make_channels(2)] * 3)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    expected = {"Channel 1": 200, "Channel 2": 400}, ["Skipped planes after the first: 2."]
    assert read_areas(tmp_path / "a.tif") == expected
    tifffile.imwrite(tmp_path / "b.tif", stack[:, 0], imagej=True, metadata={"axes": "ZYX"})
    areas, (warning,) = read_areas(tmp_path / "b.tif")
    assert areas == {"Label 255": 200} and "planes" in warning


def test_merge_and_features_use_every_channel(delineo, tmp_path):
    masks, merged = [tmp_path / "a.tif", tmp_path / "b.tif"], tmp_path / "merged.geojson"
    for path in masks:
        LAYOUTS["imagej"](path, make_channels(2))
    assert delineo("merge", *masks, "--out", merged).exit_code == 0
    assert read_areas(merged)[0] == {"Channel 1": 200, "Channel 2": 400}
    pixels = np.random.default_rng(0).integers(0, 255, (200, 300, 3), np.uint8)
    Image.fromarray(pixels).save(slide := tmp_path / "slide.png")
    assert delineo("features", slide, masks[0], "--out", tmp_path / "a.csv").exit_code == 0
    assert (tmp_path / "a.csv").read_text().count("Channel ") == 2


def test_binary_mask_gives_one_nucleus_per_connected_component(tmp_path):
    Image.fromarray(make_channels(3).max(axis=0)).save(tmp_path / "a.png")
    labels, _ = read_slide_labels(tmp_path / "a.png", None, "nuclei")
    assert sorted(Nuclei.concatenate_batches(labels.nuclei).areas) == [200, 400, 600]


def test_near_integer_float_labels_are_rounded(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", (make_channels(6)[5] > 0) * np.float32(2.9999) - 1e-6)
    assert read_areas(tmp_path / "a.tif") == ({"Label 3": 1200}, [])
