"""Output file names and export for a cohort run."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

from delineo_engine.cohort.listing import get_image_path
from delineo_engine.core.errors import ArgumentError, OutputExistsError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.editing.exchange import export_file
from delineo_engine.io.annotations.slides import registry as slide_registry
from delineo_engine.io.annotations.volumes import registry as volume_registry
from delineo_engine.io.files import get_stem, record_written_paths
from delineo_engine.io.images.opening import Image
from delineo_engine.models.card import Card
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.image_identity import VARIANT_SEPARATOR
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation

_FORMATS = {
    kind: [suffix[1:] for each in registry.FORMATS for suffix in each.suffixes]
    for kind, registry in (("slide", slide_registry), ("volume", volume_registry))
}
_MAX_NAME_LENGTH = 60


def parse_output_suffix(card: Card, requested_format: str) -> str:
    formats = _FORMATS[card.image_kind]
    if (chosen := requested_format.lower().lstrip(".")) not in formats:
        raise ArgumentError(
            f"'{card.name}' writes one of {', '.join(formats)}, and not '{requested_format}'.",
            "format",
        )
    return f".{chosen}"


class OutputKey(NamedTuple):
    """The inputs of an output file name. Omits the image, whose DICOM headers are large."""

    image_path: Path
    fingerprint: str
    suffix: str


@dataclass(frozen=True)
class OutputOptions:
    directory: Path
    suffix: str | None = None
    """If None, each image gets a format that supports its geometry."""
    overwrite: bool = False

    def is_output_file(self, path: Path) -> bool:
        """Whether `path` is an earlier output, which must not be listed as an input image."""
        return bool(re.search(r"-labels(\.|_\d+_)", path.name)) and path.parent.samefile(
            self.directory
        )

    def get_output_key(self, image: Image, case_fingerprint: str) -> OutputKey:
        return OutputKey(
            get_image_path(image), case_fingerprint, self.suffix or _get_default_suffix(image)
        )

    def assign_paths(self, results: Sequence[OutputKey]) -> list[Path]:
        """Name outputs after their images. Duplicates get parent directories, then a hash."""
        image_paths = [result.image_path.resolve() for result in results]
        names = [
            image_path.name if image_path.is_dir() else get_stem(image_path)
            for image_path in image_paths
        ]
        below_drive = [Path(*image_path.parent.parts[1:]) for image_path in image_paths]
        for group in _find_duplicate_names(names):
            shared = commonpath([below_drive[i] for i in group])
            for i in group:
                parts = *below_drive[i].relative_to(shared).parts, names[i]
                names[i] = "_".join(parts)[-_MAX_NAME_LENGTH:]
        for group in _find_duplicate_names(names):
            for i in group:
                names[i] += f"-{results[i].fingerprint.rpartition(VARIANT_SEPARATOR)[2][:8]}"
        return [
            self.directory / f"{names[i]}-labels{each.suffix}" for i, each in enumerate(results)
        ]


def write_result(
    project: Project, annotation: Annotation, path: Path, overwrite: bool
) -> tuple[list[Path], list[str]]:
    """Export `annotation`, unless an earlier batch wrote this state of it.

    Return paths and warnings.
    The paths are `[path]`, or one NIfTI file for each overlapping segment.
    """
    key = f"batch output {path.absolute()}"
    mpp_xy = list(annotation.slide.mpp_xy or ()) if isinstance(annotation, SlideAnnotation) else []
    state = [annotation.history.annotation_id, annotation.history.get_latest_step_id(), mpp_xy]
    record = json.loads(project.get_setting(key) or "{}")
    paths = [path.with_name(name) for name in record.get("names", [path.name])]
    if not overwrite and all(each.exists() for each in paths):
        if record.get("state") != state:
            raise OutputExistsError(f"{paths[0]} exists, and is not this result.", paths[0])
        return paths, list(record["warnings"])
    # Recorded first, so that a kill just after the export leaves a file that can be recognised.
    record = {} if path.exists() else {"state": state, "warnings": []}
    project.set_setting(key, json.dumps(record))
    with record_written_paths() as written_paths:
        warnings = export_file(annotation, path, overwrite)
    paths = [path] if path in written_paths else written_paths
    names = [each.name for each in paths]
    project.set_setting(key, json.dumps({"state": state, "warnings": warnings, "names": names}))
    return paths, warnings


def _get_default_suffix(image: Image) -> str:
    if not isinstance(image, Volume):
        return ".geojson"
    if image.geometry and image.geometry.xyz_to_lps is None:
        return ".dcm"  # Only a DICOM series has uneven gaps.
    return ".nrrd" if image.geometry and image.geometry.is_sheared else ".nii.gz"


def _find_duplicate_names(names: list[str]) -> list[list[int]]:
    """Group the indices of `names` that are equal on a case-insensitive file system."""
    groups = defaultdict(list)
    for i, name in enumerate(names):
        groups[name.casefold()].append(i)
    return [group for group in groups.values() if len(group) > 1]
