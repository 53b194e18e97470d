"""STAPLE beside SimpleITK's on six five-class masks, and the command's memory on larger ones."""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
import SimpleITK as sitk
from PIL import Image

from delineo_engine.algorithms.consensus.chunks import (
    ChunkConsensus,
    VoteSource,
    collect_vote_statistics,
)
from delineo_engine.core.arrays import Array
from delineo_engine.io.annotations.slides.label_tiles import TILE_PX, write_tiles
from timing import run_delineo, time_interleaved

TARGET_ENGINE, TARGET_COMMAND, TARGET_AGREEMENT = 100, 15, 0.995
RATERS, CLASSES = 6, 5


def create_masks(side: int, speckle: float) -> list[Array]:
    """Create masks of decreasing accuracy by smoothly perturbing one ground truth."""
    rng = np.random.default_rng(0)
    truth, masks = rng.normal(size=(CLASSES, 16, 16)).astype(np.float32), []
    for noise_scale in np.linspace(0.15, 0.5, RATERS):
        fields = truth + rng.normal(0, noise_scale, truth.shape).astype(np.float32)
        smooth = [cv2.resize(each, (side, side), interpolation=cv2.INTER_CUBIC) for each in fields]
        mask = np.argmax(smooth, axis=0).astype(np.uint8)
        is_flipped = rng.random(mask.shape) < speckle
        mask[is_flipped] = rng.integers(CLASSES, size=is_flipped.sum())
        masks.append(mask)
    return masks


def merge_with_delineo(masks: list[Array]) -> Array:
    """From arrays to an array, as SimpleITK's filter goes: counting, EM and labelling."""
    source = VoteSource(
        masks[0].shape, lambda box: [m[box] for m in masks], (256, masks[0].shape[1])
    )
    same = {value: value for value in range(1, CLASSES)}
    consensus = ChunkConsensus(
        collect_vote_statistics(source, RATERS), list(map(str, same)), [same] * RATERS
    )
    return np.vstack(
        [
            consensus.decide_chunk(
                source.read_patterns(box), lambda decision: decision.classes.astype(np.uint8)
            )
            for box in source.iterate_boxes()
        ]
    )


def compare_with_simpleitk(masks: list[Array], directory: Path, runs: int) -> bool:
    paths, out = [directory / f"rater{n}.png" for n in range(RATERS)], directory / "merged.png"
    for mask, path in zip(masks, paths, strict=True):
        Image.fromarray(mask).save(path)
    images, results = [sitk.GetImageFromArray(mask) for mask in masks], []
    simpleitk_s, engine, command = time_interleaved(
        runs,
        lambda: results.append(sitk.MultiLabelSTAPLE(images)),
        lambda: merge_with_delineo(masks),
        lambda: run_delineo("merge", *paths, "--out", out, "--overwrite"),
    )
    agreement = (np.asarray(Image.open(out)) == sitk.GetArrayFromImage(results[0])).mean()
    print(f"SimpleITK  {simpleitk_s:7.3f} s")
    print(f"Engine     {engine:7.3f} s  {simpleitk_s / engine:4.0f} times (target {TARGET_ENGINE})")
    print(
        f"Command    {command:7.3f} s  {simpleitk_s / command:4.0f} times (target {TARGET_COMMAND})"
    )
    print(f"Same label on {agreement:.3%} of pixels (target {TARGET_AGREEMENT:.1%})")
    return bool(
        simpleitk_s >= max(TARGET_ENGINE * engine, TARGET_COMMAND * command)
        and agreement >= TARGET_AGREEMENT
    )


def measure_peak_memory(masks: list[Array], directory: Path, side: int) -> float:
    paths = [directory / f"rater{n}.tif" for n in range(RATERS)]
    starts = np.arange(0, side, TILE_PX) % (len(masks[0]) // TILE_PX * TILE_PX)
    for mask, path in zip(masks, paths, strict=True):
        tiles = (mask[y : y + TILE_PX, x : x + TILE_PX] for y in starts for x in starts)
        write_tiles(path, tiles, (side, side), None, "")
    return run_delineo("merge", *paths, "--out", directory / "merged.tif", "--overwrite")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=2048)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--speckle", type=float, default=0, help="share of random pixels")
    parser.add_argument("--memory", type=int, nargs="*", default=[8192, 16_384], metavar="SIDE")
    options = parser.parse_args()
    masks = create_masks(options.side, options.speckle)
    with tempfile.TemporaryDirectory() as directory:
        is_target_met = compare_with_simpleitk(masks, Path(directory), options.runs)
        for side in options.memory:
            print(
                f"{side:,} px a side: peak "
                f"{measure_peak_memory(masks, Path(directory), side):.0f} MB"
            )
    return int(not is_target_met)


if __name__ == "__main__":
    raise SystemExit(main())
