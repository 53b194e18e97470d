import numpy as np
import pytest
import shapely
from scipy import ndimage
from scipy.spatial.distance import pdist
from skimage.measure import find_contours, regionprops

from delineo_engine.algorithms.diameters import find_perpendicular_chord, measure_diameters


def create_ellipse_mask(spacing, radii, degrees):
    y, x = (np.arange(-30, 30, step) for step in spacing)
    rotated = (x + 1j * y[:, None]) * np.exp(1j * np.radians(degrees))
    return (rotated.real / radii[0]) ** 2 + (rotated.imag / radii[1]) ** 2 <= 1


@pytest.mark.parametrize("spacing", [(0.5, 0.5), (0.4, 0.9), (1.0, 0.3)])
@pytest.mark.parametrize("degrees", [0, 30, 45, 100])
def test_ellipse_diameters_match_axes_within_one_pixel(spacing, degrees):
    actual = measure_diameters(create_ellipse_mask(spacing, (21.1, 9.2), degrees)[None], spacing)
    assert actual.longest == pytest.approx(42.2, abs=max(spacing))
    assert actual.perpendicular == pytest.approx(18.4, abs=max(spacing))


@pytest.mark.parametrize("seed", range(15))
def test_blobs_agree_with_brute_force_and_shapely(seed):
    rng = np.random.default_rng(seed)
    components, _ = ndimage.label(ndimage.gaussian_filter(rng.normal(size=(30, 30)), 2) > 0)
    mask = components == np.bincount(components.ravel())[1:].argmax() + 1
    spacing = tuple(rng.uniform(0.4, 1.6, 2))
    actual = measure_diameters(mask[None], spacing)
    rings = [(c - 1) * spacing for c in find_contours(np.pad(mask, 1), 0.5, "high")]
    assert actual.longest == pytest.approx(pdist(np.concatenate(rings)).max())
    (region,) = regionprops(mask.astype(int), spacing=spacing)
    assert actual.longest == pytest.approx(region.feret_diameter_max, abs=max(spacing))

    (start, stop), short = actual.long_ends * spacing, actual.short_ends * spacing
    assert (stop - start) @ (short[1] - short[0]) == pytest.approx(0, abs=1e-6)
    outline = shapely.MultiLineString(rings)
    assert shapely.distance(outline, shapely.points(short)).max() < 1e-5
    across = (stop - start)[::-1] * (1, -1)
    cuts = [[p - across, p + across] for p in np.linspace(start, stop, 400)[1:-1]]
    widths = [pdist(shapely.get_coordinates(c)).max() for c in shapely.linestrings(cuts) & outline]
    assert max(widths) - 1e-6 <= actual.perpendicular <= max(widths) + max(spacing)

    rotated = measure_diameters(mask.T[None, ::-1], spacing[::-1])
    assert (rotated.longest, rotated.perpendicular) == pytest.approx(
        (actual.longest, actual.perpendicular)
    )


def test_the_diameter_lies_in_one_slice_which_need_not_be_the_largest():
    stack = np.zeros((40, 30, 30), bool)
    stack[:, 10:13, 10:13] = True
    stack[5, 5:17, 5:17] = True
    stack[20, 11, 2:27] = True
    actual = measure_diameters(stack, (1, 1))
    assert (actual.index, actual.longest, actual.perpendicular) == (20, 25, 3)


def test_diameter_stays_in_one_component_and_ties_select_middle_slice():
    stack = np.zeros((5, 9, 40), bool)
    stack[:, 4, :6] = stack[:, 4, 30:] = True
    actual = measure_diameters(stack, (1, 2))
    assert (actual.index, actual.longest) == (2, 20)


def test_single_pixel_diameters_equal_spacing():
    actual = measure_diameters(np.ones((1, 1, 1), bool), (0.7, 2.0))
    assert (actual.longest, actual.perpendicular) == pytest.approx((2.0, 0.7))


def test_an_axis_that_misses_the_mask_has_no_perpendicular():
    ends = find_perpendicular_chord(np.ones((3, 3), bool), np.array([(1.0, 10), (1, 20)]), (1, 1))
    assert ends.tolist() == [[1, 15], [1, 15]]
