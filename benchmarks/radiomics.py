"""Texture features of 10,000 real nuclei: Delineo against PyRadiomics, in CPU seconds.

PyRadiomics is no dependency. Put it in a folder of its own, and name that folder:

    pip install --no-deps --target DIR versioneer PyWavelets pykwalify ruamel.yaml docopt six
    PYTHONPATH=DIR pip install --no-deps --no-build-isolation --target DIR pyradiomics==3.0.1
    python benchmarks/radiomics.py DIR

Delineo starts from files. PyRadiomics is given each nucleus already cut out and in memory.
"""

import argparse
import csv
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import tifffile
from PIL import Image
from scipy import ndimage

from delineo_engine.algorithms.colour_scaling import compute_luminance
from delineo_engine.algorithms.texture import FAMILIES, FEATURE_NAMES
from delineo_engine.io.images.opening import open_image
from delineo_engine.measurement.texture_table import compute_feature_table
from timing import SHARED_DATA, run_delineo

NUCLEI = 10_000


def mosaic() -> tuple[np.ndarray, np.ndarray]:
    """CoNSeP's tiles, one above the other. PyRadiomics refuses lines and dots, so none is kept."""
    images, masks, count = [], [], 0
    for path in sorted((SHARED_DATA / "nuclei/consep/images").glob("train_*.jpg")):
        labels = np.array(Image.open(path.parents[1] / "instances" / f"{path.stem}.png"))
        numbers = np.zeros(labels.max() + 1, np.uint16)
        for value, box in enumerate(ndimage.find_objects(labels), 1):
            if box and count < NUCLEI and min(labels[box].shape) > 1:
                numbers[value] = count = count + 1
        images.append(np.array(Image.open(path)))
        masks.append(numbers[labels])
        if count == NUCLEI:
            break
    return np.vstack(images), np.vstack(masks)


def with_pyradiomics(grey: np.ndarray, labels: np.ndarray, every: int) -> tuple[np.ndarray, float]:
    import radiomics.featureextractor

    radiomics.setVerbosity(60)
    radiomics.logger.setLevel(60)
    extractor = radiomics.featureextractor.RadiomicsFeatureExtractor(additionalInfo=False)
    extractor.disableAllFeatures()
    extractor.enableFeaturesByName(**{family: [] for family in FAMILIES})
    pairs = [
        [sitk.GetImageFromArray(a) for a in (grey[box], np.uint8(labels[box] == value))]
        for value, box in list(enumerate(ndimage.find_objects(labels), 1))[::every]
    ]
    start = time.process_time()
    results = [extractor.execute(*pair) for pair in pairs]
    seconds = (time.process_time() - start) * NUCLEI / len(pairs)
    return np.array([[float(r[f"original_{n}"]) for n in FEATURE_NAMES] for r in results]), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pyradiomics", help="The folder that PyRadiomics is installed in")
    parser.add_argument("--every", type=int, default=1, help="Time PyRadiomics on a sample")
    arguments = parser.parse_args()
    sys.path.insert(0, arguments.pyradiomics)  # Ahead of this file, which has the same name.
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    rgb, labels = mosaic()
    with tempfile.TemporaryDirectory() as scratch:
        image, mask, out = (Path(scratch, name) for name in ("he.tif", "mask.tif", "out.csv"))
        tifffile.imwrite(image, rgb, tile=(512, 512))
        tifffile.imwrite(mask, labels, tile=(512, 512))
        list(compute_feature_table(open_image(image), mask).rows)  # Compiles, the first time ever.
        start = time.process_time()
        list(compute_feature_table(open_image(image), mask).rows)
        engine = time.process_time() - start
        start = sum(os.times()[2:4])
        run_delineo("features", image, mask, "--out", out)
        command = sum(os.times()[2:4]) - start
        with out.open(encoding="utf-8-sig") as file:
            delineo_features = np.array(
                [[float(r[n]) for n in FEATURE_NAMES] for r in csv.DictReader(file)]
            )
    grey = compute_luminance(rgb).astype(np.int16)  # Its binning overflows on bytes, under NumPy 2.
    reference_features, seconds = with_pyradiomics(grey, labels, arguments.every)
    differs = ~np.isclose(
        delineo_features[:: arguments.every], reference_features, rtol=1e-9, atol=1e-6
    )
    print(f"{len(delineo_features):,} nuclei. {differs.sum()} of {differs.size:,} values differ.")
    print(f"PyRadiomics: {seconds:.1f} s")
    print(f"Delineo, files to rows: {engine:.2f} s, {seconds / engine:.0f} times as fast")
    print(f"The command, with start-up and CSV: {command:.2f} s, {seconds / command:.0f} times")
    for row, column in np.argwhere(differs)[:10]:
        print(
            FEATURE_NAMES[column],
            delineo_features[row * arguments.every, column],
            reference_features[row, column],
        )


if __name__ == "__main__":
    main()
