"""Pixel size and channels from the descriptions of Aperio, OME, QPTIFF and ImageJ files."""

import re
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from delineo_engine.core.slides.channels import Channel, parse_colour
from delineo_engine.core.slides.units import convert_to_microns

_MICRONS_PER_RESOLUTION_UNIT = {2: 25_400, 3: 1e4, 4: 1e3, 5: 1}


def read_description(page: Any) -> str:
    """tifffile drops a description that is not valid text. Its ASCII fields are still valid."""
    value = page.tags.valueof("ImageDescription", "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(page.description)


def parse_aperio_number(description: str, key: str) -> float | None:
    match = re.search(rf"\|\s*{key}\s*=\s*(\d+[.,]?\d*(?:[eE][-+]?\d+)?)", description)
    return float(match[1].replace(",", ".")) if match else None


def find_ome_pixels(tiff: tifffile.TiffFile) -> list[Any]:
    """The Pixels element of each of `tiff.series`, or None for each if it has no OME-XML."""
    series_count = len(tiff.series)
    if not tiff.ome_metadata:
        return [None] * series_count
    elements = iter(ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels"))
    # tifffile omits images that have no pixel data, so the two lists are matched by size.
    return [
        next((element for element in elements if _has_size(element, series.keyframe)), None)
        for series in tiff.series
    ]


def read_mpp_xy(tiff: tifffile.TiffFile, page: Any, ome_pixels: Any) -> tuple[float, float] | None:
    if mpp := parse_aperio_number(read_description(page), "MPP"):
        return mpp, mpp
    if ome_pixels is not None:
        x, y = (
            convert_to_microns(float(ome_pixels.get(key) or 0), ome_pixels.get(f"{key}Unit", "um"))
            for key in ("PhysicalSizeX", "PhysicalSizeY")
        )
        if x and y:
            return x, y
    unit = convert_to_microns(1, (tiff.imagej_metadata or {}).get("unit"))
    unit = unit or _MICRONS_PER_RESOLUTION_UNIT.get(page.resolutionunit)
    if unit is None or "XResolution" not in page.tags or not all(page.resolution):
        return None
    return unit / page.resolution[0], unit / page.resolution[1]


def read_objective_power(page: Any) -> float | None:
    description = read_description(page)
    if page.is_qpi and (match := re.search(r"<Objective>(\d+)x", description, re.IGNORECASE)):
        return float(match[1])
    return parse_aperio_number(description, "AppMag")


def read_channels(
    tiff: tifffile.TiffFile, pages: list[Any], ome_pixels: Any, channel_count: int
) -> list[Channel]:
    """Return each channel's metadata. `pages` are those of the first plane."""
    channels = []
    if ome_pixels is not None:
        channels = [_parse_ome_channel(element) for element in ome_pixels.findall("{*}Channel")]
    elif tiff.is_qpi:
        channels = [_parse_qpi_channel(read_description(page.aspage())) for page in pages]
    elif tiff.imagej_metadata and channel_count > 1:
        channels = [_parse_imagej_channel(tiff.imagej_metadata, i) for i in range(channel_count)]
    return channels if len(channels) == channel_count else [Channel()] * channel_count


def _has_size(ome_pixels: Any, page: Any) -> bool:
    size_wh = tuple(int(ome_pixels.get(key, 0)) for key in ("SizeX", "SizeY"))
    return size_wh == (page.imagewidth, page.imagelength)


def _parse_ome_channel(element: Any) -> Channel:
    """Color is RGBA, packed into a signed 32-bit integer."""
    rgb = int(element.get("Color") or 0) >> 8 & 0xFFFFFF
    return Channel(element.get("Name") or element.get("Fluor", ""), parse_colour(f"{rgb:06x}"))


def _parse_qpi_channel(description: str) -> Channel:
    """Name is the fluorophore or filter, Biomarker its target, and Color 'red,green,blue'."""
    root = ElementTree.fromstring(description)
    dye, biomarker = ((root.findtext(tag) or "").strip() for tag in ("Name", "Biomarker"))
    name = f"{biomarker} ({dye})" if dye and biomarker not in ("", dye) else biomarker or dye
    components = re.findall(r"\d+", root.findtext("Color") or "")
    return Channel(name, parse_colour("".join(f"{int(component):02x}" for component in components)))


def _parse_imagej_channel(metadata: dict[str, Any], index: int) -> Channel:
    labels, ranges = metadata.get("Labels", []), metadata.get("Ranges", ())
    luts = np.reshape(metadata.get("LUTs", []), (-1, 3, 256))
    return Channel(
        labels[index].partition("\n")[0]
        if isinstance(labels, list) and index < len(labels)
        else "",
        parse_colour(luts[index, :, -1].tobytes().hex()) if index < len(luts) else "",
        (ranges[2 * index], ranges[2 * index + 1]) if 2 * index + 1 < len(ranges) else None,
    )
