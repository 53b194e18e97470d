import cv2
import numpy as np
import pytest
from shapely import MultiPolygon, box

from delineo_engine.clinical.gleason.cores import WHOLE_SLIDE_KEY
from delineo_engine.clinical.gleason.grading import grade_regions
from delineo_engine.clinical.gleason.rules import BENIGN, Score, Specimen
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.editing.exchange import export_file
from delineo_engine.editing.slide_region_edits import paint_region
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.synthetic_slide import write_pyramid
from delineo_engine.measurement.file_grading import grade_file
from delineo_engine.measurement.slide_grading import grade_slide, set_specimen_type
from delineo_engine.storage.grading_record import GradingRecord
from delineo_engine.storage.pattern_classes import ensure_pattern_classes
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation
from measured_shapes import GLASS, PINK

THREE = "Gleason 3", box(0, 0, 1000, 1000)


def grade_biopsy(*regions, mpp_xy=(1, 1), **options):
    (core,) = grade_regions(regions, Specimen.BIOPSY, mpp_xy, **options).cores
    return core


def grade_model_output(*regions, **options):
    return grade_biopsy(model_regions=regions, **options)


def create_foci(name, count, side_px):
    return [(name, box(2000 + 200 * n, 0, 2000 + 200 * n + side_px, side_px)) for n in range(count)]


def test_drawn_tumour_counts_however_small():
    assert grade_biopsy(*create_foci("GP5", 5, 70)).summary == "5+5=10, grade group 5"
    assert str(grade_biopsy(*create_foci("GP5", 1, 5), model_regions=[THREE]).score) == "3+5=8"
    assert str(grade_biopsy(THREE, model_regions=create_foci("GP5", 1, 5)).score) == "3+3=6"


def test_model_pattern_requires_one_focus_of_minimum_area():
    under, enough = (("GP5", box(2000, 0, 2100, high)) for high in (99, 100))
    core = grade_model_output(THREE, under)
    assert (str(core.score), core.deciding_focus.pattern) == ("3+3=6", 3)
    assert "pattern 5 (1.0% of the tumour) is left out" in core.notes[0]
    core = grade_model_output(THREE, enough)
    assert (str(core.score), core.deciding_focus.area_mm2) == ("3+5=8", pytest.approx(0.01))
    assert enough[1].equals(core.deciding_focus.outline)
    assert str(grade_model_output(THREE, under, min_focus_mm2=0).score) == "3+5=8"
    assert str(grade_model_output(THREE, enough, mpp_xy=(1, 0.5)).score) == "3+3=6"


def test_touching_outlines_are_one_focus_and_scattered_ones_are_not():
    def squares(step):
        return [("G5", box(2000 + step * n, 0, 2050 + step * n, 100)) for n in range(3)]

    assert str(grade_model_output(THREE, *squares(50)).score) == "3+5=8"
    assert str(grade_model_output(THREE, *squares(51)).score) == "3+3=6"


def test_small_foci_that_make_up_much_of_the_tumour_are_not_specks():
    core = grade_model_output(THREE, *create_foci("G4", 100, 50))
    assert (core.percent_pattern_4, core.tumour_mm2) == (20, pytest.approx(1.25))
    assert str(grade_model_output(*create_foci("G5", 5, 70)).score) == "5+5=10"


def test_a_score_that_depends_on_the_guideline_names_both():
    grading = grade_regions([THREE, *create_foci("G4", 1, 170)], Specimen.PROSTATECTOMY, (1, 1))
    assert grading.highest_core.summary == "3+4=7, grade group 2"
    assert "GUPS 2019" in grading.rule_text and "ISUP 2019" in grading.highest_core.notes[0]


def test_an_outline_inside_another_takes_its_area_and_nothing_counts_twice():
    inner = ("Gleason 4", box(0, 0, 1000, 200)), ("Stroma", box(0, 800, 1000, 1000))
    core = grade_biopsy(*inner, THREE, THREE, ("", box(0, 300, 900, 700)))
    assert core.pattern_fractions == {3: 0.75, 4: 0.25, 5: 0}


def test_benign_requires_no_tumour_proposal_or_ungraded_class():
    assert grade_biopsy().summary == grade_biopsy(("Stroma", THREE[1])).summary == "benign"
    assert grade_biopsy(("Tumour", THREE[1])).summary == "not graded"
    assert grade_biopsy(proposed_regions=[THREE]).summary == "not graded"
    speck = grade_model_output(*create_foci("G3", 1, 9))
    assert (speck.summary, speck.to_dict()["benign"]) == ("not graded", False)
    assert "No gradable tumour remains." in speck.notes


def test_unknown_pixel_size_counts_every_focus_and_warns():
    grading = grade_regions([THREE], Specimen.BIOPSY, None, model_regions=create_foci("G5", 1, 1))
    (core,) = grading.cores
    assert (str(core.score), core.tumour_mm2, grading.min_focus_mm2) == ("3+5=8", None, None)
    assert "pixel size is unknown" in grading.warnings[0]
    assert str(core.deciding_focus) == "pattern 5, 1 px"


@pytest.fixture
def drawn(annotation):
    """At 0.5 microns a pixel: pattern 3 at the top and bottom left, and 4 on the right."""
    assert grade_slide(annotation) is None
    set_specimen_type(annotation, Specimen.BIOPSY)
    classes = ensure_pattern_classes(annotation.classes)
    paint_region(annotation, box(0, 0, 300, 200), classes[3].id)
    paint_region(annotation, box(0, 400, 300, 600), classes[3].id)
    paint_region(annotation, box(600, 0, 900, 300), classes[4].id)
    return annotation


def list_summaries(annotation):
    return {core.name: str(core.score) for core in grade_slide(annotation).cores}


def test_each_grouping_of_tissue_into_cores_is_one_undo_step(drawn):
    record = GradingRecord(drawn.history)
    assert list_summaries(drawn) == {"Whole slide": "3+4=7"}
    record.add_core(MultiPolygon([box(0, 0, 350, 250), box(550, 0, 900, 350)]))
    assert list_summaries(drawn) == {"Core 1": "4+3=7", "Outside the cores": "3+3=6"}
    record.rename_core(record.add_core(box(0, 0, 350, 700)).key, "Left apex")
    record.add_core(box(400, 400, 900, 700))
    assert grade_slide(drawn).cores[2].summary == "not graded"
    drawn.apply_verdict(Verdict.ACCEPTED, box(390, 405, 900, 700))
    assert list_summaries(drawn) == {"Core 1": "4+4=8", "Left apex": "3+3=6", "Core 2": "benign"}
    assert grade_slide(drawn).highest_core.name == "Core 1"
    with pytest.raises(DelineoError, match="already a core"):
        record.rename_core(record.list_cores()[0].key, "left APEX")
    for _ in range(4):
        drawn.history.undo()
    assert list_summaries(drawn) == {"Core 1": "4+3=7", "Outside the cores": "3+3=6"}


def test_override_records_its_author_and_persists_after_edits(drawn, project):
    record = GradingRecord(drawn.history)
    with pytest.raises(DelineoError, match="why"):
        record.set_override(WHOLE_SLIDE_KEY, BENIGN, " ", "")
    record.set_override(
        WHOLE_SLIDE_KEY,
        Score(4, 3),
        "Deeper level",
        grade_slide(drawn).highest_core.computed_score_text,
    )
    paint_region(drawn, box(400, 400, 650, 650), ensure_pattern_classes(drawn.classes)[5].id)
    core = grade_slide(SlideAnnotation(project, drawn.slide)).highest_core
    assert (core.to_dict()["grade_group"], core.computed_score) == (3, Score(3, 5))
    assert core.override.by == project.rater.name
    assert core.override_text.endswith(
        '"Deeper level". The rule gives 3+5=8, grade group 4. It then gave 3+4=7, grade group 2.'
    )
    record.add_core(drawn.whole_area)
    assert list_summaries(drawn) == {"Core 1": "3+5=8"}
    assert "does not apply" in grade_slide(drawn).warnings[0]
    drawn.history.undo()
    record.remove_override(WHOLE_SLIDE_KEY)
    assert list_summaries(drawn) == {"Whole slide": "3+5=8"}


@pytest.fixture
def half_glass(project, tmp_path):
    """Tissue is left of x = 800, with a lumen of radius 120 at (200, 600)."""
    rgb = np.full((800, 1600, 3), GLASS, np.uint8)
    rgb[:, :800] = PINK
    cv2.circle(rgb, (200, 600), 120, GLASS, -1)
    write_pyramid(tmp_path / "half.tif", rgb, 0.5)
    annotation = SlideAnnotation(project, open_slide(tmp_path / "half.tif"))
    set_specimen_type(annotation, Specimen.BIOPSY)
    paint_region(annotation, box(0, 0, 800, 380), ensure_pattern_classes(annotation.classes)[4].id)
    return annotation


def test_fractions_are_of_tissue_in_the_project_and_in_its_export(half_glass, tmp_path):
    paint_region(
        half_glass, box(0, 420, 1600, 800), ensure_pattern_classes(half_glass.classes)[3].id
    )
    four_px, three_px = 800 * 380, 800 * 380 - np.pi * 120**2
    gradings = [grade_slide(half_glass)]
    for name in ("out.geojson", "out.tif"):
        export_file(half_glass, tmp_path / name, False)
        gradings.append(grade_file(tmp_path / name, Specimen.BIOPSY, slide=half_glass.slide))
    for grading in gradings:
        assert str(grading.highest_core.score) == "4+3=7" and "of tissue" in grading.rule_text
        assert grading.highest_core.pattern_fractions[4] == pytest.approx(
            four_px / (four_px + three_px), abs=0.01
        )
        assert grading.highest_core.tumour_mm2 == pytest.approx(
            (four_px + three_px) / 4e6, rel=0.02
        )


def test_a_pattern_drawn_only_on_glass_stops_the_grade(half_glass):
    five = ensure_pattern_classes(half_glass.classes)[5].id
    paint_region(half_glass, box(1200, 100, 1300, 200), five)
    core = grade_slide(half_glass).highest_core
    assert core.summary == "not graded" and "only on glass" in core.notes[0]
    paint_region(half_glass, box(601, 601, 603, 603), five)
    assert str(grade_slide(half_glass).highest_core.score) == "4+5=9"


@pytest.mark.parametrize("suffix", [".geojson", ".xml", ".tif"])
@pytest.mark.parametrize(
    ("origin", "expected"), [(Origin.HAND, "4+5=9"), (Origin.REVIEWED_MODEL, "4+4=8")]
)
def test_the_origin_of_a_small_focus_survives_export(
    half_glass, tmp_path, suffix, origin, expected
):
    five = ensure_pattern_classes(half_glass.classes)[5].id
    with half_glass.history.record_step("add"):
        half_glass.shapes.replace_shapes([], [Shape(box(600, 600, 620, 620), five, origin=origin)])
    export_file(half_glass, path := tmp_path / f"out{suffix}", False)
    for grading in (grade_slide(half_glass), grade_file(path, Specimen.BIOPSY, mpp=0.5)):
        assert str(grading.highest_core.score) == expected


def test_the_export_of_a_slide_that_nobody_reviewed_is_not_benign(annotation, tmp_path):
    export_file(annotation, path := tmp_path / "out.geojson", False)
    assert grade_file(path, Specimen.BIOPSY).highest_core.summary == "not graded"
    annotation.apply_verdict(Verdict.ACCEPTED)
    export_file(annotation, path, True)
    assert grade_file(path, Specimen.BIOPSY).highest_core.summary == "benign"


def test_a_class_that_already_names_a_pattern_is_used(annotation):
    own = annotation.classes.get_or_create_class("region", "GP4")
    names = [each.name for each in ensure_pattern_classes(annotation.classes).values()]
    assert names == ["Gleason 3", own.name, "Gleason 5"]
