import json
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from shapely.geometry import shape

from delineo_engine.core.errors import AmbiguousImageError, DelineoError
from delineo_engine.core.slides.resampling import read_overview
from delineo_engine.io.files import compute_fingerprint
from delineo_engine.io.images.open_slide import open_slide, open_slides
from delineo_engine.io.images.opening import open_image, open_images
from shared_data import FORMATS, needs_shared

RGB = np.random.default_rng(0).integers(0, 256, (150, 210, 3), np.uint8)
REGRESSIONS = FORMATS.parent / "regressions"


def read_pixels(slide):
    return slide.read_region(0, 0, 0, *slide.size_wh)


def write_ome_images(path, *images):
    """Each image is (pixels, name, mpp)."""
    with tifffile.TiffWriter(path, ome=True) as writer:
        for pixels, name, mpp in images:
            sizes = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
            writer.write(pixels, metadata={"Name": name} | sizes)
    return path


@needs_shared
@pytest.mark.parametrize(
    ("name", "size_wh", "mpp"),
    [
        ("ome_tiff_overview_first/slide.ome.tif", (2048, 1536), 0.5),
        ("svs_description_not_text/slide.svs", (1024, 768), 0.4845),
    ],
)
def test_reported_files_give_the_scan_and_its_pixel_size(name, size_wh, mpp):
    slide = open_image(REGRESSIONS / name)
    assert (slide.size_wh, slide.mpp_xy, len(slide.levels)) == (size_wh, (mpp, mpp), 2)


@needs_shared
def test_mask_of_a_rotated_photo_keeps_its_area(delineo, tmp_path):
    case, output_path = REGRESSIONS / "jpeg_exif_rotated", tmp_path / "out.geojson"
    delineo("convert", case / "mask.png", "--image", case / "photo.jpg", "--out", output_path)
    features = json.loads(output_path.read_text())["features"]
    assert sum(shape(feature["geometry"]).area for feature in features) == 14400


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied_as_pillow_applies_it(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(np.tile(RGB, (4, 1, 1))[:530, :70]).save(path, exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    (listed,), _ = open_images(path)
    assert np.array_equal(read_pixels(listed), expected)
    assert (listed.fingerprint == compute_fingerprint(path)) == (orientation not in range(2, 9))


def test_rotation_swaps_the_pixel_size(tmp_path):
    options = {"resolution": (40_000, 20_000), "resolutionunit": "centimeter", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", RGB, extratags=[(274, "H", 1, 6)], **options)
    assert open_slide(tmp_path / "a.tif").mpp_xy == (0.5, 0.25)


def test_corrupt_exif_data_is_ignored(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=b"Exif\0\0garbled")
    assert open_slide(tmp_path / "a.jpg").size_wh == (210, 150)


@pytest.mark.parametrize(
    "note", [b"\x8d", b"M\xfcller", b"\x81\x90\xff", "患者".encode("shift_jis")]
)
@pytest.mark.parametrize("compression", ["jpeg", 33003])
def test_svs_description_in_any_encoding_keeps_its_numbers(tmp_path, note, compression):
    description = b"Aperio Image Library v12\r\n210x150|User = " + note + b"|AppMag = 40|MPP = 0,25"
    options = {"tile": (64, 64), "compression": compression, "metadata": None}
    tifffile.imwrite(tmp_path / "a.svs", RGB, description=description, **options)
    slide = open_image(tmp_path / "a.svs")
    assert (slide.mpp_xy, slide.objective_power) == ((0.25, 0.25), 40)


@pytest.mark.parametrize(("name", "mpp"), [("macro image", 0.5), ("", 16), ("", None)])
@pytest.mark.parametrize("is_overview_first", [True, False])
def test_overview_is_listed_but_is_not_the_default(tmp_path, name, mpp, is_overview_first):
    images = [(RGB[:60, :90], name, mpp), (RGB, "scan", 0.5)][:: 1 if is_overview_first else -1]
    path = write_ome_images(tmp_path / "a.ome.tif", *images)
    listed, _ = open_images(tmp_path)
    for slide, (pixels, _, _) in zip(listed, images, strict=True):
        assert np.array_equal(read_pixels(slide), pixels)
    assert [slide.is_auxiliary for slide in listed] == [is_overview_first, not is_overview_first]
    assert listed[0].fingerprint == compute_fingerprint(path) != listed[1].fingerprint
    for slide in (open_image(path), open_slide(path)):
        assert (slide.name, slide.mpp_xy) == ("a.ome.tif (scan)", (0.5, 0.5))


def test_multiple_scans_require_an_index_and_have_separate_pixel_sizes(tmp_path):
    path = write_ome_images(tmp_path / "a.ome.tif", (RGB, "A", 0.25), (RGB[::-1], "B", 0.5))
    with pytest.raises(AmbiguousImageError, check=lambda e: e.image_count == 2):
        open_image(path)
    second = open_image(path, number=1)
    assert second.mpp_xy == (0.5, 0.5) and np.array_equal(read_pixels(second), RGB[::-1])


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"])
def test_ycbcr_gives_rgb(tmp_path, compression):
    Image.fromarray(RGB).convert("YCbCr").save(tmp_path / "a.tif", compression=compression)
    assert abs(read_pixels(open_slide(tmp_path / "a.tif")).astype(int) - RGB).max() <= 3


@pytest.mark.parametrize("unit_wh", [(2, 1), (2, 2), (4, 2)])
def test_subsampled_ycbcr_decodes_as_libtiff_decodes_it(tmp_path, unit_wh):
    width, height, path = 40, 24, tmp_path / "a.tif"
    size = width * height // np.prod(unit_wh) * (np.prod(unit_wh) + 2)
    data = imagecodecs.lzw_encode(np.random.default_rng(1).integers(60, 200, size, np.uint8))
    tags = {256: (width,), 257: (height,), 258: (8,), 259: (5,), 262: (6,), 273: (8,), 277: (3,)}
    tags |= {278: (height,), 279: (len(data),), 530: unit_wh}
    directory = b"".join(
        struct.pack("<HHI2H", tag, 3, len(values), *(*values, 0)[:2])
        for tag, values in tags.items()
    )
    header = struct.pack("<2sHI", b"II", 42, 8 + len(data))
    path.write_bytes(header + data + struct.pack("<H", len(tags)) + directory + bytes(4))
    with Image.open(path) as image:
        expected = np.asarray(image.convert("RGB"), int)
    assert abs(read_pixels(open_slide(path)) - expected).max() <= 2


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (RGB[..., 0], 255 - RGB[..., 0]),
        (RGB[..., 0] * np.uint16(200), 65535 - RGB[..., 0] * np.uint16(200)),
        (RGB[..., 0] > 99, np.where(RGB[..., 0] > 99, 0, 255)),
    ],
)
def test_min_is_white_is_inverted_for_images_but_not_for_labels(tmp_path, stored, expected):
    tifffile.imwrite(path := tmp_path / "a.tif", stored, photometric="miniswhite")
    assert np.array_equal(read_pixels(open_slide(path))[..., 0], expected)
    assert np.array_equal(read_pixels(open_slide(path, as_labels=True))[..., 0], stored)


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_icc_profile_changes_the_display_and_not_the_model_input(tmp_path, suffix):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_blue_swapped = srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ")
    path = tmp_path / f"a{suffix}"
    Image.fromarray(RGB).save(path, icc_profile=red_blue_swapped.replace(b"tXYZ", b"bXYZ"))
    slide = open_slide(path)
    assert np.array_equal(read_overview(slide, 210), RGB)
    assert abs(read_overview(slide, 210, for_display=True).astype(int) - RGB[..., ::-1]).max() <= 2
    Image.fromarray(RGB).save(path, icc_profile=b"not a profile")
    slide = open_slide(path)
    assert "ICC profile is invalid" in slide.warnings[0]
    assert np.array_equal(read_overview(slide, 210, for_display=True), RGB)


def test_ome_tiff_set_reads_each_channel_from_its_own_file(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{index}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{index}.ome.tif">urn:uuid:{index}</UUID></TiffData>'
        for index in range(2)
    )
    for index in range(2):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{index}"><Image ID="Image:0"><Pixels DimensionOrder="XYCZT" '
            'Type="uint8" SizeX="210" SizeY="150" SizeC="2" SizeZ="1" SizeT="1">'
            f'<Channel Name="DAPI"/><Channel Name="CD8"/>{planes}</Pixels></Image></OME>'
        )
        path = tmp_path / f"{index}.ome.tif"
        tifffile.imwrite(path, RGB[..., index], description=xml, metadata=None)
    (slide,), _ = open_images(tmp_path)
    assert np.array_equal(read_pixels(slide), RGB[..., :2])
    path.unlink()
    with pytest.raises(DelineoError, match="missing"):
        open_slides(tmp_path / "0.ome.tif")


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a.vsi", "Olympus VSI.*OME-TIFF"), ("a.isyntax", "Philips iSyntax.*isyntax2raw")],
)
def test_unsupported_format_is_named_with_its_conversion(tmp_path, name, advice):
    tifffile.imwrite(tmp_path / name, RGB)
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(DelineoError, match=advice):
            open_image(path)


def test_smaller_pages_of_plain_tiff_are_auxiliary(tmp_path):
    options = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(RGB, **options)
        writer.write(RGB[:20, :70], **options)
        writer.write(np.zeros((9, 9, 4), np.uint8), photometric="separated", **options)
    slide = open_image(tmp_path / "a.tif")
    assert np.array_equal(read_pixels(slide), RGB) and "left out" in slide.notes[0]
