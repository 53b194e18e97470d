"""ITK-SNAP's label description files."""

import re
from pathlib import Path

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.io.annotations.volumes.label_volume import LabelDescription, format_hex_colour
from delineo_engine.io.images.validation import translate_read_errors

_LINE = re.compile(r'(\d+)\s+(\d+)\s+(\d+)\s+(\d+)\s+[\d.,]+\s+\d+\s+\d+\s+"(.*)"')
_MAX_CHARACTER_COUNT = 1 << 24


def read_itksnap_labels(path: Path) -> dict[int, LabelDescription]:
    """Names and colours by label value."""
    labels = {}
    with translate_read_errors(path, "ITK-SNAP label"):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = [line.strip() for line in file.read(_MAX_CHARACTER_COUNT).splitlines()]
        for line_number, line in enumerate(lines, 1):
            if match := _LINE.fullmatch(line):
                value, *rgb = map(int, match.groups()[:4])
                labels[value] = LabelDescription(match[5], format_hex_colour(rgb))
            elif line and not line.startswith("#"):
                raise InvalidFileError(
                    f'Expected INDEX R G B A VISIBLE MESH "NAME" on line {line_number} '
                    f"of {path.name}. "
                    "In ITK-SNAP, export the label descriptions again.",
                    path,
                )
    if not labels:
        raise InvalidFileError(
            f"{path.name} describes no labels. Choose an ITK-SNAP label file.", path
        )
    return labels
