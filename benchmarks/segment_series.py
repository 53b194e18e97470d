"""Time the whole `delineo segment` command on a CT of 512 x 512 x 500 voxels, beside a process
that only loads the series with SimpleITK."""

import argparse
import tempfile
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.io.images.open_volume import open_volumes
from load_series import SIDE, write_series
from timing import SHARED_DATA, run_delineo, run_python, time_interleaved

MAX_RATIO, MAX_MB = 1.5, 1000
LOAD_ONLY = (
    "import sys, SimpleITK as sitk; reader = sitk.ImageSeriesReader(); "
    "reader.SetFileNames(reader.GetGDCMSeriesFileNames(sys.argv[1])); reader.Execute()"
)


def write_body_series(directory: Path, slices: int = 500) -> Path:
    """A real scan from chest to pelvis, enlarged to thin slices at full resolution."""
    body = open_volumes(SHARED_DATA / "ct/lits_hu/images/lits_046.nii.gz")[0].voxels.read_all()

    def hounsfield(k: int) -> Array:
        below, fraction = divmod(k / slices * (len(body) - 1), 1)
        blend = (1 - fraction) * body[int(below)] + fraction * body[int(below) + 1]
        noise = np.random.default_rng(k).normal(0, 15, (SIDE, SIDE))
        return cv2.resize(blend, (SIDE, SIDE)) + noise

    return write_series(directory, slices, hounsfield)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    peaks_mb, numbers = [], count()
    with tempfile.TemporaryDirectory() as name:
        series = write_body_series(Path(name) / "series")

        def ours() -> None:
            fresh = Path(name) / str(next(numbers))
            peaks_mb.append(
                run_delineo(
                    "segment",
                    series,
                    "--model",
                    "liver-ct",
                    "--out",
                    f"{fresh}.nii.gz",
                    "--project",
                    fresh,
                )
            )

        delineo, peer = time_interleaved(options.runs, ours, lambda: run_python(LOAD_ONLY, series))
    print(f"Delineo {delineo:.2f} s and {max(peaks_mb):.0f} MB, SimpleITK's load {peer:.2f} s")
    print(f"{delineo / peer:.2f} times as long (target: at most {MAX_RATIO})")
    raise SystemExit(delineo / peer > MAX_RATIO or max(peaks_mb) > MAX_MB)


if __name__ == "__main__":
    main()
