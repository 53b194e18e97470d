from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.resampling import read_overview, read_scaled
from delineo_engine.io.images.opening import open_image, open_images

PLANES = np.random.default_rng(0).integers(0, 4000, (5, 70, 90), np.uint16)
BYTES = (PLANES[:3] >> 4).astype(np.uint8)


def read_planes(slide):
    return slide.read_region(0, 0, 0, *slide.size_wh).transpose(2, 0, 1)


def get_names_and_colours(slide):
    return [(channel.name, channel.colour) for channel in slide.named_channels]


@pytest.mark.parametrize("axes", ["CYX", "ZCYX", "CZYX", "TCZYX", "YXC"])
@pytest.mark.parametrize("channel_count", [2, 3, 5])
def test_ome_channels_are_read_in_every_axis_order(tmp_path, axes, channel_count):
    data = np.zeros((2, 2, channel_count, 70, 90), np.uint16)
    data[0, 0] = PLANES[:channel_count]
    data = data[tuple(slice(None) if axis in axes else 0 for axis in "TZ")]
    stored_axes = [axis for axis in "TZCYX" if axis in axes]
    data = data.transpose([stored_axes.index(axis) for axis in axes])
    names = ["DAPI", "CD3", "CD8", "Ki-67", "PanCK"][:channel_count]
    colours = [0x0000FFFF, -16776961, 0x00FF00FF, -65281, 0x00FFFFFF][:channel_count]
    options = {"metadata": {"axes": axes, "Channel": {"Name": names, "Color": colours}}}
    if axes == "YXC":
        options = {"metadata": {"axes": "YXS"}, "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.ome.tif", data, photometric="minisblack", **options)
    (slide,), _ = open_images(tmp_path)
    assert np.array_equal(read_planes(slide), PLANES[:channel_count])
    assert np.array_equal(read_planes(slide.select_channel(1))[0], PLANES[1])
    assert len(slide.named_channels) == channel_count and not slide.is_rgb
    assert bool(slide.notes) == (len(axes) > 3)
    if axes != "YXC":
        assert get_names_and_colours(slide)[:2] == [("DAPI", "#0000ff"), ("CD3", "#ff0000")]


@pytest.mark.parametrize(
    ("names", "is_rgb"),
    [
        (["Red", "Green", "Blue"], True),
        (["Channel 1", "Channel 2", "Channel 3"], True),
        (["DAPI", "FITC", "Cy5"], False),
    ],
)
def test_three_byte_planes_are_rgb_unless_they_name_stains(tmp_path, names, is_rgb):
    metadata = {"axes": "CYX", "Channel": {"Name": names}}
    tifffile.imwrite(tmp_path / "a.ome.tif", BYTES, photometric="minisblack", metadata=metadata)
    slide = open_image(tmp_path / "a.ome.tif")
    assert slide.is_rgb == is_rgb and np.array_equal(read_planes(slide), BYTES)


def test_imagej_luts_and_ranges_set_the_display(tmp_path):
    luts = [np.outer(rgb, np.arange(256)).astype(np.uint8) for rgb in ((0, 0, 1), (1, 1, 0))]
    metadata = {"axes": "CYX", "LUTs": luts, "Ranges": (0, 4000, 1000, 2000), "Labels": ["a", "b"]}
    tifffile.imwrite(tmp_path / "a.tif", PLANES[:2], imagej=True, metadata=metadata)
    slide = open_image(tmp_path / "a.tif")
    yellow = np.interp(PLANES[1], (1000, 2000), (0, 255))
    expected = np.dstack([yellow, yellow, PLANES[0] / 4000 * 255])
    assert abs(read_overview(slide, 90) - expected).max() <= 1
    channels = [replace(slide.named_channels[0], visible=False), slide.named_channels[1]]
    assert abs(read_overview(slide, 90, channels=channels) - expected * (1, 1, 0)).max() <= 1


def test_qptiff_in_a_directory_opens_with_its_channels_and_pyramid(tmp_path):
    channels = [("DAPI", "", "0,0,255"), ("Opal 570", "CD8", "255,255,0")]
    options = {"software": "PerkinElmer-QPI", "metadata": None, "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as writer:
        for step in (1, 2):
            for plane, (name, biomarker, colour) in zip(PLANES, channels, strict=False):
                description = (
                    '<?xml version="1.0" encoding="utf-16"?><PerkinElmer-QPI-ImageDescription>'
                    f"<Name>{name}</Name><Biomarker>{biomarker}</Biomarker><Color>{colour}</Color>"
                    "<Objective>20x</Objective></PerkinElmer-QPI-ImageDescription>"
                )
                layout = {"tile": (32, 32), "resolution": (20_000 / step,) * 2}
                writer.write(plane[::step, ::step], description=description, **layout, **options)
            if step == 1:
                writer.write(BYTES[:, :20, :30].transpose(1, 2, 0), **options)
    (slide,), error_messages = open_images(tmp_path)
    assert (error_messages, slide.mpp_xy, slide.objective_power) == ([], (0.5, 0.5), 20)
    assert get_names_and_colours(slide) == [("DAPI", "#0000ff"), ("CD8 (Opal 570)", "#ffff00")]
    assert np.array_equal(slide.read_region(1, 0, 0, 45, 35)[..., 1], PLANES[1, ::2, ::2])


@pytest.mark.parametrize(
    ("dtype", "offset"), [("uint16", 30_000), ("int16", -3000), ("float32", -9)]
)
def test_grey_image_is_scaled_to_its_value_range(tmp_path, dtype, offset):
    ramp = (np.tile(np.arange(200), (50, 1)) * 5 + offset).astype(dtype)
    if dtype == "float32":
        ramp[0, 0] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", ramp)
    rgb = read_scaled(open_image(tmp_path / "a.tif"), (0, 0), (1, 1), (200, 50))
    assert abs(rgb[9, :, 0] - np.linspace(0, 255, 200)).max() <= 2


@pytest.mark.parametrize("mode", ["L", "I;16", "RGB"])
def test_grey_image_accepts_radiograph_pixel_size(tmp_path, mode):
    Image.fromarray(BYTES[0]).convert(mode).save(tmp_path / "a.png")
    assert open_image(tmp_path / "a.png", mpp=140).mpp_xy == (140, 140)
    with pytest.raises(DelineoError, match="not plausible"):
        open_image(tmp_path / "a.png", mpp=14_000)


@pytest.mark.parametrize("metadata", [{}, {"axes": "YXC"}])
def test_channels_last_array_is_not_read_as_stack(tmp_path, metadata):
    tifffile.imwrite(tmp_path / "a.tif", PLANES.transpose(1, 2, 0), metadata=metadata)
    slide = open_image(tmp_path / "a.tif")
    assert np.array_equal(read_planes(slide), PLANES) and not slide.notes


def test_bilevel_png_is_black_and_white(tmp_path):
    Image.fromarray(BYTES[0] > 99).save(tmp_path / "a.png")
    assert np.array_equal(
        read_overview(open_image(tmp_path / "a.png"), 90)[..., 0], (BYTES[0] > 99) * 255
    )
