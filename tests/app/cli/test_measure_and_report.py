import base64
import csv
import io
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pydicom
import pytest
import shapely
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage

from delineo_engine.clinical.gleason.cores import WHOLE_SLIDE_KEY
from delineo_engine.clinical.gleason.rules import Score, Specimen
from delineo_engine.editing import slide_region_edits as regions
from delineo_engine.editing.exchange import export_file
from delineo_engine.io.images.opening import open_image
from delineo_engine.measurement import follow_up
from delineo_engine.measurement.callipers import CalliperStore
from delineo_engine.measurement.case import measure_case
from delineo_engine.measurement.volume import measure_volume
from delineo_engine.reports.volume_figures import render_key_image
from delineo_engine.storage.grading_record import GradingRecord
from delineo_engine.storage.report_comment import set_comment
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from measured_shapes import (
    SHAPE,
    add_model_run,
    create_ellipsoid_mask,
    create_half_glass_slide,
    create_study,
    paint_mask,
    run_lattice,
)
from phantoms import AXIS_ORDERS_AND_FLIPS, make_geometry, write_nifti
from shared_data import DATA, FORMATS, needs_shared

MARKUP = '=1+1 <script>alert("Łódź")</script>'


class HtmlReport(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    @property
    def images(self):
        assert all(source.startswith("data:image/") for source in self.sources)
        return [Image.open(io.BytesIO(base64.b64decode(s.split(",")[1]))) for s in self.sources]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def find_content_items(item, meaning):
    """Yield the content items whose CodeMeaning is `meaning`, recursively, using pydicom."""
    for child in item.get("ContentSequence", []):
        if child.ConceptNameCodeSequence[0].CodeMeaning == meaning:
            yield child
        yield from find_content_items(child, meaning)


@pytest.fixture
def case(project, tmp_path):
    """A follow-up study: a grown lesion with manual callipers, a new one and a vanished one."""
    before = create_study(project, tmp_path / "before", [((7, 18, 20), 8), ((7, 60, 15), 4)])
    now = create_study(project, tmp_path / "now", [((7, 19, 22), 12)], StudyDate="20240301")
    add_model_run(
        now, create_ellipsoid_mask(now.volume.geometry, SHAPE, (5, 50, 80), (9, 5, 6)), MARKUP
    )
    old, new = (measure_volume(each, None).findings[0] for each in (before, now))
    follow_up.record_pair_decisions(
        now.history, project.add_case(before.volume), [(old, new)], True
    )
    store = CalliperStore(now.history, now.volume)
    store.save_callipers(new.lesion, store.measure_on_slice(new.lesion, 8))
    set_comment(now.history, f"First line\n{MARKUP}")
    return now


@needs_shared
def test_real_liver_and_tumour_volumes_match_simpleitk(delineo):
    image, mask = (DATA / f"ct/lits_hu/{part}/lits_031.nii.gz" for part in ("images", "labels"))
    command = "measure", image, mask, "--organ", "1", "--json"
    *lesions, liver = delineo(*command, "--min-lesion-mm", "0").json["objects"]
    labels = sitk.ReadImage(mask)
    (shapes := sitk.LabelShapeStatisticsImageFilter()).Execute(
        sitk.RelabelComponent(sitk.ConnectedComponent(labels == 2, True))
    )
    expected = [shapes.GetPhysicalSize(each) / 1000 for each in shapes.GetLabels()]
    assert [each["volume_ml"] for each in lesions] == pytest.approx(expected, rel=1e-4)
    assert all(e["longest_diameter_mm"] >= e["perpendicular_diameter_mm"] > 0 for e in lesions)
    assert liver["longest_diameter_mm"] is None
    assert liver["volume_ml"] + sum(expected) == pytest.approx(1240.9, abs=0.1)
    assert delineo(*command).json["totals"] == {
        "lesion_count": 7,
        "lesion_volume_ml": pytest.approx(sum(expected[:7]), rel=1e-4),
        "outlined_volume_ml": pytest.approx(1240.9, abs=0.1),
        "speck_count": 1,
        "speck_volume_ml": pytest.approx(expected[7], rel=1e-4),
        "unidentified_classes": [],
    }
    assert "no such mask" in delineo("measure", image, "--separate-classes").error_message
    assert (
        "It holds Label 1, Label 2" in delineo("measure", image, mask, "--organ", "9").error_message
    )


@needs_shared
def test_a_real_structure_set_becomes_a_structured_report(delineo, tmp_path):
    directory = FORMATS / "annotations/rtstruct_mr_tumour"
    arguments = directory / "image", directory / "RS.dcm"
    objects = delineo("measure", *arguments, "--json").json["objects"]
    assert delineo("report", *arguments, "--out", tmp_path / "sr.dcm").exit_code == 0
    volumes = find_content_items(pydicom.dcmread(tmp_path / "sr.dcm"), "Volume")
    assert [float(each.MeasuredValueSequence[0].NumericValue) for each in volumes] == (
        pytest.approx([each["volume_ml"] for each in objects], rel=1e-4)
    )


def test_a_label_images_nuclei_keep_their_values(delineo, tmp_path):
    labels = np.zeros((60, 80), np.uint16)
    labels[5:15, 5:25], labels[30:35, 40:45] = 700, 3
    Image.fromarray(labels).save(tmp_path / "mask.png")
    Image.new("RGB", (80, 60), (215, 140, 190)).save(tmp_path / "a.png")
    arguments = "measure", tmp_path / "a.png", tmp_path / "mask.png"
    result = delineo(*arguments, "--mpp", 0.5, "--json", "--out", tmp_path / "a.csv").json
    assert [(e["id"], e["area_um2"], e["area_px"]) for e in result["objects"]] == [
        *((3, 6.25, 25), (700, 50, 200))
    ]
    assert (result["count"], result["analysed_tissue_mm2"]) == (2, pytest.approx(0.0012, rel=0.02))
    assert [row["area_um2"] for row in read_rows(tmp_path / "a.csv")] == ["6.25", "50.0"]
    unknown = delineo(*arguments, "--holds", "classes", "--json").json
    assert [(e["kind"], e["area_px"], e["area_um2"]) for e in unknown["objects"]] == [
        *(("region", 25, None), ("region", 200, None))
    ]
    assert "2 nuclei" in delineo(*arguments).stdout
    Image.fromarray(labels * 0).save(tmp_path / "mask.png")
    assert delineo(*arguments, "--json").json["objects"] == []
    assert delineo("report", *arguments[1:], "--out", tmp_path / "a.html").exit_code == 0


def test_the_project_is_measured_with_its_comparison(delineo, project, case, tmp_path):
    arguments = tmp_path / "now", "--project", project.directory
    result = delineo("measure", *arguments, "--json").json
    grown, new = result["objects"]
    assert (grown["callipers_by_hand"], grown["slice"], grown["comparison"]) == (
        True,
        8,
        "confirmed",
    )
    assert (grown["intensity_mean"], grown["intensity_unit"]) == (100, "HU")
    assert (new["unreviewed"], new["comparison"]) == (True, "new")
    assert result["comparison"]["days"] == 60 and len(result["comparison"]["vanished"]) == 1
    assert "Vanished" in delineo("measure", *arguments).stdout
    delineo("report", *arguments, "--out", tmp_path / "a.csv")
    rows = read_rows(tmp_path / "a.csv")
    assert [row["comparison"] for row in rows] == ["confirmed", "new", "vanished"]
    assert rows[1]["name"] == f"'{MARKUP}"
    assert all("nobody has reviewed" in row["caution"] for row in rows)


@pytest.mark.parametrize("name", ["m.nii.gz", "m.seg.nrrd", "m.dcm"])
def test_exported_mask_retains_unreviewed_status(delineo, case, tmp_path, name):
    for unreviewed in (True, False):
        export_file(case, tmp_path / name, overwrite=True)
        result = delineo("measure", tmp_path / "now", tmp_path / name, "--json").json
        assert [each["unreviewed"] for each in result["objects"]] == [False, unreviewed]
        case.apply_verdict(Verdict.ACCEPTED)


def test_html_report_is_self_contained_and_escapes_names(delineo, project, case, tmp_path):
    arguments = (
        "report",
        tmp_path / "now",
        "--project",
        project.directory,
        "--out",
        tmp_path / "a.html",
    )
    assert "nobody has reviewed" in delineo(*arguments).stderr
    page = HtmlReport(tmp_path / "a.html")
    assert not page.tags & {"script", "link", "a"} and len(page.images) == 2
    for fragment in (
        *(f"First line{MARKUP}", f"{MARKUP} (not reviewed)", "finder, version 1a2b"),
        *("Callipers set: Tumour.", "RECIST 1.1", "60 days before", "Vanished", "PHANTOM-1"),
    ):
        assert fragment in page.text
    assert page.text.count("research software") == 1
    assert "exists" in delineo(*arguments).error_message
    case.apply_verdict(Verdict.ACCEPTED)
    paint_mask(case, create_ellipsoid_mask(case.volume.geometry, SHAPE, (2, 5, 90), 3))
    delineo(*arguments, "--overwrite", "--comment", "Other words")
    text = HtmlReport(tmp_path / "a.html").text
    assert f"Accepted by {project.rater.name} on 20" in text and "edited since" in text
    assert "Other words" in text and "not reviewed" not in text


def test_structured_report_is_readable_with_pydicom(delineo, project, case, tmp_path):
    arguments = "report", tmp_path / "now", "--project", project.directory, "--out"
    delineo(*arguments, tmp_path / "sr.dcm")
    document = pydicom.dcmread(tmp_path / "sr.dcm")
    images = {d.SOPInstanceUID: d for d in map(pydicom.dcmread, (tmp_path / "now").iterdir())}
    assert document.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert document.StudyInstanceUID == next(iter(images.values())).StudyInstanceUID
    assert "UNREVIEWED" in document.SeriesDescription
    assert f"First line\n{MARKUP}" in [
        each.TextValue for each in find_content_items(document, "Comment")
    ]
    drawn, predicted = find_content_items(document, "Measurement Group")
    assert (
        next(find_content_items(drawn, "Measurement Method")).ConceptCodeSequence[0].CodeMeaning
        == "Manual"
    )
    assert next(find_content_items(predicted, "Tracking Identifier")).TextValue == MARKUP
    assert next(find_content_items(predicted, "Algorithm Version")).TextValue == "1a2b"
    for name, true_mm in (("Long axis", 18), ("Short axis", 10)):
        (number,) = find_content_items(predicted, name)
        value, line = number.MeasuredValueSequence[0], number.ContentSequence[-1]
        assert value.MeasurementUnitsCodeSequence[0].CodeValue == "mm"
        image = images[line.ContentSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID]
        ends = np.reshape(line.GraphicData, (2, 2))
        assert image.InstanceNumber == 6 and ends.mean(axis=0) == pytest.approx((80.5, 50.5), abs=1)
        length = np.hypot(*np.ptp(ends, axis=0) * np.array(image.PixelSpacing[::-1], float))
        assert length == pytest.approx(value.NumericValue, abs=0.01)
        assert length == pytest.approx(true_mm, abs=1.1)
    source = tmp_path / "now/0003.dcm"
    assert "series' images" in delineo(*arguments, source, "--overwrite").error_message


def test_axial_diameters_in_a_sagittal_series_have_3d_coordinates(delineo, project, tmp_path):
    geometry = make_geometry(SHAPE[0], np.eye(3)[:, (1, 2, 0)], (1, 1, 1.5))
    create_study(project, tmp_path / "ct", [((7, 30, 40), 8)], geometry)
    delineo("report", tmp_path / "ct", "--project", project.directory, "--out", tmp_path / "sr.dcm")
    (number,) = find_content_items(pydicom.dcmread(tmp_path / "sr.dcm"), "Long axis")
    ends = np.reshape(number.ContentSequence[-1].GraphicData, (2, 3))
    assert ends.mean(axis=0) == pytest.approx(geometry.index_to_lps((7, 30, 40)), abs=1)
    assert ends[0, 2] == ends[1, 2]


@pytest.mark.parametrize("suffix", [".html", ".csv", ".dcm"])
def test_no_lesion_verdict_produces_a_report(delineo, project, tmp_path, suffix):
    create_study(project, tmp_path / "ct", []).apply_verdict(Verdict.NO_LESION)
    out = tmp_path / f"a{suffix}"
    assert (
        delineo("report", tmp_path / "ct", "--project", project.directory, "-o", out).exit_code == 0
    )
    assert read_rows(out) == [] if suffix == ".csv" else b"having no lesion" in out.read_bytes()


@pytest.mark.parametrize("axes", AXIS_ORDERS_AND_FLIPS[1::10])
def test_a_key_image_has_the_patients_right_on_the_left(project, tmp_path, axes):
    geometry, shape = make_geometry(40, axes, (1, 1, 1)), (40, 40, 40)
    middle = geometry.index_to_lps((20, 20, 20))
    marker = create_ellipsoid_mask(
        geometry, shape, geometry.lps_to_index(np.add(middle, (-12, -6, 0))), 3
    )
    path = write_nifti(tmp_path / "a.nii", marker.astype(np.int16), geometry)
    annotation = VolumeAnnotation(project, open_image(path))
    paint_mask(annotation, create_ellipsoid_mask(geometry, shape, (20, 20, 20), 2))
    measures = measure_case(project, annotation).measures
    image = render_key_image(measures, measures.findings[0], marker).picture
    white = ndimage.minimum_filter(np.array(image).min(axis=2), 9) > 128  # Erodes lines.
    assert np.median(np.argwhere(white), axis=0) / 13 == pytest.approx((14, 8), abs=1.1)


def test_slide_report_has_grade_rule_and_images(delineo, project, tmp_path):
    slide = create_half_glass_slide(project, tmp_path / "half.tif")
    run_lattice(slide, slide.whole_area, max_tile_count=5)
    for name, box in (("Gleason 3", (0, 0, 600, 400)), ("Gleason 4", (0, 500, 400, 700))):
        regions.paint_region(
            slide, shapely.box(*box), slide.classes.get_or_create_class("region", name).id
        )
    record = GradingRecord(slide.history)
    record.set_specimen(Specimen.BIOPSY)
    record.set_override(WHOLE_SLIDE_KEY, Score(4, 3), MARKUP, "3+4=7, grade group 2")
    arguments = "report", tmp_path / "half.tif", "--project", project.directory, "--out"
    delineo(*arguments, tmp_path / "a.html")
    page = HtmlReport(tmp_path / "a.html")
    assert len(page.images) == 5 and "script" not in page.tags
    for fragment in (
        *("4+3=7, grade group 3 (override)", "The rule gives 3+4=7", "Needle biopsy", MARKUP),
        *("deciding focus", "provisional", "All 300 nuclei are model output", "has not finished"),
    ):
        assert fragment in page.text
    delineo(*arguments, tmp_path / "a.csv")
    whole, *_, core = read_rows(tmp_path / "a.csv")
    assert (whole["unreviewed"], core["grade_group"], core["percent_pattern_4"]) == (
        "300",
        "3",
        "25.0",
    )
    assert "provisional" in core["caution"] and "The rule gives 3+4=7" in core["gleason_notes"]

    export_file(slide, tmp_path / "a.geojson", overwrite=False)
    from_file = delineo("measure", tmp_path / "half.tif", tmp_path / "a.geojson", "--json").json
    assert from_file["unreviewed"] == 300 and "has not finished" in from_file["warnings"][0]
    assert "DICOM series" in delineo(*arguments, tmp_path / "a.dcm").error_message
    assert ".html, .pdf" in delineo(*arguments, tmp_path / "a.docx").error_message
    assert ".csv" in delineo("measure", *arguments[1:], tmp_path / "a.xlsx").error_message
    assert {path.suffix for path in tmp_path.glob("*a.*")} == {".html", ".csv", ".geojson"}


def test_measure_rejects_a_missing_annotation(delineo, project, slide_path):
    assert (
        "holds nothing"
        in delineo("measure", slide_path, "--project", project.directory).error_message
    )
    assert "Cannot find" in delineo("measure", slide_path, "missing.geojson").error_message


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="Poppler reads the PDF back")
def test_pdf_report_needs_no_display(project, case, tmp_path):
    headless_environment = {
        k: v for k, v in os.environ.items() if "DISPLAY" not in k and not k.startswith("QT_")
    }
    arguments = [tmp_path / "now", "--project", project.directory, "--out", tmp_path / "a.pdf"]
    subprocess.run(
        [sys.executable, "-m", "delineo_app", "report", *arguments],
        env=headless_environment,
        check=True,
    )
    text = subprocess.check_output(["pdftotext", "-layout", arguments[-1], "-"], encoding="utf-8")
    assert MARKUP in text and "Vanished" in text
    assert all(
        "PHANTOM-1" in page and "cautions on page 1" in page for page in text.split("\f")[:-1]
    )
    assert arguments[-1].read_bytes().count(b"/Subtype /Image") == 2
