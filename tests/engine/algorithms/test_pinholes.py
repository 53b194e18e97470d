import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from delineo_engine.algorithms.crf.pinholes import fill_new_holes
from delineo_engine.algorithms.crf.refinement import refine_instances, refine_mask
from shared_data import DATA, needs_shared


def count_holes(mask):
    """In a volume, those of every plane on every axis."""
    planes = [mask] if mask.ndim == 2 else [p for a in range(3) for p in np.moveaxis(mask, a, 0)]
    return sum(ndimage.label(ndimage.binary_fill_holes(plane) & ~plane)[1] for plane in planes)


@pytest.mark.parametrize("seed", range(4))
def test_a_solid_volume_mask_stays_solid_in_every_plane(create_ball_mask, seed):
    shape, centre, spacing = (24, 60, 60), (12, 30, 30), (2, 1, 1)
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(0, 80, shape), (0, 1, 1))
    voxels = np.where(create_ball_mask(shape, centre, 16, spacing), 100, 40) + noise
    assert (
        count_holes(
            refine_mask(voxels, create_ball_mask(shape, centre, 18, spacing), spacing=spacing)
        )
        == 0
    )


@needs_shared
@pytest.mark.parametrize("refine", [refine_mask, refine_instances])
@pytest.mark.parametrize("radius_px", [60, 400])
def test_a_solid_region_on_real_tissue_stays_solid(create_ball_mask, refine, radius_px):
    rgb = np.asarray(Image.open(DATA / "prostate/arvaniti-grades/images/ZT80_38_A_1_1.jpg"))
    mask = create_ball_mask(rgb.shape[:2], (540, 540), radius_px).astype(np.uint8)
    assert count_holes(refine(rgb, mask) > 0) == 0


def test_drawn_holes_erased_pixels_and_inner_labels_are_kept():
    before = np.pad(np.ones((20, 20), np.int32), 2)
    before[5, 5], before[10:13, 10:13] = 0, 2
    expected, fixed = before.copy(), np.zeros(before.shape, bool)
    expected[5, 6] = expected[18, 5] = 0
    fixed[18, 5] = True
    after = expected.copy()
    after[18, 18] = 0
    fill_new_holes(before, after, fixed)
    assert (after == expected).all()
