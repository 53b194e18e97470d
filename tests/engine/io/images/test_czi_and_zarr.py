import shutil

import numpy as np
import pytest
import zarr

from czi_fixture import write_czi
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.channels import Channel
from delineo_engine.core.slides.slide import DamagedTileError
from delineo_engine.io.images.dicom import entries
from delineo_engine.io.images.opening import open_image, open_images

RGB = np.random.default_rng(0).integers(0, 256, (60, 1200, 3), np.uint8)
PLANES = np.random.default_rng(0).integers(0, 4000, (2, 70, 300), np.uint16)


def read_level(slide, level=0):
    return slide.read_region(level, 0, 0, *slide.levels[level].size_wh)


def test_czi_mosaic_is_stitched_with_white_gaps(tmp_path):
    subblocks = [
        (RGB[:, 500:], {"x": -2500, "y": 700, "M": 1}),
        (
            np.dstack([RGB[:30, :520, :2], RGB[:30, :520, 2] * (np.arange(520) < 500)]),
            {"x": -3000, "y": 700, "M": 0},
        ),
        (RGB[::2, ::2], {"x": -3000, "y": 700, "M": 0, "downsample": 2}),
    ]
    slide = open_image(write_czi(tmp_path / "a.czi", subblocks))
    expected = RGB.copy()
    expected[30:, :500] = 255
    assert slide.is_rgb and slide.mpp_xy == pytest.approx((0.5, 0.5))
    assert np.array_equal(read_level(slide), expected)
    assert np.array_equal(read_level(slide, 1), RGB[::2, ::2])


def test_czi_scenes_are_listed_with_their_channels(tmp_path):
    display = (
        '<DisplaySetting><Channels><Channel Name="DAPI"><Color>#FF00A1FF</Color><High>0.2</High>'
        '</Channel><Channel Name="AF647"><Color>#FFFF0014</Color></Channel></Channels>'
        "</DisplaySetting>"
    )
    subblocks = [
        (PLANES[c] + scene + 9 * z, {"x": 1000 * scene, "S": scene, "C": c, "Z": z})
        for scene in range(2)
        for z in range(3)
        for c in range(2)
    ]
    write_czi(tmp_path / "a.czi", subblocks, metadata=display)
    slides, _ = open_images(tmp_path)
    assert [slide.name for slide in slides] == ["a.czi (Scene 0)", "a.czi (Scene 1)"]
    for scene, slide in enumerate(slides):
        assert np.array_equal(read_level(slide).transpose(2, 0, 1), PLANES + scene)
        assert slide.notes == ("Only the first of 3 planes is shown.",)
        expected = Channel("DAPI", "#00a1ff", (0, 13107)), Channel("AF647", "#ff0014")
        assert slide.named_channels == expected


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.9])
def test_truncated_czi_is_rejected(tmp_path, fraction):
    path = write_czi(tmp_path / "a.czi", [(RGB[:9, :90], {})])
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(DelineoError, match=r"cut off|damaged"):
        read_level(open_image(path))


def write_zarr_image(group, data, axes, channels=None, unit="micrometer", scale=0.5):
    for level in range(2):
        index = tuple(slice(None, None, level + 1 if axis in "yx" else 1) for axis in axes)
        chunks = tuple(32 if axis in "yx" else 1 for axis in axes)
        group.create_array(str(level), data=data[index], chunks=chunks)
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [scale * 2**level if a in "yx" else 1 for a in axes]}
            ],
        }
        for level in range(2)
    ]
    stated_axes = [{"name": axis} | ({"unit": unit} if axis in "yx" else {}) for axis in axes]
    attributes = {"multiscales": [{"axes": stated_axes, "datasets": datasets}]}
    attributes |= {"omero": {"channels": channels}} if channels else {}
    group.attrs.update({"ome": attributes} if group.metadata.zarr_format == 3 else attributes)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("axes", ["cyx", "tczyx", "yxc", "cxy"])
def test_ome_zarr_gives_its_channels_levels_and_pixel_size(tmp_path, zarr_format, axes):
    path = tmp_path / "a.ome.zarr"
    order = ["cyx".index(axis) for axis in axes if axis in "cyx"]
    data = PLANES[None, :, None] if len(axes) == 5 else PLANES.transpose(order)
    channels = [
        {"label": "DAPI", "color": "0000FF", "window": {"start": 5, "end": 900}},
        {"label": "CD8", "color": "FFFF00", "active": False},
    ]
    group = zarr.create_group(path, zarr_format=zarr_format)
    write_zarr_image(group, data, axes, channels, "nanometer", 325)
    for source in (path, tmp_path, path / ("zarr.json" if zarr_format == 3 else ".zattrs")):
        (slide,), error_messages = open_images(source)
        assert (slide.source, error_messages, slide.mpp_xy) == (path, [], (0.325, 0.325))
    assert np.array_equal(read_level(slide).transpose(2, 0, 1), PLANES)
    assert np.array_equal(read_level(slide.select_channel(1), 1)[..., 0], PLANES[1, ::2, ::2])
    expected = Channel("DAPI", "#0000ff", (5, 900)), Channel("CD8", "#ffff00", None, False)
    assert slide.named_channels == expected


def test_zarr_collection_lists_each_image_and_its_chunks_do_not_count_as_files(
    tmp_path, monkeypatch
):
    root = zarr.create_group(tmp_path / "a.zarr")
    for name, rgb in (("0", RGB[:, :200]), ("1", RGB[:, 200:400])):
        write_zarr_image(root.create_group(name), rgb.transpose(2, 0, 1), "cyx")
    monkeypatch.setattr(entries, "MAX_FILES", 10)
    (first, second), _ = open_images(tmp_path)
    assert second.is_rgb and np.array_equal(read_level(second), RGB[:, 200:400])
    shutil.move(tmp_path / "a.zarr", tmp_path / "b.zarr")
    assert open_image(tmp_path / "b.zarr", number=0).fingerprint == first.fingerprint


def test_invalid_zarr_stores_are_rejected(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    with pytest.raises(DelineoError, match="no OME 'multiscales'"):
        open_image(tmp_path / "a.zarr")
    write_zarr_image(group, PLANES[0], "yx")
    (tmp_path / "a.zarr/0/c/0/1").write_bytes(b"garbled")
    with pytest.raises(DamagedTileError):
        read_level(open_image(tmp_path / "a.zarr"))
