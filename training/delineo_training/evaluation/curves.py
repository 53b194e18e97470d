"""Line charts as SVG: the loss in training, and what each threshold would score."""

from pathlib import Path

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidFileError
from delineo_engine.io.tables import read_number_columns

HISTORY_FILE = "history.csv"
_MAX_POINTS = 200
_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 20, 400, 300


def render_line_chart(x: Array, y: Array, x_name: str, y_name: str) -> bytes:
    """Each axis covers at least 0 to 1."""
    (x0, x1), (y0, y1) = ((min(v.min(), 0), max(v.max(), 1)) for v in (x, y))
    across, down = _LEFT + _WIDTH * (x - x0) / (x1 - x0), _TOP + _HEIGHT * (y1 - y) / (y1 - y0)
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across, down, strict=True))
    ticks = "".join(
        f'<text x="{_LEFT + _WIDTH * t}" y="{_TOP + _HEIGHT + 18}">{x0 + t * (x1 - x0):.5g}</text>'
        f'<text x="{_LEFT - 22}" y="{_TOP + _HEIGHT * (1 - t) + 4}">{y0 + t * (y1 - y0):.3g}</text>'
        for t in (0, 0.25, 0.5, 0.75, 1)
    )
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 500 370" '
        'font-family="sans-serif" font-size="13" text-anchor="middle">'
        '<rect width="500" height="370" fill="white"/>'
        f'<rect x="{_LEFT}" y="{_TOP}" width="{_WIDTH}" height="{_HEIGHT}" '
        'fill="none" stroke="grey"/>'
        f'<polyline points="{points}" fill="none" stroke="#2d6bff" stroke-width="2"/>{ticks}'
        f'<text x="270" y="360">{x_name}</text>'
        f'<text transform="translate(16 170) rotate(-90)">{y_name}</text></svg>\n'
    ).encode()


def render_loss_chart(history: Path) -> bytes:
    """Plot the loss averaged over windows of steps, since single batches are noisy."""
    table = np.array(read_number_columns(history, ("step", "loss")))
    if not table.size:
        raise InvalidFileError(f"{history.name} has no rows.", history)
    runs = np.array_split(table, min(len(table), _MAX_POINTS))
    steps, losses = np.transpose([run.mean(axis=0) for run in runs])
    return render_line_chart(steps, losses, "Step", "Training loss")
