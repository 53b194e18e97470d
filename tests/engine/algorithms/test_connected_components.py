import numpy as np
import pytest
from scipy import ndimage

from delineo_engine.algorithms.connected_components import find_connected_components


@pytest.mark.parametrize("seed", range(8))
def test_slab_labelling_matches_whole_mask_labelling(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random((rng.choice([1, 33, 34, 65, 110]), 9, 11)) < rng.uniform(0.03, 0.15)
    mask[40:100] &= bool(seed % 2)
    padded = np.pad(mask, 3)
    box = tuple(slice(3, 3 + side) for side in mask.shape)
    numbers = ndimage.label(padded, np.ones((3, 3, 3)))[0]
    components = find_connected_components(padded.__getitem__, box)
    assert [component.box for component in components] == ndimage.find_objects(numbers)
    for number, component in enumerate(components, 1):
        assert np.array_equal(component.mask, numbers[component.box] == number)
