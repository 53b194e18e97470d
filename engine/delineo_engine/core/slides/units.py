"""Length units as OME-XML, OME-Zarr and ImageJ spell them."""

_MICRONS_PER_UNIT = {
    **dict.fromkeys(("pm", "picometer"), 1e-6),
    **dict.fromkeys(("\u00c5", "angstrom"), 1e-4),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(
        ("\u00b5m", "\u03bcm", "\\u00B5m", "um", "micron", "microns", "micrometer"), 1.0
    ),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
}


def convert_to_microns(length: float, unit: object) -> float | None:
    """None for a unit that is missing or is not a length, such as 'pixel'."""
    factor = _MICRONS_PER_UNIT.get(str(unit).replace("metre", "meter"))
    return None if factor is None else length * factor
