"""The unit of a DICOM series' values, its lookup tables and its pixel padding."""

import numpy as np
import pydicom
import pytest
from pydicom.pixels import apply_modality_lut

from delineo_engine.io.annotations.volumes.dicom_source import build_dataset
from delineo_engine.io.images.open_volume import open_volumes
from phantoms import SHAPE, make_geometry, make_noise, write_dicom_series
from shared_data import FORMATS, needs_shared

DERIVED = ["DERIVED", "SECONDARY", "AXIAL"]
WHOLE_BOX = tuple(slice(0, side) for side in SHAPE)


def open_series(directory, voxels=None, **attributes):
    write_dicom_series(
        directory, make_noise() if voxels is None else voxels, make_geometry(), **attributes
    )
    return open_volumes(directory)[0]


def build_mapping(code, slope):
    unit = build_dataset(CodeValue=code, CodingSchemeDesignator="UCUM", CodeMeaning="unit")
    return build_dataset(
        MeasurementUnitsCodeSequence=[unit], RealWorldValueSlope=slope, RealWorldValueIntercept=2.0
    )


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, "HU"),
        ({"ImageType": DERIVED}, "HU"),
        ({"RescaleType": "US"}, "HU"),
        ({"RescaleType": "US", "ImageType": DERIVED}, None),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, None),
        ({"RescaleType": "MGML", "ImageType": DERIVED}, "mg/ml"),
        ({"RescaleType": "100ug/cm3"}, "100ug/cm3"),
        ({"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage}, None),
        ({"modality": "PT", "Units": "BQML"}, "Bq/ml"),
        ({"modality": "MR", "RescaleType": "normalized"}, None),
    ],
)
def test_unit_follows_the_header(attributes, expected, tmp_path):
    unit = open_series(tmp_path, **attributes).unit
    assert (unit and unit.symbol) == expected


def test_real_world_mapping_replaces_a_rescale_without_unit(tmp_path):
    mappings = [build_mapping("mm2/s", 0.5)]
    volume = open_series(
        tmp_path, modality="MR", RescaleSlope=3, RealWorldValueMappingSequence=mappings
    )
    assert volume.unit.symbol == "mm2/s"
    assert np.array_equal(volume.voxels.read_all(), make_noise() * 0.5 + 2)


def test_several_real_world_mappings_are_reported_and_not_applied(tmp_path):
    mappings = [build_mapping("ms", 0.5), build_mapping("s", 0.0005)]
    volume = open_series(tmp_path, modality="MR", RealWorldValueMappingSequence=mappings)
    assert volume.unit is None
    assert "several real-world" in volume.warnings[0]
    assert np.array_equal(volume.voxels.read_all(), make_noise())


def test_modality_lookup_table_matches_pydicom(tmp_path):
    table = build_dataset(ModalityLUTType="OD")
    table.add_new("LUTDescriptor", "SS", [500, -200, 16])
    table.add_new("LUTData", "US", (np.arange(500) ** 2 // 5).tolist())
    volume = open_series(tmp_path, modality="MR", ModalityLUTSequence=[table])
    image = pydicom.dcmread(tmp_path / "0000.dcm")
    assert np.array_equal(volume.voxels.read_all()[0], apply_modality_lut(image.pixel_array, image))


def test_padding_range_is_rescaled_and_excluded(tmp_path):
    for path in write_dicom_series(tmp_path, make_noise(), make_geometry(), RescaleIntercept=-1024):
        image = pydicom.dcmread(path)
        image.add_new("PixelPaddingValue", "US", 2**16 - 900)
        image.add_new("PixelPaddingRangeLimit", "SS", -500)
        image.save_as(path)
    (volume,) = open_volumes(tmp_path)
    actual = volume.exclude_padding(volume.voxels.read_all(), WHOLE_BOX, np.ones(SHAPE, bool))
    assert np.array_equal(actual, (make_noise() < -900) | (make_noise() > -500))


@needs_shared
def test_blood_flow_map_is_not_in_hounsfield_units():
    (volume,) = open_volumes(FORMATS / "dicom" / "ct_enhanced")
    assert (volume.modality, volume.unit.symbol) == ("CT", "ml/100ml/s")
    assert open_volumes(FORMATS / "dicom" / "ct_gantry_tilt")[0].is_hounsfield
