"""Time the whole `delineo segment` command beside InstanSeg's network alone on the same area.

Needs `pip install instanseg-torch`. Its network takes the same time for every tile and any
weights, so it is timed on a few tiles a turn and scaled to the slide.
"""

import argparse
import tempfile
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import torch
from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet
from PIL import Image

from delineo_engine.io.images.synthetic_slide import write_pyramid
from timing import SHARED_DATA, run_delineo, time_interleaved

TARGET_RATIO, MAX_MB = 20, 1500
PEER_MPP, PEER_TILE_PX, PEER_TILES = 0.5, 512, 6


def write_tissue_slide(path: Path, side_px: int, mpp: float) -> None:
    """A JPEG pyramid of solid tissue, from MoNuSeg's images in random order and rotation."""
    patches = [
        cv2.resize(
            np.asarray(Image.open(file).convert("RGB")),
            None,
            fx=0.25 / mpp,
            fy=0.25 / mpp,
            interpolation=cv2.INTER_AREA,
        )
        for file in sorted(SHARED_DATA.glob("nuclei/monuseg/images/*"))
    ]
    rng, across = np.random.default_rng(0), -(-side_px // len(patches[0]))
    rows = [
        np.hstack([np.rot90(patches[i], i + row) for i in rng.integers(len(patches), size=across)])
        for row in range(across)
    ]
    write_pyramid(path, np.vstack(rows)[:side_px, :side_px], mpp)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=10_000)
    parser.add_argument("--mpp", type=float, default=0.5)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    network = InstanSeg_UNet(3, [[2, 2, 1]], layers=[256, 128, 64, 32]).eval()
    tile = torch.rand(1, 3, PEER_TILE_PX, PEER_TILE_PX)
    peaks_mb, numbers = [], count()

    def peer() -> None:
        with torch.inference_mode():
            for _ in range(PEER_TILES):
                network(tile)

    with tempfile.TemporaryDirectory() as name:
        slide = Path(name) / "slide.tif"
        write_tissue_slide(slide, options.side, options.mpp)

        def ours() -> None:
            fresh = Path(name) / str(next(numbers))  # A project that holds the run would resume it.
            peaks_mb.append(
                run_delineo(
                    "segment",
                    slide,
                    "--model",
                    "nuclei",
                    "--out",
                    f"{fresh}.geojson",
                    "--project",
                    fresh,
                )
            )

        delineo, sample = time_interleaved(options.runs, ours, peer)
    instanseg = sample / PEER_TILES * (options.side * options.mpp / PEER_MPP / PEER_TILE_PX) ** 2
    ratio = instanseg / delineo
    print(
        f"Delineo {delineo:.1f} s and {max(peaks_mb):.0f} MB, InstanSeg's network {instanseg:.0f} s"
    )
    print(f"{ratio:.1f} times as fast (target: {TARGET_RATIO})")
    raise SystemExit(ratio < TARGET_RATIO or max(peaks_mb) > MAX_MB)


if __name__ == "__main__":
    main()
