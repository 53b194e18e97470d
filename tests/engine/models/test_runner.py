"""Choosing a device, windows and rotations, and what a model's files are turned into."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.models.inference.volume import segment_volume
from delineo_engine.models.runners import devices
from delineo_engine.models.runners.runner import Runner
from delineo_engine.models.runners.sliding_window import average_rotations, run_sliding_window
from phantoms import AXIS_ORDERS_AND_FLIPS, make_geometry
from tiny_models import REGION_TASK, make_tiny_card, write_tiny_model

torch = pytest.importorskip("torch")
CUDA = devices.Device("CUDA GPU (pretend)", torch_name="cuda")


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("DELINEO_HOME", str(tmp_path / "home"))


@pytest.fixture
def region_model():
    """A card, and a runner that calls all of the ellipsoid in the box a lesion."""
    return make_tiny_card(task=REGION_TASK), SimpleNamespace(
        predict_logits=lambda batch: 4 * (batch[:, -1:] + 1), announce_work=lambda pixel_count: None
    )


@pytest.fixture
def machine(monkeypatch):
    def having(gpu, obstacle=None):
        monkeypatch.setattr(devices, "find_gpu", lambda: gpu)
        monkeypatch.setattr(devices, "describe_torch_incompatibility", lambda gpu: obstacle)
        monkeypatch.setattr(
            devices.onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"]
        )

    return having


def test_usable_gpu_is_selected_by_default(machine):
    machine(CUDA)
    assert devices.choose_device() == devices.choose_device("gpu") == CUDA
    assert devices.choose_device("cpu").description == "CPU (as asked)"


@pytest.mark.parametrize(
    ("gpu", "obstacle", "weights", "reason"),
    [
        (None, None, True, "no CUDA or Apple GPU"),
        (CUDA, "the GPU needs the 'torch' extra", True, "'torch' extra"),
        (CUDA, None, False, "ONNX alone"),
    ],
)
def test_cpu_fallback_reports_its_reason(machine, gpu, obstacle, weights, reason):
    machine(gpu, obstacle)
    description = devices.choose_device(has_torch_weights=weights).description
    assert description.startswith("CPU (")
    assert reason in description
    with pytest.raises(DelineoError, match=reason):
        devices.choose_device("gpu", has_torch_weights=weights)


def test_torch_without_cuda_is_detected_from_its_files():
    assert (devices.describe_torch_incompatibility(CUDA) is None) == torch.backends.cuda.is_built()


@pytest.mark.skipif(torch.cuda.is_available(), reason="hardware: this machine's GPU would start")
def test_a_gpu_that_does_not_start_leaves_the_cpu_working(machine, tmp_path):
    machine(CUDA)
    runner = Runner(write_tiny_model(tmp_path / "m"))
    assert runner.device.description == "CPU (the CUDA GPU (pretend) did not start)"
    assert runner.predict_logits(np.zeros((1, 3, 32, 32), np.float32)).shape == (1, 1, 32, 32)


def test_auto_starts_the_gpu_only_when_the_announced_work_outweighs_its_start(
    machine, tmp_path, monkeypatch
):
    torch_device = devices.Device("GPU (torch on the CPU)", torch_name="cpu")
    machine(torch_device)
    monkeypatch.setattr(devices, "get_cpu_count", lambda: 2)
    model, batch = write_tiny_model(tmp_path / "m", "student"), np.ones((1, 3, 32, 32), np.float32)
    assert Runner(model, "gpu").device == torch_device
    runner, scan_pixel_count = Runner(model), 100 * 256 * 256
    runner.announce_work(scan_pixel_count)
    assert runner.device.is_cpu
    expected = runner.predict_logits(batch)
    for _ in range(200):
        runner.announce_work(scan_pixel_count)
    assert runner.device == torch_device
    np.testing.assert_allclose(runner.predict_logits(batch), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_sliding_windows_and_rotations_preserve_pixel_positions(seed):
    rng = np.random.default_rng(seed)
    batch = rng.standard_normal((2, 3, *rng.integers(1, 100, 2)), np.float32)

    def pointwise(windows):
        assert windows.shape[2:] == (32, 32)
        assert len(windows) <= 5
        return 2 * windows[:, 1:]

    actual = average_rotations(lambda turned: run_sliding_window(pointwise, 32, 5, turned), batch)
    np.testing.assert_allclose(actual, 2 * batch[:, 1:], atol=1e-5)
    assert actual.dtype == np.float32


def test_rotation_averaging_is_equivariant(tmp_path):
    model = write_tiny_model(tmp_path / "m")
    model = replace(model, card=model.card.model_copy(update={"trained_with_rotations": True}))
    turning = model.with_rotations(True)
    batch = np.random.default_rng(0).standard_normal((1, 3, 32, 32), np.float32)
    run = Runner(turning, "cpu").predict_logits
    np.testing.assert_allclose(
        run(np.rot90(batch, 1, (2, 3))), np.rot90(run(batch), 1, (2, 3)), atol=1e-5
    )
    assert turning.version != model.version


def test_torch_is_not_imported_for_a_student_or_for_a_full_model_that_has_run_once(tmp_path):
    student, full = (
        write_tiny_model(tmp_path / "student", "student"),
        write_tiny_model(tmp_path / "full"),
    )
    assert sorted(path.name for path in full.directory.iterdir()) == [
        "card.json",
        "model.safetensors",
    ]
    Runner(full, "cpu")
    script = """
import sys, numpy
from delineo_engine.models.registry import load_model
from delineo_engine.models.runners.runner import Runner, choose_device
choose_device()
for folder in sys.argv[1:]:
    Runner(load_model(folder), "cpu").predict_logits(numpy.zeros((1, 3, 48, 64), "float32"))
print("torch" in sys.modules)"""
    command = [sys.executable, "-c", script, student.directory, full.directory]
    assert subprocess.check_output(command, text=True).strip() == "False"


@pytest.mark.parametrize("seed", range(8))
def test_a_region_model_keeps_to_any_box_and_ignores_what_is_outside(region_model, seed):
    rng = np.random.default_rng(seed)
    axes = AXIS_ORDERS_AND_FLIPS[rng.integers(48)]
    voxels = rng.uniform(0, 200, (9, 20, 14))
    volume = Volume(Path(), "", voxels.shape, make_geometry(9, axes), None, "MR")
    corners = [np.sort(rng.choice(side + 1, 2, replace=False)) for side in voxels.shape]
    region = tuple(slice(a, a + 1 if seed == 0 else b) for a, b in corners)
    cropped = np.zeros_like(voxels)
    cropped[region] = voxels[region]
    first, second = (
        segment_volume(volume, each, *region_model, region=region)
        .segments[0]
        .to_dense_mask(voxels.shape)
        for each in (voxels, cropped)
    )
    assert (first == second).all()
    assert first.sum() == first[region].sum() > 0


def test_a_full_model_without_torch_names_the_extra(tmp_path, monkeypatch):
    model = write_tiny_model(tmp_path / "m")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(DelineoError, match=r"Run: .*install.*\[torch\]"):
        Runner(model, "cpu")
