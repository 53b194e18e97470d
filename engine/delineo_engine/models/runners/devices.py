"""Choosing where a model runs. Torch takes seconds to import, so none of this imports it."""

import ctypes
import importlib.util
import platform
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import onnxruntime

from delineo_engine.core.errors import ArgumentError, DelineoError
from delineo_engine.core.parallel import get_cpu_count
from delineo_engine.models.card import Card

DIRECTML_PROVIDER = "DmlExecutionProvider"
_GPU_PROVIDERS = {"CUDAExecutionProvider": "CUDA GPU", DIRECTML_PROVIDER: "DirectML GPU"}
_CPU_PROVIDER = "CPUExecutionProvider"
_GPU_START_SECONDS = 10.0
"""For importing torch and timm, creating the device's context, and the first kernels."""
_STUDENT_SECONDS_PER_MEGAPIXEL = 0.08
_FULL_MODEL_SECONDS_PER_MEGAPIXEL = 2.0
"""The network's time on one core, which is all that a GPU saves."""


@dataclass(frozen=True)
class Device:
    description: str
    provider: str = _CPU_PROVIDER
    """ONNX Runtime's, where torch is not used."""
    torch_name: str | None = None

    @property
    def is_cpu(self) -> bool:
        return self.torch_name is None and self.provider == _CPU_PROVIDER


def create_cpu_device(reason: str) -> Device:
    return Device(f"CPU ({reason})")


def choose_device(requested: str = "auto", *, has_torch_weights: bool = True) -> Device:
    if requested not in ("auto", "cpu", "gpu", "cuda", "mps"):
        raise DelineoError(f"There is no device '{requested}'. Choose auto, cpu or gpu.")
    if requested == "cpu":
        return create_cpu_device("as asked")
    gpu = find_gpu()
    incompatibility = (
        describe_torch_incompatibility(gpu) if gpu else "no CUDA or Apple GPU was found"
    )
    if gpu and not incompatibility and has_torch_weights:
        return gpu
    for provider, name in _GPU_PROVIDERS.items():
        if provider in onnxruntime.get_available_providers():
            return Device(name, provider)
    return fall_back_to_cpu(
        requested, incompatibility or "this model is ONNX alone, which needs onnxruntime-gpu"
    )


def is_gpu_faster(card: Card, pixel_count: int) -> bool:
    """Whether the network would take longer on the CPU's cores than the GPU takes to start."""
    rate = _FULL_MODEL_SECONDS_PER_MEGAPIXEL if card.window_px else _STUDENT_SECONDS_PER_MEGAPIXEL
    pass_count = 4 if card.rotations else 1
    return rate * pass_count * pixel_count / 1e6 / get_cpu_count() > _GPU_START_SECONDS


def fall_back_to_cpu(requested: str, reason: str) -> Device:
    """The CPU, unless the user asked for a GPU."""
    if requested != "auto":
        raise ArgumentError(f"No GPU can be used: {reason}.", "device", "cpu")
    return create_cpu_device(reason)


@cache
def find_gpu() -> Device | None:
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return Device("Apple GPU", torch_name="mps")
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    first, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(first), 0):
        return None
    driver.cuDeviceGetName(name, len(name), first)
    return Device(f"CUDA GPU ({name.value.decode()})", torch_name="cuda")


def describe_torch_incompatibility(gpu: Device) -> str | None:
    """Why the installed torch cannot use this GPU, if it cannot."""
    torch = importlib.util.find_spec("torch")
    if not (torch and torch.origin and importlib.util.find_spec("timm")):
        return "the GPU needs the 'torch' extra"
    if gpu.torch_name == "cuda" and not any(Path(torch.origin).parent.glob("lib/*torch_cuda*")):
        return "the installed torch was built without CUDA"
    return None
