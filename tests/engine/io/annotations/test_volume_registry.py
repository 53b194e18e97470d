"""The volume mask registry, and the lists that derive from it."""

from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml

from delineo_engine.io.annotations.volumes import registry
from delineo_engine.services.formats import list_export_formats


@pytest.mark.parametrize(
    "volume_format", registry.FORMATS, ids=lambda file_format: file_format.name
)
def test_each_suffix_selects_its_own_format(volume_format):
    for suffix in volume_format.suffixes:
        assert registry.select_writer(Path(f"a.b{suffix.upper()}")) is volume_format
    for name in (volume_format.reader, volume_format.writer):
        assert callable(resolve_name(f"{registry.__package__}.{name}"))


def test_dicom_formats_are_offered_only_for_a_dicom_series():
    offered = [
        file_format.name
        for file_format in list_export_formats("volume", False)
        if file_format.is_offered
    ]
    assert offered == ["3D Slicer segmentation", "NIfTI", "NRRD"]


def test_static_napari_manifest_has_each_format():
    (path,) = Path(files("delineo_plugins")).rglob("napari.yaml")
    (writer,) = yaml.safe_load(path.read_text(encoding="utf-8"))["contributions"]["writers"]
    formats = [*list_export_formats("slide"), *list_export_formats("volume")]
    assert {file_format.suffixes[0] for file_format in formats} <= set(
        writer["filename_extensions"]
    )
