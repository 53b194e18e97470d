"""The real files that lie beside the checkout, read in place."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
FORMATS = SHARED / "formats"
DATA = SHARED / "data"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the real files in ../shared are not on this machine"
)


def expected_cases(prefix=""):
    """The right answers for the folders of `formats` whose names start with `prefix`."""
    if not SHARED.is_dir():
        return {}
    cases = json.loads((FORMATS / "expected.json").read_text(encoding="utf-8"))["cases"]
    return {name: case for name, case in cases.items() if name.startswith(prefix)}
