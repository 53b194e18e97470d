"""Writing the texture features of each nucleus, patch or lesion of an annotation file."""

from dataclasses import dataclass
from pathlib import Path

from delineo_engine.algorithms.texture import DEFAULT_BIN_WIDTH
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.files import check_output
from delineo_engine.io.images.opening import Image
from delineo_engine.measurement.texture_table import compute_feature_table


@dataclass(frozen=True)
class TextureRequest:
    image: Image
    mask_path: Path
    path: Path
    """The CSV file to write."""
    overwrite: bool = False
    bin_width: float = DEFAULT_BIN_WIDTH
    in_plane: bool = False
    """Take a volume's neighbours within a slice only."""
    patch_px: int | None = None
    """Cut a slide's regions into squares of this side, with one row for each."""


@dataclass(frozen=True)
class TextureResult:
    row_count: int
    warnings: tuple[str, ...]


def write_texture_features(
    request: TextureRequest, on_progress: ProgressCallback = ignore_progress
) -> TextureResult:
    path = request.path
    if path.suffix.lower() != ".csv":
        raise DelineoError(f"Features are written as a table. End the name of {path} with .csv.")
    check_output(path, request.overwrite, request.image.source)
    table = compute_feature_table(
        request.image,
        request.mask_path,
        bin_width=request.bin_width,
        in_plane=request.in_plane,
        patch_px=request.patch_px,
        on_progress=on_progress,
    )
    return TextureResult(table.write_csv(path, request.overwrite), tuple(table.warnings))
