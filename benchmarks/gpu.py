"""Compare the GPU with the CPU on a slide and a volume: agreement, speed and start-up time.

It imports the engine alone, so it runs from source on a GPU host with Python 3.12.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image

from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.core.arrays import Array
from delineo_engine.core.parallel import get_cpu_count
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.io.images.synthetic_slide import write_pyramid
from delineo_engine.models.inference.slide_nuclei import NucleiInference
from delineo_engine.models.inference.volume import segment_volume
from delineo_engine.models.registry import Model, load_model
from delineo_engine.models.runners.devices import choose_device
from delineo_engine.models.runners.runner import Runner
from timing import SHARED_DATA

MIN_DICE = 0.99
SLIDE_MPP = 0.4
START_SCRIPT = """
import sys, time
from delineo_engine.models.registry import load_model
from delineo_engine.models.runners.runner import Runner
start = time.perf_counter()
Runner(load_model(sys.argv[1]), sys.argv[2])
print(time.perf_counter() - start)
"""


def write_tissue_slide(path: Path, image_directory: Path, side_px: int) -> None:
    """A JPEG pyramid of solid tissue, from images of 250 microns a side."""
    patch_px = round(250 / SLIDE_MPP)
    patches = [
        cv2.resize(np.asarray(Image.open(file).convert("RGB")), (patch_px, patch_px))
        for file in sorted(image_directory.iterdir())
    ]
    count = -(-side_px // patch_px)
    indices = np.random.default_rng(0).integers(len(patches), size=(count, count))
    rgb = np.vstack([np.hstack([patches[index] for index in row]) for row in indices])
    write_pyramid(path, rgb[:side_px, :side_px], SLIDE_MPP)


def measure_slide(path: Path, model: Model, runner: Runner) -> tuple[float, Array]:
    slide = open_slide(path)
    start = time.perf_counter()
    run = NucleiInference(slide, model.card, runner)
    nuclei = run.collect_nuclei(run.list_tiles(shapely.box(0, 0, *slide.size_wh)))
    seconds = time.perf_counter() - start
    mask = np.zeros(slide.size_wh[::-1], np.int32)
    rasterize_outlines(mask, nuclei, np.ones(len(nuclei), np.int32), (0, 0))
    return seconds, mask > 0


def measure_volume(path: Path, model: Model, runner: Runner) -> tuple[float, Array]:
    volume = open_volumes(path)[0]
    voxels = volume.voxels.read_all()
    start = time.perf_counter()
    result = segment_volume(volume, voxels, model.card, runner)
    seconds = time.perf_counter() - start
    return seconds, np.stack([segment.to_dense_mask(volume.shape) for segment in result.segments])


def compare_devices(
    model: Model, measure: Callable[[Model, Runner], tuple[float, Array]], size: float, unit: str
) -> float:
    """Prints the seconds of a first and a second run on each device, and returns their Dice."""
    masks = []
    for device in ("cpu", "gpu"):
        runner = Runner(model, device)
        (first, _), (second, mask) = measure(model, runner), measure(model, runner)
        masks.append(mask)
        print(f"{model.card.name}, {device}: {first / size:.3f}, then {second / size:.3f} s {unit}")
    agreement = compute_dice(*masks)
    print(f"{model.card.name}: Dice {agreement:.4f} over {masks[0].sum():,} pixels")
    return agreement


def measure_start_seconds(model_name: str, device: str) -> float:
    command = [sys.executable, "-c", START_SCRIPT, model_name, device]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, default=SHARED_DATA / "nuclei/monuseg/images")
    parser.add_argument(
        "--volume", type=Path, default=SHARED_DATA / "ct/lits_hu/images/lits_046.nii.gz"
    )
    parser.add_argument("--slide-model", default="nuclei")
    parser.add_argument("--volume-model", default="liver-ct")
    parser.add_argument("--side", type=int, default=8192)
    options = parser.parse_args()
    print(f"{choose_device('gpu').description}, {get_cpu_count()} CPU cores")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "slide.tif"
        write_tissue_slide(path, options.images, options.side)
        area_mm2 = (options.side * SLIDE_MPP / 1000) ** 2
        slide_dice = compare_devices(
            load_model(options.slide_model), partial(measure_slide, path), area_mm2, "a square mm"
        )
    volume_dice = compare_devices(
        load_model(options.volume_model), partial(measure_volume, options.volume), 1, "a volume"
    )
    for device in ("cpu", "gpu"):
        print(f"Start-up, {device}: {measure_start_seconds(options.slide_model, device):.2f} s")
    raise SystemExit(min(slide_dice, volume_dice) < MIN_DICE)


if __name__ == "__main__":
    main()
