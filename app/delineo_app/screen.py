"""Display detection that does not import Qt."""

import os
import sys


def has_screen() -> bool:
    """Check DISPLAY and WAYLAND_DISPLAY on Linux. Always True on Windows and macOS."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
