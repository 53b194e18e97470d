"""Terminology codes inferred from segment names, and codes read from files."""

import highdicom
import nrrd
import numpy as np
import pytest
from pydicom.sr.codedict import codes

import phantoms
from delineo_engine.core.volumes import snomed_codes
from delineo_engine.core.volumes.anatomy import find_terminology
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.core.volumes.terminology import Code, Terminology
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from shared_data import FORMATS, needs_shared

SLICER_DIRECTORY = FORMATS / "annotations" / "slicer_seg_nrrd"
MASK = np.ones(phantoms.SHAPE, bool)


@pytest.fixture
def volume(tmp_path):
    phantoms.write_dicom_series(
        tmp_path / "series", phantoms.make_noise(), phantoms.make_geometry()
    )
    return open_volumes(tmp_path / "series")[0]


def test_every_code_has_its_meaning_in_the_pydicom_dictionary():
    from pydicom.sr._concepts_dict import concepts

    known = {
        (value, meaning.lower())
        for entries in concepts["SCT"].values()
        for value, (meaning, _) in entries.items()
    }
    constants = vars(snomed_codes)
    defined_codes = [value for value in constants.values() if isinstance(value, Code)]
    for table_name in ("ORGANS", "TISSUES", "LESIONS", "OTHER_FINDINGS"):
        defined_codes += constants[table_name].values()
    assert len(defined_codes) > 100
    assert [code for code in defined_codes if (code.value, code.meaning.lower()) not in known] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Non-tumour", ["Tissue"]),
        ("No tumor", ["Tissue"]),
        ("Stroma", ["Tissue"]),
        ("Tumour bed", ["Tissue"]),
        ("Label 3", ["Tissue"]),
        ("L", ["Tissue"]),
        ("Peritumoral oedema", ["Edema"]),
        ("Haematoma", ["Hematoma"]),
        ("Aorta", ["Aorta"]),
        ("TUMOR 2", ["Neoplasm"]),
        ("kidney_left", ["Kidney", "Left"]),
        ("Parotid_R", ["Parotid gland", "Right"]),
        ("Left ventricle", ["Left ventricle"]),
        ("Right lung nodules", ["Nodule", "Lung", "Right"]),
        ("Tumour (liver)", ["Neoplasm", "Liver"]),
        ("Left psoas", ["Tissue", "Left"]),
    ],
)
def test_only_whole_names_match(name, expected):
    actual = find_terminology(name)
    parts = actual.type, actual.type_modifier, actual.region, actual.region_modifier
    assert [code.meaning for code in parts if code] == expected


def test_seg_states_laterality(volume, tmp_path):
    segment = Segment.from_dense_mask("Left kidney", None, MASK)
    write_segments(tmp_path / "a.dcm", [segment], volume, overwrite=False)
    description = highdicom.seg.segread(tmp_path / "a.dcm").get_segment_description(1)
    assert description.segmented_property_type == codes.SCT.Kidney
    (property_type,) = description.SegmentedPropertyTypeCodeSequence
    (modifier,) = property_type.SegmentedPropertyTypeModifierCodeSequence
    assert modifier.CodeValue == codes.SCT.Left.value


@pytest.mark.parametrize("suffix", [".dcm", ".seg.nrrd", ".nii"])
def test_explicit_terminology_overrides_name_lookup(suffix, volume, tmp_path):
    expected = Terminology(*(Code("99X", str(index) * 7 * index, "é") for index in range(1, 6)))
    block = Segment.from_dense_mask("Liver", None, MASK)
    segment = Segment("Liver", None, block.box, block.mask, terminology=expected)
    write_segments(tmp_path / f"a{suffix}", [segment], volume, overwrite=False)
    actual = read_segments(tmp_path / f"a{suffix}", volume)[0][0].terminology
    assert list(vars(actual).values())[:5] == list(vars(expected).values())[:5]


def read_terminology_tags(path):
    tags = (value for key, value in sorted(nrrd.read_header(str(path)).items()) if "_Tags" in key)
    return [tag for value in tags for tag in value.split("|") if tag.startswith("TerminologyEntry")]


@needs_shared
@pytest.mark.parametrize("name", ["Segmentation.seg.nrrd", "SegmentationOverlapping.seg.nrrd"])
def test_slicer_terminology_entries_round_trip(name, project, tmp_path):
    (volume,) = open_volumes(SLICER_DIRECTORY / "CTChest4.nrrd")
    segments, _ = read_segments(SLICER_DIRECTORY / name, volume)
    annotation = VolumeAnnotation(project, volume)
    annotation.add_segments(segments)
    write_segments(tmp_path / name, annotation.read_segments(), volume, overwrite=False)
    expected = read_terminology_tags(SLICER_DIRECTORY / name)
    assert len(expected) == len(segments)
    assert sorted(read_terminology_tags(tmp_path / name)) == sorted(expected)
