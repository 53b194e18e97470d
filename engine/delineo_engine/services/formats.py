"""The file formats that front ends offer, derived from the format registries."""

from dataclasses import dataclass
from pathlib import Path

from delineo_engine.io.annotations.slides import registry as slide_registry
from delineo_engine.io.annotations.volumes import registry as volume_registry
from delineo_engine.io.annotations.volumes.files import is_mask_file
from delineo_engine.io.images.registry import IMAGE_FORMATS
from delineo_engine.services.annotation_export import LabelSubset


@dataclass(frozen=True)
class ExportFormat:
    name: str
    suffixes: tuple[str, ...]
    """The first is the default."""
    only: LabelSubset | None = None
    """The part of a slide's annotation to export, if the format cannot hold both."""
    is_offered: bool = True
    """False for a format that a dialog accepts as a typed suffix, but does not list."""


def list_image_suffixes() -> list[str]:
    return [suffix for each in IMAGE_FORMATS for suffix in each.suffixes]


def list_export_formats(kind: str, is_dicom: bool = True) -> list[ExportFormat]:
    """Return the annotation formats for an image of this `kind`, in the order of a dialog."""
    if kind == "volume":
        return [
            ExportFormat(
                each.name,
                each.suffixes,
                is_offered=not each.requires_single_frame and (is_dicom or not each.requires_dicom),
            )
            for each in volume_registry.FORMATS
        ]
    parts: tuple[LabelSubset, ...] = "nuclei", "regions"
    return [
        ExportFormat(f"{each.name} of {part}" if part else each.name, each.suffixes, part)
        for each in slide_registry.FORMATS
        if each.suffixes
        for part in (parts if each.is_single_layer else (None,))
    ]


def is_annotation_file(path: Path) -> bool:
    """Whether the file identifies itself as an annotation. Label images and NIfTI masks do not."""
    return slide_registry.is_outline_file(path) or is_mask_file(path)
