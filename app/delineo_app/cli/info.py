"""delineo info"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from delineo_app.cli import options
from delineo_app.cli.console import print_result

if TYPE_CHECKING:
    from delineo_engine.core.slides.slide import Slide
    from delineo_engine.core.volumes.volume import Volume


def show_info(
    path: Annotated[Path, Argument(help="A file or a folder.")],
    as_json: options.JsonFlag = False,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
) -> None:
    """List the slides and volumes in a file or folder."""
    from delineo_engine.services.images import ImageRequest, list_images

    result = list_images(ImageRequest(path, volume, mpp))
    descriptions = [
        _describe_slide(image) if image.kind == "slide" else _describe_volume(image)
        for image in result.images
    ]
    lines = []
    for index, description in enumerate(descriptions, volume or 0):
        lines += [
            f"{index}: {_format_summary(description)}",
            *(f"   {warning}" for warning in description["warnings"]),
        ]
    print_result(as_json, "\n".join(lines), images=descriptions, warnings=result.warnings)


def _describe_slide(slide: Slide) -> dict[str, Any]:
    return {
        "kind": "slide",
        "path": slide.source,
        "name": slide.name,
        "auxiliary": slide.is_auxiliary,
        "size_wh": slide.size_wh,
        "levels_wh": [level.size_wh for level in slide.levels],
        "mpp_xy": slide.mpp_xy or slide.stated_mpp_xy,
        "channels": slide.channel_count,
        "named_channels": [asdict(channel) for channel in slide.named_channels],
        "objective_power": slide.objective_power,
        "warnings": slide.warnings,
    }


def _describe_volume(volume: Volume) -> dict[str, Any]:
    fields = {
        "kind": "volume",
        "path": volume.source,
        "modality": volume.modality,
        "description": volume.metadata.series_description,
        "series_uid": volume.metadata.series_uid,
        "shape": volume.shape,
        "value_unit": volume.unit and volume.unit.symbol,
        "warnings": volume.warnings,
    }
    if (geometry := volume.geometry) is None:
        return fields | dict.fromkeys(("spacing_xyz", "origin_lps", "direction_lps"))
    if not geometry.is_oriented:
        return fields | {
            "spacing_xyz": geometry.spacing_xyz,
            "origin_lps": None,
            "direction_lps": None,
        }
    directions = (geometry.x_lps, geometry.y_lps, geometry.z_lps)
    return fields | {
        "spacing_xyz": geometry.spacing_xyz,
        "origin_lps": geometry.positions_lps[0].tolist(),
        "direction_lps": {
            axis: each.tolist() for axis, each in zip("xyz", directions, strict=True)
        },
    }


def _format_summary(fields: dict[str, Any]) -> str:
    if fields["kind"] == "slide":
        scale = f", {fields['mpp_xy'][0]:.4g} microns a pixel" if fields["mpp_xy"] else ""
        names = ", ".join(channel["name"] for channel in fields["named_channels"])
        details = scale + (names and f", channels {names}") + ", not a scan" * fields["auxiliary"]
        return "slide {}, {} x {} pixels{}".format(fields["name"], *fields["size_wh"], details)
    name = (
        " ".join(filter(None, (fields["modality"], fields["description"]))) or fields["path"].name
    )
    spacing_text = " x ".join(f"{step:.3g}" for step in fields["spacing_xyz"] or () if step)
    return "volume {}, {} x {} x {} voxels{}".format(
        name, *fields["shape"][::-1], spacing_text and f" of {spacing_text} mm"
    )
