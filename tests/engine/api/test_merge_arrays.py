import numpy as np
import pytest

import delineo


def create_array(dtype, *squares):
    """Each square is a value, a corner and a side."""
    array = np.zeros((300, 300), dtype)
    for value, corner, side in squares:
        array[corner : corner + side, corner : corner + side] = value
    return array


def merge_arrays(arrays, holds=None, **options):
    slide = delineo.slide_from_array(np.zeros((300, 300, 3), np.uint8))
    raters = [delineo.outlines_from_array(array, slide, holds=holds) for array in arrays]
    return delineo.merge(raters, method="majority", **options).outlines


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
@pytest.mark.parametrize("sides", [(30, 40, 50), (90, 100, 150), (150, 90, 80)])
def test_merge_preserves_class_values_of_any_size_and_dtype(dtype, sides):
    arrays = [create_array(dtype, (3, 0, side), (7, 200, 20), (255, 250, 9)) for side in sides]
    expected = np.median(arrays, axis=0)
    assert np.array_equal(merge_arrays(arrays).to_array(), expected)
    assert np.array_equal(merge_arrays(arrays, ignore=255).to_array(), expected)


def test_objects_that_are_numbered_differently_are_nuclei():
    arrays = [create_array(np.int32, (a, 0, 10), (b, 50, 10)) for a, b in ((1, 2), (2, 1), (5, 9))]
    assert merge_arrays(arrays).names == {1: "Nucleus", 2: "Nucleus"}


def test_nuclei_and_an_unreviewed_area_fit_one_array():
    array = create_array(np.int32, (1, 0, 10), (2, 100, 20), (3, 50, 10))
    actual = merge_arrays([array] * 3, holds="nuclei", ignore=2).to_array()
    assert np.array_equal(actual, array)


def test_merge_rejects_raw_array():
    with pytest.raises(delineo.DelineoError, match="outlines_from_array"):
        delineo.merge([np.zeros((3, 3), int)] * 2)
