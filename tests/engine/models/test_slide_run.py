import cv2
import numpy as np
import pytest
import shapely
from PIL import Image
from scipy.spatial import KDTree

from delineo_engine.algorithms.metrics.overlap import compute_dice, compute_panoptic_quality
from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.core.errors import DelineoError
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.opening import open_image
from delineo_engine.io.images.synthetic_slide import write_pyramid
from delineo_engine.models.inference.slide_nuclei import NucleiInference
from shared_data import DATA, FORMATS, needs_shared


def detect_nuclei(slide, model, runner, **options):
    run = NucleiInference(slide, model.card, runner, **options)
    tiles = run.list_tiles(shapely.box(*slide.bounds))
    return run.collect_nuclei(tiles)


def as_image(detected, shape, step=1):
    image = np.zeros(shape, np.int32)
    rasterize_outlines(image, detected, 1 + np.arange(len(detected)), (0, 0), step)
    return image


class Darkness:
    """A stub network with a small receptive field, so that tiles agree exactly."""

    classifier = None

    def __init__(self):
        self.calls = 0

    def announce_work(self, pixel_count):
        pass

    def predict_logits(self, batch):
        self.calls += 1
        dark = -batch[0, 0] - 0.6
        return np.stack([6 * cv2.GaussianBlur(dark, (9, 9), sigma) for sigma in (1, 3)])[None]


def test_detected_nuclei_match_reference_positions(tissue, slide_path, nuclei_model):
    detected = as_image(detect_nuclei(open_slide(slide_path), *nuclei_model), tissue[1].shape)
    assert compute_panoptic_quality(detected, tissue[1]) > 0.65
    shift = np.argwhere(detected).mean(axis=0) - np.argwhere(tissue[1]).mean(axis=0)
    assert abs(shift).max() < 6


@pytest.mark.parametrize("tile_px", [128, 208, 400])
def test_outlines_are_identical_whatever_the_tile_grid(slide_path, nuclei_model, tile_px):
    slide = open_slide(slide_path).with_mpp(0.4)
    one, many = (
        detect_nuclei(slide, nuclei_model[0], Darkness(), tile_px=px) for px in (1024, tile_px)
    )
    assert len(one) > 100
    assert sorted(shapely.to_wkb(one.to_geometries())) == sorted(
        shapely.to_wkb(many.to_geometries())
    )


@needs_shared
def test_the_real_model_neither_doubles_nor_moves_nuclei_at_tile_edges(nuclei_model):
    slide = open_slide(next(DATA.glob("nuclei/monuseg/images/TCGA-A7-A13E*"))).with_mpp(0.25)
    one, many = (detect_nuclei(slide, *nuclei_model, tile_px=px) for px in (1024, 256))
    assert len(many) == pytest.approx(len(one), rel=0.015)
    assert np.percentile(KDTree(one.centres).query(many.centres)[0], 95) < 1
    assert KDTree(many.centres).query(many.centres, 2)[0][:, 1].min() > 3


def test_glass_is_skipped_and_a_small_tissue_fragment_on_it_is_not(tmp_path, nuclei_model):
    rgb = np.full((3000, 3000, 3), 240, np.uint8)
    cv2.circle(rgb, (2450, 400), 25, (225, 170, 205), -1)
    cv2.circle(rgb, (2450, 400), 8, (70, 40, 120), -1)
    write_pyramid(tmp_path / "a.tif", rgb, 0.4)
    network = Darkness()
    detected = detect_nuclei(open_slide(tmp_path / "a.tif"), nuclei_model[0], network)
    assert detected.centres == pytest.approx(np.array([[2450.5, 400.5]]), abs=0.4)
    assert network.calls == 1


@pytest.mark.parametrize("size", [1, 7, 33])
def test_tiny_image_raises_no_error(tmp_path, tissue, nuclei_model, size):
    Image.fromarray(tissue[0][:size, :size]).save(tmp_path / "a.png")
    assert len(detect_nuclei(open_slide(tmp_path / "a.png").with_mpp(0.25), *nuclei_model)) == 0


@needs_shared
def test_a_slide_at_20x_scores_nearly_as_well_as_at_40x(tmp_path, nuclei_model):
    path = next(DATA.glob("nuclei/monuseg/images/TCGA-A7-A13E*"))
    truth = np.asarray(Image.open(next(DATA.glob("nuclei/monuseg/instances/TCGA-A7-A13E*"))))
    Image.open(path).reduce(2).save(tmp_path / "20x.jpg", quality=70)
    at_40x = as_image(detect_nuclei(open_slide(path).with_mpp(0.25), *nuclei_model), truth.shape)
    detected = detect_nuclei(open_slide(tmp_path / "20x.jpg").with_mpp(0.5), *nuclei_model)
    at_20x = as_image(detected, truth.shape, 0.5)
    assert compute_dice(at_20x > 0, truth > 0) > compute_dice(at_40x > 0, truth > 0) - 0.02
    assert compute_panoptic_quality(at_20x, truth) > compute_panoptic_quality(at_40x, truth) - 0.04


@needs_shared
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("ndpi_fluorescence", "fluorescence"),
        ("tiff_pyramid_single_channel", "bright-field"),
        ("dicom_wsi_jpeg", "20x or 40x"),
        ("svs_jpeg2000_no_mpp", "unknown"),
    ],
)
def test_slides_that_the_model_was_not_made_for_are_refused(nuclei_model, case, cause):
    with pytest.raises(DelineoError, match=cause):
        detect_nuclei(open_image(FORMATS / "slides" / case), *nuclei_model)
