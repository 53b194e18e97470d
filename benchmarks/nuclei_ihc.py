"""Measure a nuclei model on Ki-67 immunohistochemistry, and its false detections on marker ink.

DATA is BCData, with images/, index.csv, and points/ID.csv with the columns x, y and class.
"""

import argparse
import csv
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from delineo_engine.algorithms.rasterization import rasterize_outlines
from delineo_engine.core.arrays import Array
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.models.inference.slide_nuclei import NucleiInference
from delineo_engine.models.registry import Model, load_model
from delineo_engine.models.runners.runner import Runner
from timing import SHARED_DATA

MAX_DISTANCE_PX = 3
MPP = 0.25
INKS_RGB = {"blue": (30, 60, 160), "green": (25, 120, 80), "black": (25, 25, 30)}
DOT_CENTRES_XY = [(x, y) for x in range(100, 1000, 200) for y in range(100, 1000, 200)]


def segment_image(path: Path, model: Model, runner: Runner) -> Array:
    """An instance map of the image's nuclei."""
    slide = open_slide(path).with_mpp(MPP)
    run = NucleiInference(slide, model.card, runner)
    nuclei = run.collect_nuclei(run.list_tiles(shapely.box(0, 0, *slide.size_wh)))
    instances = np.zeros(slide.size_wh[::-1], np.int32)
    rasterize_outlines(instances, nuclei, 1 + np.arange(len(nuclei)), (0, 0))
    return instances


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def measure_points(directory: Path, split: str, model: Model, runner: Runner) -> None:
    point_counts, detected_counts, nucleus_count = Counter[str](), Counter[str](), 0
    for row in read_rows(directory / "index.csv"):
        if row["split"] != split:
            continue
        instances = segment_image(directory / row["image"], model, runner)
        nucleus_count += int(instances.max())
        distance_px = ndimage.distance_transform_edt(instances == 0)
        for point in read_rows(directory / "points" / f"{row['id']}.csv"):
            y, x = np.minimum([int(point["y"]), int(point["x"])], np.subtract(instances.shape, 1))
            point_counts[point["class"]] += 1
            detected_counts[point["class"]] += bool(distance_px[y, x] <= MAX_DISTANCE_PX)
    for name, count in point_counts.items():
        print(f"{name}: {detected_counts[name] / count:.1%} of {count:,} points are detected")
    print(f"{nucleus_count / point_counts.total():.2f} nuclei a point")


def measure_ink(model: Model, runner: Runner) -> None:
    """Draws dots of 4 to 12 microns on H&E, and counts those that are outlined as a nucleus."""
    paths = sorted(SHARED_DATA.glob("nuclei/monuseg/images/*"))[::11]
    with tempfile.TemporaryDirectory() as directory:
        for name, colour in INKS_RGB.items():
            rng, outlined_count = np.random.default_rng(0), 0
            for index, path in enumerate(paths):
                rgb = np.array(Image.open(path).convert("RGB"))
                opacity: Array = np.zeros(rgb.shape[:2], np.float32)
                for centre_xy in DOT_CENTRES_XY:
                    cv2.circle(opacity, centre_xy, int(rng.integers(8, 25)), 0.95, cv2.FILLED)
                opacity = cv2.GaussianBlur(opacity, (0, 0), 1.5)[..., None]
                inked = (rgb + (np.array(colour) - rgb) * opacity).astype(np.uint8)
                Image.fromarray(inked).save(inked_path := Path(directory) / f"{name}{index}.png")
                instances = segment_image(inked_path, model, runner)
                outlined_count += sum(bool(instances[y, x]) for x, y in DOT_CENTRES_XY)
            print(f"{name} ink: {outlined_count} of {len(paths) * len(DOT_CENTRES_XY)} dots")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--model", default="nuclei")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    model = load_model(options.model)
    runner = Runner(model)
    measure_points(options.data, options.split, model, runner)
    measure_ink(model, runner)


if __name__ == "__main__":
    main()
