"""Dice of click-to-segment from one tight box on each lesion's largest slice."""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.core.arrays import Array, compute_bounding_box
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.models.prompting.propagation import apply_window, propagate_mask
from delineo_engine.models.prompting.sam import PromptSegmenter

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TARGET_SLICE, TARGET_VOLUME = 0.88, 0.78


def split_rows(directory: Path, split: str) -> list[dict[str, str]]:
    with (directory / "index.csv").open(encoding="utf-8") as index:
        return [row for row in csv.DictReader(index) if row["split"] == split]


def labelled_volumes(directory: Path, split: str) -> Iterator[tuple[str, Array, Array, Array]]:
    """Each patient's name, voxels, labels and spacing."""
    for row in split_rows(directory, split):
        image, labels = (
            open_volumes(directory / kind / f"{row['id']}.nii.gz")[0]
            for kind in ("images", "labels")
        )
        assert image.geometry is not None
        spacing = np.array(image.geometry.typical_spacing_zyx)
        yield row["id"], image.voxels.read_all(), labels.voxels.read_all(), spacing


def ellipsoid(shape: tuple[int, ...], k: int, box: tuple[slice, ...], spacing: Array) -> Array:
    """What the box alone gives: the ellipsoid in it, as tall as the box's longer side."""
    centre = np.array([k, *((span.start + span.stop - 1) / 2 for span in box)])
    half = np.array([(span.stop - span.start) / 2 for span in box])
    radii = np.array([(half * spacing[1:]).max() / spacing[0], *half])
    return np.asarray((((np.moveaxis(np.indices(shape), 0, -1) - centre) / radii) ** 2).sum(-1) < 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "mri" / "sarcoma_t1")
    parser.add_argument("--split", choices=("train", "val", "test"), default="val")
    parser.add_argument("--model", type=Path, help="a model folder; else the installed model")
    options = parser.parse_args()
    prompter = PromptSegmenter(options.model)
    scores = []
    print(f"{'':14}slice  volume  ellipse  ellipsoid")
    for name, voxels, labels, spacing in labelled_volumes(options.data, options.split):
        truth = labels > 0
        k = int(truth.sum(axis=(1, 2)).argmax())
        rows, columns = box = compute_bounding_box(truth[k])
        embedding = prompter.embed_image(apply_window(voxels[k]))
        outline = prompter.predict_mask(
            embedding, (columns.start, rows.start, columns.stop, rows.stop)
        )
        lesion = propagate_mask(prompter, voxels, k, outline, spacing, lambda _: None)
        plain = ellipsoid(truth.shape, k, box, spacing)
        pairs = (outline, truth[k]), (lesion, truth), (plain[k], truth[k]), (plain, truth)
        scores.append([compute_dice(*pair) for pair in pairs])
        print(f"{name:14}" + "   ".join(f"{score:.3f}" for score in scores[-1]), flush=True)
    means = np.mean(scores, axis=0)
    print(f"{'mean':14}" + "   ".join(f"{score:.3f}" for score in means))
    print(f"{'target':14}{TARGET_SLICE:.3f}   {TARGET_VOLUME:.3f}")
    return int(means[0] < TARGET_SLICE or means[1] < TARGET_VOLUME)


if __name__ == "__main__":
    raise SystemExit(main())
