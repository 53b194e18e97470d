from dataclasses import replace

import numpy as np
import pydicom
import pytest
import shapely

from delineo_engine.core.provenance import ModelReference, Provenance
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.nuclei import Nuclei, Origin
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.annotations.volumes.files import write_segments
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.opening import open_image
from delineo_engine.services.conversion import ConversionRequest, convert_file
from phantoms import make_geometry, make_noise, write_dicom_series


@pytest.mark.parametrize("suffix", [".xml", ".geojson"])
def test_unreviewed_origin_of_nuclei_round_trips(tmp_path, suffix):
    classes = ClassTable()
    nuclei = Nuclei.from_geometries(
        [shapely.box(x, 0, x + 9, 9) for x in (0, 20, 40)],
        class_id=classes.get_or_create_id("nucleus", "Nucleus"),
        origin=np.array([Origin.MODEL, Origin.HAND, Origin.MODEL]),
    )
    path = tmp_path / f"a{suffix}"
    write_slide_labels(path, SlideLabels(classes.by_id, [], [nuclei]), None, overwrite=False)
    actual = Nuclei.concatenate_batches(read_slide_labels(path, None)[0].nuclei)
    assert sorted(actual.boxes[actual.records["origin"] == Origin.MODEL, 0]) == [0, 40]
    assert len(set(actual.records["class_id"])) == 1


def test_unreviewed_origin_is_preserved_across_label_image_conversions(tmp_path, slide_path):
    slide, nuclei = open_slide(slide_path), Nuclei.from_geometries([shapely.box(0, 0, 9, 9)])
    labels = SlideLabels(ClassTable().by_id, [], [nuclei.replace_fields(origin=Origin.MODEL)])
    for name in ("a.tif", "b.png"):
        write_slide_labels(tmp_path / name, labels, slide, overwrite=False)
        labels, _ = read_slide_labels(tmp_path / name, slide)
    assert Nuclei.concatenate_batches(labels.nuclei).records["origin"].tolist() == [Origin.MODEL]


@pytest.mark.parametrize("model", [None, "liver-ct"])
def test_mask_conversion_preserves_review_state(tmp_path, model):
    write_dicom_series(tmp_path / "series", make_noise(), make_geometry())
    volume, source = open_image(tmp_path / "series"), tmp_path / "a.nii.gz"
    segments = [Segment.from_dense_mask("Liver", None, np.ones(volume.shape, bool))]
    if model:
        segments = [replace(segments[0], provenance=Provenance.from_model(ModelReference(model)))]
    write_segments(source, segments, volume, overwrite=False)
    convert_file(ConversionRequest(source, tmp_path / "b.dcm", volume))
    assert ("UNREVIEWED" in pydicom.dcmread(tmp_path / "b.dcm").SeriesDescription) == bool(model)
