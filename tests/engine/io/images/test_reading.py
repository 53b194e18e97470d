import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.resampling import DAMAGE_RGB, read_overview, read_scaled
from delineo_engine.core.slides.slide import DamagedTileError
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.opening import open_image, open_images
from shared_data import FORMATS, expected_cases, needs_shared

CASES = expected_cases("slides/")
RGB = np.random.default_rng(0).integers(0, 256, (150, 210, 3), np.uint8)


def read_pixels(slide):
    return slide.read_region(0, 0, 0, *slide.size_wh)


@needs_shared
@pytest.mark.parametrize("name", CASES)
def test_real_slides_match_expected_values(name):
    case = CASES[name]
    slide = open_image(FORMATS / name)
    assert list(slide.size_wh) == case["size_wh"]
    levels = [list(level.size_wh) for level in slide.levels]
    assert levels in (case["levels_wh"], case.get("levels_wh_openslide"))
    assert slide.stated_mpp_xy == (case["mpp_xy"] and pytest.approx(case["mpp_xy"], rel=1e-4))
    assert slide.objective_power == case.get("objective_power")
    assert slide.channel_count == case.get("channels", 3)
    for region in case["regions"]:
        means = slide.read_region(0, *region["xywh"]).mean(axis=(0, 1))
        assert np.broadcast_to(means, 3) == pytest.approx(region["mean_rgb"], abs=1.5)
    if counts := case.get("pixel_counts_by_value"):
        assert np.bincount(read_pixels(slide).ravel()).tolist() == list(counts.values())
    is_mpp_unusable = "mpp" in name
    assert (slide.mpp_xy is None, bool(slide.warnings)) == (is_mpp_unusable, is_mpp_unusable)


@needs_shared
def test_aperio_jpeg_decodes_as_openslide_decodes_it():
    path = FORMATS / "slides/svs_jpeg/cmu-1-small-region.svs"
    expected = openslide.OpenSlide(path).read_region((900, 700), 0, (700, 600)).convert("RGB")
    assert np.array_equal(open_slide(path).read_region(0, 900, 700, 700, 600), expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rowsperstrip": 16, "compression": "lzw"},
        {"tile": (64, 64), "compression": "zlib", "predictor": True},
        {"tile": (64, 32), "planarconfig": "separate"},
        {"bigtiff": True, "byteorder": ">"},
    ],
)
def test_plain_tiffs_give_their_pixels(tmp_path, options):
    data = RGB.transpose(2, 0, 1) if "planarconfig" in options else RGB
    tifffile.imwrite(tmp_path / "a.tif", data, photometric="rgb", **options)
    slide = open_slide(tmp_path / "a.tif")
    assert np.array_equal(read_pixels(slide), RGB)
    assert np.array_equal(slide.read_region(0, 61, 30, 70, 99), RGB[30:129, 61:131])
    assert slide.mpp_xy is None


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({"resolution": (40_000, 40_000), "resolutionunit": "centimeter"}, 0.25),
        ({"resolution": (50_800, 50_800), "resolutionunit": "inch"}, 0.5),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um"}}, 0.25),
        (
            {
                "ome": True,
                "metadata": {
                    **dict.fromkeys(("PhysicalSizeX", "PhysicalSizeY"), 325),
                    **dict.fromkeys(("PhysicalSizeXUnit", "PhysicalSizeYUnit"), "nm"),
                },
            },
            0.325,
        ),
    ],
)
def test_pixel_size_is_read_in_its_own_unit(tmp_path, options, mpp):
    tifffile.imwrite(tmp_path / "a.tif", RGB, **options)
    assert open_slide(tmp_path / "a.tif").mpp_xy == (mpp and pytest.approx((mpp, mpp)))


def test_implausible_mpp_override_is_rejected(slide_path):
    assert open_slide(slide_path).with_mpp(0.25).mpp_xy == (0.25, 0.25)
    for mpp in (250, 0, -1, float("nan")):
        with pytest.raises(DelineoError, match="not plausible"):
            open_slide(slide_path).with_mpp(mpp)


def test_transparent_pixels_are_white(tmp_path):
    rgba = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    rgba[:50] = 0
    for name in ("a.png", "a.tif"):
        Image.fromarray(rgba).save(tmp_path / name)
        pixels = read_pixels(open_slide(tmp_path / name))
        assert (pixels[:50] == 255).all()
        assert np.array_equal(pixels[50:], RGB[50:])


@pytest.mark.parametrize("suffix", [".tif", ".png", ".jpg"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.95])
def test_truncated_file_is_rejected(tmp_path, suffix, fraction):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(RGB).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(DelineoError, match=r"cut off|damaged"):
        read_pixels(open_slide(path))


def test_damaged_tile_raises_on_read_and_is_marked_in_overview(slide_path, tmp_path):
    with tifffile.TiffFile(slide_path) as tiff:
        middle = tiff.pages[0].dataoffsets[5] + tiff.pages[0].databytecounts[5] // 2
    data = bytearray(slide_path.read_bytes())
    data[middle : middle + 40] = b"\xff\xd3" * 20
    (tmp_path / "a.tif").write_bytes(data)
    slide = open_slide(tmp_path / "a.tif")
    with pytest.raises(DamagedTileError, match="x=256, y=256"):
        read_pixels(slide)
    shown = read_overview(slide, 900)
    assert (shown[256:512, 256:512] == DAMAGE_RGB).all(axis=2).mean() > 0.4
    assert np.array_equal(shown[:180], open_slide(slide_path).read_region(0, 0, 0, 900, 180))


@pytest.mark.parametrize("step", [0.8, 1, 1.6, 3.3])
def test_resampled_pixel_does_not_depend_on_the_request_around_it(slide_path, step):
    slide = open_slide(slide_path)
    large = read_scaled(slide, (0, 0), (step, step), (200, 200))
    small = read_scaled(slide, (70 * step, 90 * step), (step, step), (50, 60))
    assert abs(large[90:150, 70:120].astype(int) - small).max() <= 2


def test_slide_past_the_limit_is_rejected(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((1, 500_001), np.uint8))
    with pytest.raises(DelineoError, match="limit is 500,000"):
        open_slide(tmp_path / "a.tif")


def test_invalid_files_do_not_abort_directory_listing(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "GOOD.PNG")
    (tmp_path / "bad.svs").write_text("not a slide")
    (tmp_path / "notes.txt").write_text("not an image, and not named as one")
    (tmp_path / "garbled.dcm").write_text("not a scan")
    (image,), (scan, slide) = open_images(tmp_path)
    assert image.source.name == "GOOD.PNG"
    assert "garbled.dcm" in scan and slide.startswith("bad.svs")


@needs_shared
def test_mixed_directory_gives_its_dicom_slide_and_names_a_rejected_series_once():
    images, error_messages = open_images(FORMATS)
    assert any(image.source.parent.name == "dicom_wsi_jpeg" for image in images)
    assert sum("mosaic" in error_message for error_message in error_messages) == 1
    assert not any("mosaic" in warning for image in images for warning in image.warnings)
