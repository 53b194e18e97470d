"""Provenance through each format, through conversion and import, and from released files."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import shapely

from delineo_engine.core.provenance import DRAWN_BY_HAND, IMPORTED, ModelReference, Provenance
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.core.volumes.segment import MaskBlock, Segment
from delineo_engine.editing.exchange import export_file, import_file
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.annotations.volumes.files import read_segments, write_segments
from delineo_engine.io.images.opening import open_image
from delineo_engine.services.conversion import ConversionRequest, convert_file
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.runs import Verdict
from phantoms import make_geometry, make_noise, write_dicom_series
from released_files import LAST_FORMAT_2_COMMIT, extract_commit

VOLUME_SUFFIXES = ".nii.gz", ".nrrd", ".seg.nrrd", ".dcm", ".rtss.dcm"
SLIDE_SUFFIXES = ".geojson", ".xml", ".tif", ".png"
PROPOSAL = Provenance.from_model(ModelReference('Foie, "é" \\ <1>', "2.0", is_demonstration=True))
PROVENANCES = (
    DRAWN_BY_HAND,
    IMPORTED,
    PROPOSAL,
    replace(PROPOSAL, is_edited=True, is_complete=False, verdict=Verdict.FLAGGED),
    replace(PROPOSAL, has_unreviewed_output=False, verdict=Verdict.ACCEPTED),
    Provenance.from_merge([PROPOSAL, DRAWN_BY_HAND], "staple"),
)

_RELEASED_WRITER = """
import sys
from pathlib import Path
import numpy as np, shapely
from delineo_engine.formats.slide_labels import write_slide_labels
from delineo_engine.formats.volume_masks import SegmentOrigin, write_segments
from delineo_engine.images import open_image
from delineo_engine.slides.labels import ClassTable, SlideLabels
from delineo_engine.slides.nuclei import Nuclei, Origin
from delineo_engine.slides.shapes import Shape
from delineo_engine.volumes.segment import Block, Segment

volume, slide = map(open_image, map(Path, sys.argv[1:3]))
segments = [Segment.joined("Liver", None, [Block((1, 2, 2), np.ones((2, 3, 3), bool))])]
classes, outline = ClassTable(), shapely.box(10, 10, 30, 30)
for review, origin in (("not reviewed", Origin.MODEL), ("accepted", Origin.REVIEWED_MODEL)):
    for suffix in sys.argv[3].split():
        stated = SegmentOrigin("liver-ct", reviewed=review == "accepted")
        write_segments(Path(review + suffix), segments, volume, overwrite=False, origin=stated)
    shape = Shape(outline, classes.id_for("region", "Tumour"), origin=origin)
    class_id = classes.id_for("nucleus", "Nucleus")
    nuclei = Nuclei.from_geometries([outline], class_id=class_id, origin=origin)
    for kind, parts in (("regions", ([shape], [])), ("nuclei", ([], [nuclei]))):
        labels = SlideLabels(classes.by_id, *parts, {"models": ["m 1"], "review": review})
        for suffix in sys.argv[4].split():
            write_slide_labels(Path(f"{review} {kind}{suffix}"), labels, slide, overwrite=False)
"""


@pytest.fixture
def scan(tmp_path):
    write_dicom_series(tmp_path / "series", make_noise((8, 20, 20)), make_geometry(8))
    return open_image(tmp_path / "series")


def create_segments(provenances):
    blocks = (MaskBlock((k, 2, 2), np.ones((1, 3, 3), bool)) for k in itertools.count())
    return [
        replace(Segment.from_blocks(f"Class {index}", None, [next(blocks)]), provenance=provenance)
        for index, provenance in enumerate(provenances)
    ]


def test_segment_provenance_is_preserved_by_every_conversion(scan, tmp_path):
    source = tmp_path / "source.nii"
    write_segments(source, create_segments(PROVENANCES), scan, overwrite=False)
    for suffix in VOLUME_SUFFIXES:
        convert_file(ConversionRequest(source, source := tmp_path / f"mask{suffix}", scan))
        assert tuple(item.provenance for item in read_segments(source, scan)[0]) == PROVENANCES


@pytest.mark.parametrize("suffix", SLIDE_SUFFIXES)
@pytest.mark.parametrize("provenance", PROVENANCES)
def test_slide_formats_round_trip_provenance(slide_path, tmp_path, suffix, provenance):
    slide, classes = open_image(slide_path), ClassTable()
    origin = Origin.MODEL if provenance.has_unreviewed_output else Origin.HAND
    shape = Shape(
        shapely.box(0, 0, 300, 300), classes.get_or_create_id("region", "T"), "A", origin=origin
    )
    labels = SlideLabels(classes.by_id, [shape], [], provenance)
    write_slide_labels(tmp_path / f"a{suffix}", labels, slide, overwrite=False)
    actual, _ = read_slide_labels(tmp_path / f"a{suffix}", slide)
    assert actual.provenance == provenance
    assert (actual.shapes[0].origin == Origin.MODEL) == provenance.has_unreviewed_output
    if suffix == ".xml":
        text = (tmp_path / "a.xml").read_text("utf-8")
        assert ("UNREVIEWED" in text) == provenance.has_unreviewed_output
        assert ("INCOMPLETE" in text) != provenance.is_complete


def test_imported_proposal_is_automatic_until_its_class_is_edited(project, scan, tmp_path):
    write_segments(tmp_path / "in.dcm", create_segments([PROPOSAL]), scan, overwrite=False)
    import_file(annotation := create_annotation(project, scan), tmp_path / "in.dcm")

    def paint_and_export(class_name, box):
        class_id = annotation.classes.get_or_create_class("volume", class_name).id
        annotation.paint_voxels("paint", class_id, box, np.ones((1, 2, 2), bool))
        export_file(annotation, tmp_path / "out.dcm", overwrite=True)
        seg = pydicom.dcmread(tmp_path / "out.dcm")
        assert seg.SeriesDescription.startswith("UNREVIEWED")
        return [item.SegmentAlgorithmType for item in seg.SegmentSequence]

    assert paint_and_export("Cyst", np.s_[5:6, 0:2, 0:2]) == ["AUTOMATIC", "MANUAL"]
    assert paint_and_export("Class 0", np.s_[6:7, 0:2, 0:2]) == ["SEMIAUTOMATIC", "MANUAL"]
    annotation.apply_verdict(Verdict.ACCEPTED)
    assert annotation.get_provenance().is_reviewed


def test_seg_without_private_tags_is_still_unreviewed(scan, tmp_path):
    write_segments(tmp_path / "a.dcm", create_segments([PROPOSAL]), scan, overwrite=False)
    seg = pydicom.dcmread(tmp_path / "a.dcm")
    seg.remove_private_tags()
    for description in (seg.SeriesDescription, "Exported"):
        seg.SeriesDescription = seg.ContentDescription = description
        seg.save_as(tmp_path / "a.dcm")
        assert read_segments(tmp_path / "a.dcm", scan)[0][0].provenance.has_unreviewed_output


def test_class_name_is_not_parsed_as_review_state(scan, tmp_path):
    segments = [replace(create_segments([DRAWN_BY_HAND])[0], name="UNREVIEWED model output: x")]
    for suffix in VOLUME_SUFFIXES:
        write_segments(tmp_path / f"a{suffix}", segments, scan, overwrite=False)
        assert read_segments(tmp_path / f"a{suffix}", scan)[0][0].provenance == DRAWN_BY_HAND


def test_review_state_is_read_from_released_files(scan, slide_path, tmp_path):
    extract_commit(LAST_FORMAT_2_COMMIT, source := tmp_path / "source")
    arguments = scan.source, slide_path, " ".join(VOLUME_SUFFIXES), " ".join(SLIDE_SUFFIXES)
    search_path = os.pathsep.join(str(source / name) for name in ("engine", "resources"))
    subprocess.run(
        [sys.executable, "-c", _RELEASED_WRITER, *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": search_path},
        check=True,
    )
    slide = open_image(slide_path)
    for review in ("not reviewed", "accepted"):
        for suffix in VOLUME_SUFFIXES:
            (segment,), _ = read_segments(tmp_path / f"{review}{suffix}", scan)
            assert segment.provenance.models == (ModelReference("liver-ct"),)
            assert segment.provenance.has_unreviewed_output == (review != "accepted"), suffix
        for kind, suffix in itertools.product(("regions", "nuclei"), SLIDE_SUFFIXES):
            labels, _ = read_slide_labels(tmp_path / f"{review} {kind}{suffix}", slide)
            origins = [item.origin for item in labels.shapes]
            origins += [origin for batch in labels.nuclei for origin in batch.records["origin"]]
            assert [item == Origin.MODEL for item in origins] == [review != "accepted"], suffix
            assert labels.provenance.has_unreviewed_output == (review != "accepted"), suffix
