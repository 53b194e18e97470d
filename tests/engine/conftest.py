import numpy as np
import pytest


@pytest.fixture
def create_ball_mask():
    """Makes a disc or a ball. The centre is an index; the radius is in the unit of the spacing."""

    def make(shape, centre, radius, spacing=1):
        offsets = (np.moveaxis(np.indices(shape), 0, -1) - centre) * spacing
        return np.linalg.norm(offsets, axis=-1) <= radius

    return make


@pytest.fixture
def create_noisy_image():
    """Creates a noisy image of a mask, with the value range and dtype of one modality."""
    modality_parameters = {
        "he": ((230, 170, 205), (110, 70, 150), 9, np.uint8),
        "ct": (60, 115, 11, np.int16),
        "mr": (0.0021, 0.0034, 0.0002, np.float32),
    }

    def make(mask, modality="ct"):
        outside, inside, noise, dtype = modality_parameters[modality]
        values = np.array([outside, inside])[mask.astype(int)]
        noisy = np.random.default_rng(0).normal(values, noise)
        return noisy.clip(0, 255).astype(dtype)

    return make


@pytest.fixture(params=["local", "dense"])
def method(request):
    if request.param == "dense":
        pytest.importorskip("pydensecrf")
    return request.param
