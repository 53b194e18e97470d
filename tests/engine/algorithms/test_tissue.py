"""Tissue against glass and marker ink, in densities and in model runs."""

import cv2
import numpy as np
import pytest
import shapely

from delineo_engine.algorithms.stains import tissue as tissue_module
from delineo_engine.algorithms.stains.tissue import create_tissue_detector, find_tissue, read_patch
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.synthetic_slide import MPP, write_pyramid
from delineo_engine.measurement.coverage import TissueCoverage
from delineo_engine.models.inference.slide_nuclei import NucleiInference
from shared_data import DATA, needs_shared

INK_COLOURS = {
    "black": (15, 15, 20),
    "grey": (55, 55, 55),
    "blue": (20, 40, 130),
    "bright blue": (30, 50, 200),
    "green": (15, 95, 60),
    "red": (170, 25, 30),
}
DAB_COLOURS = (8, 5, 4), (2, 2, 2), (70, 20, 8), (130, 80, 40)


class DarkSpotNetwork:
    """Detects every dark spot, as the least selective model would."""

    classifier = None

    def announce_work(self, pixel_count):
        pass

    def predict_logits(self, batch):
        darkness = -batch[0].min(axis=0) - 0.9
        return np.stack([6 * cv2.GaussianBlur(darkness, (9, 9), sigma) for sigma in (1, 3)])[None]


@pytest.fixture
def create_slide(tmp_path):
    def create(rgb, noise_sd=1.5):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tif"
        noise = np.random.default_rng(0).normal(0, noise_sd, rgb.shape)
        blurred = cv2.GaussianBlur(rgb.astype(np.float32), (0, 0), 0.8)
        write_pyramid(path, (blurred + noise).round().clip(0, 255).astype(np.uint8), MPP)
        return open_slide(path)

    return create


def draw_dots(rgb, colours, spacing_px=40, radius_px=8, max_x=None):
    """Returns their centres, which lie on a square grid."""
    xs, ys = (
        range(spacing_px // 2, stop, spacing_px) for stop in (max_x or rgb.shape[1], len(rgb))
    )
    centres = [(x, y) for x in xs for y in ys]
    for index, centre in enumerate(centres):
        cv2.circle(rgb, centre, radius_px, colours[index % len(colours)], -1)
    return np.array(centres)


def create_pale_ihc(glass_rgb, stroma_transmittance=(0.955, 0.96, 0.975)):
    """800 x 1,600 pixels, of which the left half is pale stroma with counterstained nuclei."""
    rgb = np.full((800, 1600, 3), glass_rgb, float)
    rgb[:, :800] *= stroma_transmittance
    draw_dots(rgb, [tuple(np.multiply(glass_rgb, (0.72, 0.78, 0.9)))], 80, max_x=800)
    return rgb


def detect_nuclei(slide, nuclei_model, runner=None):
    run = NucleiInference(slide, nuclei_model[0].card, runner or nuclei_model[1])
    return run.collect_nuclei(run.list_tiles(shapely.box(*slide.bounds))).centres


@pytest.mark.parametrize(
    "glass_rgb", [(255, 255, 255), (243, 243, 243), (229, 222, 231), (222, 218, 206), (190,) * 3]
)
@pytest.mark.parametrize("transmittance", [(0.955, 0.96, 0.975), (0.95, 0.95, 0.95)])
def test_pale_ihc_tissue_has_its_true_area_on_any_glass(create_slide, glass_rgb, transmittance):
    slide = create_slide(create_pale_ihc(glass_rgb, transmittance))
    assert TissueCoverage(slide, shapely.box(*slide.bounds)).area_mm2 == pytest.approx(
        0.16, rel=0.03
    )


def test_unscanned_areas_shading_and_ink_are_not_tissue(create_slide):
    rgb = create_pale_ihc((236, 236, 236))
    rgb[:, 800:] *= np.linspace(1, 0.95, 800)[:, None]
    rgb[:200, 1200:], rgb[600:, 1200:] = 255, 0
    rgb[:, 900:1000] = INK_COLOURS["blue"]
    assert find_tissue(create_slide(rgb)).mask.mean() == pytest.approx(0.5, abs=0.02)


def test_a_field_without_glass_is_all_tissue(create_slide):
    rgb = np.full((600, 600, 3), (226, 222, 214), float)
    draw_dots(rgb, [(165, 180, 205), *DAB_COLOURS])
    assert find_tissue(create_slide(rgb)).mask.mean() > 0.99


def test_a_large_slide_without_a_pyramid_is_sampled(create_slide, monkeypatch):
    monkeypatch.setattr(tissue_module, "_MAX_DECODED_PIXEL_COUNT", 0)
    detector = create_tissue_detector(create_slide(create_pale_ihc((229, 222, 231))))
    assert detector.background_rgb == pytest.approx((229, 222, 231), abs=1.5)


@pytest.mark.parametrize("colour", INK_COLOURS.values(), ids=INK_COLOURS)
@pytest.mark.parametrize(("spacing_px", "glass_level"), [(40, 225), (40, 250), (100, 240)])
def test_ink_dots_on_glass_are_not_nuclei(
    create_slide, nuclei_model, colour, spacing_px, glass_level
):
    rgb = np.full((400, 800, 3), glass_level, float)
    draw_dots(rgb, [colour], spacing_px)
    assert len(detect_nuclei(create_slide(rgb), nuclei_model, DarkSpotNetwork())) == 0


@pytest.mark.parametrize("name", ["black", "blue", "green"])
def test_ink_on_he_tissue_is_not_nuclei(create_slide, tissue, nuclei_model, name):
    rgb = tissue[0].copy()
    dots = [(x, y) for x in range(200, 420, 70) for y in range(200, 520, 70)]
    dots = [(x, y) for x, y in dots if (rgb[y - 30 : y + 30, x - 30 : x + 30, 1] < 215).all()]
    for centre in dots:
        cv2.circle(rgb, centre, 8, INK_COLOURS[name], -1)
    rgb[:, 560:650] = INK_COLOURS[name]
    centres = detect_nuclei(create_slide(rgb), nuclei_model)
    assert len(dots) > 3 and len(centres) > 100
    assert np.linalg.norm(centres[:, None] - dots, axis=2).min() > 4
    assert not ((centres[:, 0] > 555) & (centres[:, 0] < 655)).any()


def test_black_dab_nuclei_in_pale_tissue_are_kept(create_slide, nuclei_model):
    rgb = create_pale_ihc((243, 243, 243))
    expected = draw_dots(rgb, DAB_COLOURS, 50, max_x=800)
    draw_dots(rgb[:, 900:], [INK_COLOURS["black"]], 50)
    centres = detect_nuclei(create_slide(rgb), nuclei_model, DarkSpotNetwork())
    assert len(centres) == len(expected)
    assert centres[:, 0].max() < 800


@needs_shared
@pytest.mark.parametrize("name", ["TCGA-KB-A93J", "TCGA-RD-A8N9"])
def test_the_dark_bare_nuclei_of_a_frozen_section_are_kept(name):
    slide = open_slide(next(DATA.glob(f"nuclei/monuseg/images/{name}*"))).with_mpp(0.25)
    patch = read_patch(slide, slide.bounds, 1)
    assert create_tissue_detector(slide).detect_nucleus_sites(patch.rgb, 1).mean() > 0.999
