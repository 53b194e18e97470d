"""The GPU's runner, on the CPU against ONNX Runtime, and on a GPU where there is one."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

from delineo_engine.models.runners.runner import Runner
from tiny_models import write_tiny_model

torch = pytest.importorskip("torch")
from delineo_engine.models.runners.torch_runner import TorchRunner

BATCH = np.random.default_rng(0).standard_normal((7, 3, 32, 32), np.float32)


@pytest.fixture(scope="module", params=["student", "unet"])
def model(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DELINEO_HOME", str(tmp_path_factory.mktemp("home")))
        yield write_tiny_model(tmp_path_factory.mktemp("models") / "m", request.param)


def limit_memory(runner, most):
    """Returns the size of each batch that is tried."""
    sizes = []

    def check(network, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    runner.network.register_forward_pre_hook(check)
    return sizes


def test_logits_match_onnx_runtime(model):
    expected = Runner(model, "cpu").predict_logits(BATCH)
    np.testing.assert_allclose(TorchRunner(model, "cpu").predict_logits(BATCH), expected, atol=1e-4)


def test_out_of_memory_permanently_reduces_batch_size(model):
    runner = TorchRunner(model, "cpu")
    expected, sizes = runner.predict_logits(BATCH), limit_memory(runner, 3)
    np.testing.assert_allclose(runner.predict_logits(BATCH), expected, atol=1e-5)
    runner.predict_logits(BATCH)
    assert sizes == [7, 3, 3, 1, 3, 3, 1]


def test_no_memory_even_for_one_image_is_a_clear_error_in_every_thread(model):
    runner = TorchRunner(model, "cpu")
    limit_memory(runner, 0)
    with ThreadPoolExecutor(4) as pool:
        errors = [
            f.exception() for f in [pool.submit(runner.predict_logits, one[None]) for one in BATCH]
        ]
    assert all((error.parameter, error.suggested_value) == ("device", "cpu") for error in errors)


def test_pending_calls_share_one_batch(model):
    runner = TorchRunner(model, "cpu")
    expected, sizes, other = runner.predict_logits(BATCH), limit_memory(runner, 99), Future()
    runner._pending.append((BATCH[:2], other))
    np.testing.assert_allclose(runner.predict_logits(BATCH[2:]), expected[2:], atol=1e-5)
    np.testing.assert_allclose(other.result(), expected[:2], atol=1e-5)
    assert sizes == [7]


def test_each_thread_gets_its_result_for_any_input_size(model):
    runner = TorchRunner(model, "cpu")
    batches = [np.tile(one[None], 1 + n % 2) for n, one in enumerate([*BATCH] * 3)]
    with ThreadPoolExecutor(6) as pool:
        for batch, actual in zip(
            batches, list(pool.map(runner.predict_logits, batches)), strict=True
        ):
            np.testing.assert_allclose(actual, runner.predict_logits(batch), atol=1e-5)


@pytest.mark.gpu
def test_the_gpu_agrees_with_the_cpu_within_half_precision(model):
    runner = Runner(model, "gpu")
    assert "GPU" in runner.device.description.split(" (")[0]
    np.testing.assert_allclose(
        runner.predict_logits(BATCH), Runner(model, "cpu").predict_logits(BATCH), atol=0.05
    )
