"""Imported by the process that children are forked from, so that none of them pays for this."""

import gc
import importlib
import pkgutil
import tempfile
from pathlib import Path

import cv2

from delineo_engine import algorithms, editing, io, review, services
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.models.inference.slide_nuclei import NucleiInference
from faults.samples import load_model_and_runner, write_slide

cv2.setNumThreads(0)  # A fork keeps no threads.
for package in (algorithms, editing, io, review, services):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
for path in Path(__file__).parent.glob("test_*.py"):
    if path.stem != "test_window":  # Qt must not be forked.
        importlib.import_module(f"faults.{path.stem}")
with tempfile.TemporaryDirectory() as directory:
    model, runner = load_model_and_runner("nuclei")
    run = NucleiInference(open_slide(write_slide(Path(directory, "a.tif"))), model.card, runner)
    run.collect_nuclei([(0, 0)])  # Loads the compiled loops.
load_model_and_runner("liver-ct")
gc.freeze()
