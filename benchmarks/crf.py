"""The local CRF beside the dense one, and what the defaults do to rough and true outlines."""

import argparse
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.special import expit

from delineo_engine.algorithms.crf.refinement import CRF_METHODS, refine_mask, refine_probabilities
from delineo_engine.algorithms.grid import compute_signed_distance
from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.core.arrays import Array
from prompt_accuracy import DATA, labelled_volumes, split_rows

TARGET_SPEED_UP, TARGET_AGREEMENT = 10.0, 0.99


def iter_nuclei_images(data: Path, split: str) -> Iterator[tuple[Array, Array]]:
    directory = data / "nuclei" / "monuseg"
    for row in split_rows(directory, split):
        instances = np.asarray(Image.open(directory / "instances" / f"{row['id']}.png"))
        yield np.asarray(Image.open(directory / row["image"])), instances > 0


def iter_largest_slices(directory: Path, split: str) -> Iterator[tuple[Array, Array]]:
    for _, voxels, labels, _ in labelled_volumes(directory, split):
        k = (labels > 0).sum(axis=(1, 2)).argmax()
        yield voxels[k], labels[k] > 0


def perturb_distance_map(truth: Array, wander_px: float, rng: np.random.Generator) -> Array:
    """Return the truth's distance map with smooth noise, to simulate a manual outline."""
    noise = ndimage.gaussian_filter(rng.normal(size=truth.shape), 6)
    return np.asarray(compute_signed_distance(truth, np.ones(2)) + wander_px * noise / noise.std())


def compare_methods(data: Path, images: int, repeats: int) -> bool:
    """The probabilities stand in for a model's: unsure for about four pixels either side."""
    rng = np.random.default_rng(0)
    seconds: dict[str, list[float]] = {method: [] for method in CRF_METHODS}
    agreements = []
    for _, (image, truth) in zip(range(images), iter_nuclei_images(data, "train"), strict=False):
        inside = expit(perturb_distance_map(truth, 1, rng)).astype(np.float32)
        probabilities = np.stack([1 - inside, inside])
        local, dense = (refine_probabilities(image, probabilities, method=m) for m in CRF_METHODS)
        agreements.append(np.mean(local == dense))
        for method in CRF_METHODS * repeats:
            start = time.perf_counter()
            refine_probabilities(image, probabilities, method=method)
            seconds[method].append(time.perf_counter() - start)
    local_s, dense_s = (statistics.median(seconds[method]) for method in CRF_METHODS)
    print(f"local {local_s:.3f} s, dense {dense_s:.3f} s: {dense_s / local_s:.1f} times as fast")
    print(f"agreement: mean {np.mean(agreements):.2%}, least {min(agreements):.2%}")
    return bool(dense_s / local_s >= TARGET_SPEED_UP and min(agreements) >= TARGET_AGREEMENT)


def score_outlines(data: Path, split: str) -> None:
    """Rough outlines wander by 2 px (SD), and are in turn centred, 2 px wide and 1 px tight."""
    rng = np.random.default_rng(0)
    sets = {"nuclei/monuseg": iter_nuclei_images(data, split)} | {
        name: iter_largest_slices(data / name, split)
        for name in ("ct/lits_hu", "ct/lits_window", "mri/lgg_flair", "mri/sarcoma_t1")
    }
    print(f"{'Dice':16}images  rough  refined  truth refined")
    for name, cases in sets.items():
        scores = []
        for number, (image, truth) in enumerate(cases):
            perturbed_mask = perturb_distance_map(truth, 2, rng) + (0, 2, -1)[number % 3] > 0
            masks = perturbed_mask, refine_mask(image, perturbed_mask), refine_mask(image, truth)
            scores.append([compute_dice(mask, truth) for mask in masks])
        if scores:
            print(f"{name:16}{len(scores):6}", *(f" {s:.3f} " for s in np.mean(scores, axis=0)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--images", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--outlines", metavar="SPLIT", help="score outlines instead of timing")
    options = parser.parse_args()
    if options.outlines:
        score_outlines(options.data, options.outlines)
        return 0
    return int(not compare_methods(options.data, options.images, options.repeats))


if __name__ == "__main__":
    raise SystemExit(main())
