"""Versions, extras, the device, shipped models and the data directory. Torch is not imported."""

import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from delineo_engine import __version__
from delineo_engine.core.directories import get_home_directory
from delineo_engine.core.errors import format_install_advice
from delineo_engine.services.diagnostics.finding import Finding, run_check

_LIBRARIES = (
    *("napari", "PySide6-Essentials", "numpy", "numba", "onnxruntime", "openslide-bin"),
    *("tifffile", "imagecodecs", "pydicom", "python-gdcm", "highdicom"),
)
_EXTRAS = {
    "torch": (
        "GPUs, full models, click-to-segment and training",
        ("torch", "timm", "onnx", "safetensors", "transformers"),
    ),
    "densecrf": ("the dense CRF, and a C++ compiler to install it", ("pydensecrf",)),
    "cluster": ("cohorts on a Dask cluster", ("distributed",)),
}
"""The purpose and the required modules of each extra."""


def check_versions() -> Iterator[Finding]:
    yield Finding("Delineo", __version__)
    yield Finding("Python", f"{platform.python_version()}, {sys.executable}")
    yield Finding("System", platform.platform())
    # onnxruntime-gpu and onnxruntime-directml stand in for onnxruntime.
    alternatives = {"onnxruntime": ("onnxruntime-gpu", "onnxruntime-directml")}
    for name in _LIBRARIES:
        version = next(
            filter(None, map(_get_package_version, (*alternatives.get(name, ()), name))), None
        )
        yield (
            Finding(name, version)
            if version
            else Finding(name, "absent", "broken", format_install_advice())
        )


def check_device() -> Iterator[Finding]:
    def describe() -> str:
        from delineo_engine.core.parallel import get_cpu_count
        from delineo_engine.models.runners.devices import choose_device

        return f"{choose_device().description}; {get_cpu_count()} CPU cores"

    yield (chosen := run_check("Models run on", describe, "onnxruntime"))
    if chosen.status == "ok" and chosen.detail.startswith("CPU"):
        from delineo_engine.models.runners.devices import describe_torch_incompatibility, find_gpu

        if (gpu := find_gpu()) and (obstacle := describe_torch_incompatibility(gpu)):
            has_torch = find_spec("torch") and find_spec("timm")
            cuda = "Install the CUDA build of torch, by the command at pytorch.org/get-started"
            fix = cuda if has_torch else format_install_advice("torch")
            yield Finding(gpu.description, obstacle, "missing", fix)


def check_models() -> Iterator[Finding]:
    import delineo_resources

    cards = sorted(Path(delineo_resources.__file__).parent.glob("models/*/card.json"))
    reinstall_advice = "Install Delineo again, with pip's --force-reinstall --no-deps"
    if not cards:
        yield Finding("Shipped models", "there are none", "broken", reinstall_advice)
    for model_directory in (card.parent for card in cards):
        if (model_directory / "model.onnx").is_file() or not (
            model_directory / "model.safetensors"
        ).is_file():
            finding = run_check(model_directory.name, partial(_run_model_once, model_directory))
            yield replace(finding, fix=reinstall_advice) if finding.fix else finding
        elif _is_extra_missing("torch"):
            yield Finding(
                model_directory.name,
                "needs the torch extra",
                "missing",
                format_install_advice("torch"),
            )
        else:
            yield Finding(model_directory.name, "present; a full model, which is not tried here")


def check_extras() -> Iterator[Finding]:
    from delineo_engine.models.prompting import installation as prompt_install

    for extra, (purpose, modules) in _EXTRAS.items():
        if _is_extra_missing(extra):
            yield Finding(extra, f"for {purpose}", "missing", format_install_advice(extra))
        else:
            yield Finding(extra, _get_package_version(modules[0]) or "installed")
    if prompt_install.is_installed():
        yield Finding(prompt_install.NAME, "installed")
    else:
        fix = f"Run: delineo models add {prompt_install.NAME}"
        yield Finding(prompt_install.NAME, "for click-to-segment; a download", "missing", fix)
    if metadata.entry_points(group="napari.manifest", name="delineo"):
        yield Finding("napari plugin", "registered")
    else:
        yield Finding(
            "napari plugin", "Delineo is not installed", "missing", format_install_advice()
        )


def check_data_directory() -> Iterator[Finding]:
    """Check write access in the data directory's nearest existing ancestor, without creating it."""
    home = get_home_directory().absolute()
    try:
        nearest = next(directory for directory in (home, *home.parents) if directory.exists())
        tempfile.TemporaryFile(dir=nearest).close()
        free_gb = shutil.disk_usage(nearest).free / 1e9
    except (OSError, StopIteration) as error:
        detail = f"{home} cannot be written to: {getattr(error, 'strerror', 'no such drive')}"
        yield Finding("Data folder", detail, "broken", "Set DELINEO_HOME to a folder of your own")
    else:
        yield Finding("Data folder", f"{home}, with {free_gb:,.0f} GB free")


def _run_model_once(model_directory: Path) -> str:
    from delineo_engine.models.installation import validate_inference
    from delineo_engine.models.registry import read_model

    validate_inference(read_model(model_directory))
    return "runs"


def _is_extra_missing(extra: str) -> bool:
    return not all(map(find_spec, _EXTRAS[extra][1]))


def _get_package_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
