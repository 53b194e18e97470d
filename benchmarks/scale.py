"""Every step of the loop at a usual size and at ten times that.

Each is timed as a command, from Python and in the window. Then come the peers, and the window at a
laboratory's size. Needs a screen, or `xvfb-run`, and about half an hour on two cores.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.images.open_slide import open_slide
from inputs import write_slide
from segment_series import write_body_series
from timing import run_delineo, run_python

HERE = Path(__file__).resolve().parent
USUAL_SIDE_PX, USUAL_SLICES = 10_000, 100
MAX_GROWTH, MAX_MB = 1.3, 1500
HELD_TO_MEMORY = [("slide", step, "command") for step in ("segment", "export", "merge")]

# In an order that lets each use the files of those before it. Files a, b and c are three raters'.
COMMANDS = {
    "slide": {
        "segment": "segment slide.tif -m nuclei -o a.geojson --project p",
        "export": "export slide.tif -o a.tif --project p",
        "convert": "convert a.geojson -o a.xml",
        "merge": "merge a.geojson b.geojson c.geojson -o merged.geojson",
        "measure": "measure slide.tif -o a.csv --project p",
        "features": "features slide.tif a.geojson -o features.csv",
        "report": "report slide.tif -o a.html --project p",
    },
    "series": {
        "segment": "segment series -m liver-ct -o a.nii.gz --project p",
        "export": "export series -o a.dcm --project p",
        "refine": "refine series a.nii.gz -o b.nii.gz",
        "merge": "merge a.nii.gz b.nii.gz a.nii.gz -o merged.nii.gz",
        "measure": "measure series -o a.csv --project p",
        "report": "report series -o a.html --project p",
    },
}
PYTHON = {
    "slide": {
        "segment": "segment(image, 'nuclei').save('py.geojson')",
        "export": "outlines_from_project(image, 'p').save('py.tif')",
        "convert": "load('a.geojson', image).save('py.xml')",
        "merge": "merge([load(f'{n}.geojson', image) for n in 'abc']).outlines.save('m.geojson')",
        "measure": "measure(outlines_from_project(image, 'p')).save('py.csv')",
    },
    "series": {
        "segment": "segment(image, 'liver-ct').save('py.nii.gz')",
        "export": "outlines_from_project(image, 'p').save('py.dcm')",
        "refine": "refine(load('a.nii.gz', image)).save('refined.nii.gz')",
        "merge": "merge([load(f'{n}.nii.gz', image) for n in 'aba']).outlines.save('m.nii.gz')",
        "measure": "measure(outlines_from_project(image, 'p')).save('py.csv')",
    },
}
IMAGES = {"slide": "slide.tif", "series": "series"}
PEERS = [
    "segment_slide.py --mpp 0.25",
    "segment_slide.py --mpp 0.25 --side 31623 --runs 1",
    "load_series.py --slices 100",
    "load_series.py --slices 1000",
    "segment_series.py",
    "merge.py --memory",
    "merge.py --side 6476 --runs 1 --memory",
    "crf.py",
]

Row = tuple[tuple[str, str], tuple[float, float]]
"""A step and the way it was run; its seconds, and its peak MB or the window's longest stall."""


def write_other_raters() -> None:
    """Each rater's nuclei are a perturbed subset of the model's."""
    slide = open_slide(Path("slide.tif"))
    for name, by_px, every in (("b", 1.5, 7), ("c", -2, 11)):
        labels = read_slide_labels(Path("a.geojson"), slide)[0].translate_by(by_px, by_px)
        fewer = (each.select_by_mask(each.centres[:, 0] % every >= 1) for each in labels.nuclei)
        out = Path(f"{name}.geojson")
        write_slide_labels(out, replace(labels, nuclei=fewer), slide, overwrite=False)


def list_rows(kind: str, times: int) -> Iterator[Row]:
    """In the current directory."""
    if kind == "slide":
        write_slide(Path("slide.tif"), round(USUAL_SIDE_PX * math.sqrt(times)))
    else:
        write_body_series(Path("series"), USUAL_SLICES * times)
    for step, command_arguments in COMMANDS[kind].items():
        if (kind, step) == ("slide", "merge"):
            write_other_raters()
        start = time.perf_counter()
        peak_mb = run_delineo(*command_arguments.split())
        yield (step, "command"), (time.perf_counter() - start, peak_mb)
    for step, code in PYTHON[kind].items():
        start = time.perf_counter()
        peak_mb = run_python(f"from delineo import *; image = open('{IMAGES[kind]}'); {code}")
        yield (step, "Python"), (time.perf_counter() - start, peak_mb)
    printed = subprocess.check_output([sys.executable, HERE / "scale_steps.py", IMAGES[kind]])
    for step, (seconds, stall_ms) in json.loads(printed).items():
        yield (step, "window"), (seconds, stall_ms)


def measure_rows(kind: str, times: int) -> dict[tuple[str, str], tuple[float, float]]:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        return dict(list_rows(kind, times))


def compare_sizes(kind: str) -> bool:
    measure_rows(kind, 1)  # So that numba's cache is warm.
    usual, large, is_target_met = measure_rows(kind, 1), measure_rows(kind, 10), True
    for (step, front_end), (seconds, peak) in usual.items():
        large_seconds, large_peak_mb = large[step, front_end]
        unit = "ms stall" if front_end == "window" else "MB"
        print(
            f"{kind:7}{step:9}{front_end:8}{seconds:6.1f} s {peak:5.0f} {unit}, then "
            f"{large_seconds:6.1f} s {large_peak_mb:5.0f} {unit}: {large_peak_mb / peak:.2f} times",
            flush=True,
        )
        if (kind, step, front_end) in HELD_TO_MEMORY:
            is_target_met &= large_peak_mb <= min(MAX_GROWTH * peak, MAX_MB)
    return is_target_met


def run_script(line: str) -> bool:
    print(line, flush=True)
    script, *arguments = line.split()
    return not subprocess.call([sys.executable, HERE / script, *arguments])


def main() -> int:
    parts = {
        "slide": lambda: [compare_sizes("slide")],
        "series": lambda: [compare_sizes("series")],
        "peers": lambda: list(map(run_script, PEERS)),
        "window": lambda: list(map(run_script, ["window.py", "scale_window.py"])),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    targets_met = [each for part in parser.parse_args().only for each in parts[part]()]
    return int(not all(targets_met))


if __name__ == "__main__":
    raise SystemExit(main())
