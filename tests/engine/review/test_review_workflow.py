import json
import shutil
import sqlite3
import zipfile
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import shapely
import SimpleITK as sitk
from PIL import Image
from sklearn.metrics import cohen_kappa_score

from delineo_engine.core.errors import DelineoError
from delineo_engine.editing import slide_nuclei_edits, slide_region_edits
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.io.images.opening import open_image
from delineo_engine.review import adjudication, agreement, assignments, submissions
from delineo_engine.review.adjudication import Adjudication
from delineo_engine.review.agreement_plot import render_agreement_svg
from delineo_engine.review.external_masks import ExternalMask
from delineo_engine.services.adjudication import merge_project
from delineo_engine.storage import schema
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Project
from delineo_engine.storage.raters import CONSENSUS
from delineo_engine.storage.runs import Verdict
from phantoms import make_geometry, make_noise, write_dicom_series
from shared_data import DATA, needs_shared

box = shapely.box


def open_rater_annotation(project, image, name, seniority=0):
    rater = project.raters.update_rater(
        replace(project.raters.get_or_create_rater(name), seniority=seniority)
    )
    return create_annotation(project, image, project.open_history(project.add_case(image), rater))


def submit_annotation(project, annotation, accept=True):
    if accept:
        annotation.apply_verdict(Verdict.ACCEPTED)
    return submissions.submit_cases(
        project, project.raters.require_rater(annotation.history.author)
    )


def merge_versions(project, image):
    case = project.add_case(image)
    adjudicator = Adjudication(project, image, adjudication.list_mergeable_versions(project, case))
    consensus = create_annotation(project, image, project.open_history(case, CONSENSUS))
    adjudicator.write_consensus(consensus)
    return adjudicator, consensus


def paint_region(annotation, area, name="Tumour"):
    slide_region_edits.paint_region(
        annotation, area, annotation.classes.get_or_create_class("region", name).id
    )


def get_class_area(annotation, name="Tumour"):
    class_id = annotation.classes.get_or_create_class("region", name).id
    return shapely.union_all(
        [s.geometry for s in annotation.shapes.list_shapes() if s.class_id == class_id]
    )


def add_nucleus(annotation, area, name="Nucleus"):
    slide_nuclei_edits.add_nucleus(
        annotation, area, annotation.classes.get_or_create_class("nucleus", name).id
    )


def list_nucleus_boxes(annotation):
    return sorted(
        tuple(each)
        for each in annotation.nuclei.query_bounds(annotation.slide.bounds).boxes.tolist()
    )


def paint_voxels(annotation, where, name="Tumour"):
    mask = np.zeros(annotation.volume.shape, bool)
    mask[where] = True
    annotation.paint_voxels(
        "paint",
        annotation.classes.get_or_create_class("volume", name).id,
        annotation.whole_box,
        mask,
    )
    return mask


def read_dense_mask(annotation, name="Tumour"):
    return annotation.masks.read_mask(
        annotation.classes.get_or_create_class("volume", name).id, annotation.whole_box
    )


def dump_chunks(project):
    return project.database.execute("SELECT * FROM chunks ORDER BY 1, 2, 3")


@pytest.fixture
def slide(slide_path):
    return open_image(slide_path)


@pytest.fixture
def scan(tmp_path):
    write_dicom_series(tmp_path / "series", make_noise((8, 20, 20)), make_geometry(8))
    return open_image(tmp_path / "series")


def test_a_format_1_project_opens_whole_with_its_undo_history(tmp_path, slide):
    """Its rows are written here as format 1 wrote them."""
    outline = box(10, 10, 60, 70)
    with sqlite3.connect(tmp_path / "project.sqlite") as old:
        old.executescript(f"{schema.MIGRATIONS[0][0]}; PRAGMA user_version = 1")
        old.execute(
            "INSERT INTO cases VALUES (5, ?, 'slide', ?, 'a', '', '', '', NULL, NULL, NULL, 1)",
            (slide.fingerprint, str(slide.source)),
        )
        old.execute("INSERT INTO annotations VALUES (7, 5, 'someone else')")
        packed = b'[2, "", {}, null]\n' + outline.wkb
        for step, chunk in enumerate([("shapes", "1-1", packed), ("verdict", "", b"accepted")], 1):
            old.execute("INSERT INTO chunks VALUES (7, ?, ?, ?)", chunk)
            old.execute("INSERT INTO steps (id, annotation, label) VALUES (?, 7, 'x')", (step,))
            old.execute("INSERT INTO swaps VALUES (?, ?, ?, NULL)", (step, *chunk[:2]))
    with Project(tmp_path) as project:
        annotation = create_annotation(project, slide)
        assert (project.rater.name, project.list_cases()[0].status) == ("someone else", "accepted")
        assert get_class_area(annotation).equals(outline)
        assert annotation.compute_reviewed_area("region").equals(annotation.whole_area)
        assert project.database.execute("PRAGMA foreign_key_check") == []
        annotation.history.undo(), annotation.history.undo()
        assert len(annotation.shapes) == 0


def test_raters_see_the_models_proposal_unless_blind_but_never_each_others_work(
    project, slide, nuclei_model
):
    first = open_rater_annotation(project, slide, "Ann")
    nucleus_count = sum(map(len, run_slide_model(first, *nuclei_model, box(0, 0, 300, 300)).nuclei))
    slide_nuclei_edits.delete_nuclei(first, first.nuclei.query_bounds((0, 0, 150, 150)))
    paint_region(first, box(0, 0, 50, 50))
    first.apply_verdict(Verdict.ACCEPTED)
    second = open_rater_annotation(project, slide, "Bob")
    assert (len(list_nucleus_boxes(second)), len(second.shapes)) == (nucleus_count, 0)
    assert len(list_nucleus_boxes(first)) < nucleus_count
    assert second.compute_reviewed_area("nucleus").is_empty
    project.raters.update_rater(replace(project.raters.get_or_create_rater("Cy"), blind=True))
    assert list_nucleus_boxes(open_rater_annotation(project, slide, "Cy")) == []


def test_acceptance_marks_nuclei_reviewed_only_in_analysed_area(project, slide, nuclei_model):
    annotation = open_rater_annotation(project, slide, "Ann")
    list(run_slide_model(annotation, *nuclei_model, box(0, 0, 300, 300)).nuclei)
    annotation.apply_verdict(Verdict.ACCEPTED)
    annotation.marks.toggle_ambiguous(box(0, 0, 100, 100))
    assert annotation.compute_reviewed_area("nucleus").equals(
        box(0, 0, 300, 300) - box(0, 0, 100, 100)
    )
    annotation.marks.toggle_ambiguous(box(0, 0, 110, 110))
    list(run_slide_model(annotation, *nuclei_model, box(200, 0, 500, 300)).nuclei)
    assert annotation.compute_reviewed_area("nucleus").equals(box(0, 0, 200, 300))
    annotation.apply_verdict(Verdict.FLAGGED)
    assert annotation.compute_reviewed_area("region").is_empty
    assert project.open_ground_truth(project.add_case(slide)) is None


def test_accepting_a_case_does_not_widen_the_parts_that_were_marked(project, slide):
    annotation = open_rater_annotation(project, slide, "Ann")
    annotation.apply_verdict(Verdict.ACCEPTED, box(0, 0, 100, 100))
    annotation.apply_verdict(Verdict.ACCEPTED)
    assert annotation.compute_reviewed_area("region").equals(box(0, 0, 100, 100))
    assert annotation.compute_reviewed_area("nucleus").is_empty


def test_flag_then_accept_preserves_consensus_reviewed_area(project, slide, nuclei_model):
    annotation = open_rater_annotation(project, slide, "Ann")
    list(run_slide_model(annotation, *nuclei_model, box(0, 0, 300, 300)).nuclei)
    submit_annotation(project, annotation)
    _, consensus = merge_versions(project, slide)
    consensus.apply_verdict(Verdict.FLAGGED)
    assert project.open_ground_truth(project.add_case(slide)) is None
    consensus.apply_verdict(Verdict.ACCEPTED)
    assert consensus.compute_reviewed_area("nucleus").equals(box(0, 0, 300, 300))


def test_versions_are_immutable_and_created_only_on_change(project, slide):
    annotation = open_rater_annotation(project, slide, "Ann")
    paint_region(annotation, box(0, 0, 50, 50))
    with pytest.raises(DelineoError, match="nothing to submit"):
        submit_annotation(project, annotation, accept=False)
    assert [submit_annotation(project, annotation), submit_annotation(project, annotation)] == [
        (1, 1),
        (0, 1),
    ]
    paint_region(annotation, box(0, 0, 90, 90))
    assert submit_annotation(project, annotation) == (1, 1)
    versions = project.versions.list_versions()
    kept = [
        get_class_area(create_annotation(project, slide, project.versions.open_history(v)))
        for v in versions
    ]
    assert [(v.number, a.area) for v, a in zip(versions, kept, strict=True)] == [
        (1, 2500),
        (2, 8100),
    ]


def test_assignment_round_trip_with_different_paths_and_class_ids(tmp_path, project, slide, scan):
    (
        project.add_case(slide),
        project.add_case(scan),
        project.label_sets.defaults.get_or_create_class("region", "Gland"),
    )
    ann = project.raters.update_rater(
        replace(project.raters.get_or_create_rater("Ann"), seniority=12, blind=True)
    )
    assignments.write_assignment(project, ann, sent := tmp_path / "a.delineo-assignment", False)
    assert b"Phantom" not in sent.read_bytes()
    assert str(tmp_path) not in sent.read_text()
    elsewhere = tmp_path / "usb é"
    shutil.copytree(tmp_path / "series", elsewhere / "renamed")
    shutil.copy(slide.source, elsewhere / "other name.tif")
    with Project(tmp_path / "remote") as remote:
        remote.label_sets.defaults.get_or_create_class("region", "Her own")
        remote.switch_rater(rater := assignments.open_assignment(remote, sent))
        assigned = remote.label_sets.assigned.get_classes_by_id()
        names = {assigned[class_id].name for class_id in rater.class_ids}
        assert (rater.seniority, rater.blind) == (12, True)
        assert names == {"Nucleus", "Tumour", "Stroma", "Necrosis", "Gland", "Liver"}
        assignments.relink_images(remote, elsewhere)
        assert assignments.list_missing_images(remote, rater) == []
        on_slide, on_scan = (
            create_annotation(remote, remote.open_image(c)[0]) for c in remote.list_cases()
        )
        paint_region(on_slide, ring := box(10, 10, 200, 200) - box(50, 50, 80, 80), "Gland")
        add_nucleus(on_slide, box(20, 20, 31, 33))
        on_slide.apply_verdict(Verdict.ACCEPTED, box(0, 0, 400, 400))
        on_slide.marks.toggle_ambiguous(box(300, 300, 350, 350))
        liver, tumour = (
            paint_voxels(on_scan, np.s_[1:7, 2:15], "Liver"),
            paint_voxels(on_scan, np.s_[2, 3:5, 4:9]),
        )
        on_scan.marks.toggle_ambiguous(np.s_[0:2, 0:3, 0:4])
        submit_annotation(remote, on_scan)
        submissions.write_submission(remote, rater, first := tmp_path / "1.zip", False)
        paint_region(on_slide, box(300, 10, 320, 30), "Gland")
        submit_annotation(remote, on_slide)
        submissions.write_submission(remote, rater, second := tmp_path / "2.zip", False)
    assert submissions.import_submission(project, second).added == 2
    before = dump_chunks(project)
    assert submissions.import_submission(project, second).known == 2
    assert dump_chunks(project) == before
    assert submissions.import_submission(project, first).added == 1
    imported = [
        create_annotation(project, image, project.open_ground_truth(project.add_case(image)))
        for image in (slide, scan)
    ]
    assert get_class_area(imported[0], "Gland").equals(ring | box(300, 10, 320, 30)), (
        "the later one counts"
    )
    assert list_nucleus_boxes(imported[0]) == [(20, 20, 31, 33)]
    assert (
        imported[0]
        .compute_reviewed_area("nucleus")
        .equals(box(0, 0, 400, 400) - box(300, 300, 350, 350))
    )
    assert np.array_equal(read_dense_mask(imported[1], "Liver"), liver)
    assert np.array_equal(read_dense_mask(imported[1]), tumour)
    assert (~imported[1].compute_reviewed_mask(imported[1].whole_box)).sum() == 24
    assert [case.status for case in project.list_cases()] == ["new", "new"]


def test_bad_submissions_are_refused_and_store_nothing(tmp_path, project, slide):
    with Project(tmp_path / "remote") as remote:
        paint_region(annotation := open_rater_annotation(remote, slide, "Ann"), box(0, 0, 50, 50))
        submit_annotation(remote, annotation)
        submissions.write_submission(
            remote, remote.raters.require_rater("ann"), tmp_path / "s", False
        )
    assert (
        "not in this project" in submissions.import_submission(project, tmp_path / "s").problems[0]
    )
    project.add_case(slide)
    with zipfile.ZipFile(tmp_path / "s") as good:
        listing, labels = json.loads(good.read("submission.json")), good.read("1.geojson")

    def import_modified(listing, name="1.geojson", labels=labels):
        with zipfile.ZipFile(tmp_path / "bad", "w") as bad:
            bad.writestr("submission.json", json.dumps(listing))
            bad.writestr(name, labels)
        return submissions.import_submission(project, tmp_path / "bad")

    with pytest.raises(DelineoError, match="newer Delineo"):
        import_modified(listing | {"format_version": 3})
    assert "cut off" in import_modified(listing, labels=labels[:-30]).problems[0]
    whole = (tmp_path / "s").read_bytes()
    for size in (0, 40, len(whole) - 10):
        (tmp_path / "cut").write_bytes(whole[:size])
        with pytest.raises(DelineoError, match="cut off"):
            submissions.import_submission(project, tmp_path / "cut")
    assert project.versions.list_versions() == []
    listing["cases"][0]["labels"] = outside = "../outside.geojson"
    with pytest.raises(DelineoError, match="points outside"):
        import_modified(listing, outside)
    assert not list(tmp_path.parent.glob("outside*"))


def test_regions_merge_where_reviewed_and_a_dispute_takes_a_raters_version(project, slide):
    ann, bob, cy = (
        open_rater_annotation(project, slide, n, s) for n, s in (("Ann", 1), ("Bob", 9), ("Cy", 5))
    )
    for annotation in (ann, bob, cy):
        paint_region(annotation, box(0, 0, 200, 200))
    paint_region(ann, box(250, 0, 280, 30))
    paint_region(ann, box(500, 0, 600, 100)), paint_region(bob, box(500, 0, 600, 100), "Stroma")
    cy.apply_verdict(Verdict.ACCEPTED, box(0, 0, 400, 400))
    for annotation in (ann, bob, cy):
        submit_annotation(project, annotation)
    originals = dump_chunks(project)
    adjudicator, consensus = merge_versions(project, slide)
    assert adjudicator.rater_names == ["Bob", "Cy", "Ann"]
    assert [(d.area.area, d.is_tied) for d in adjudicator.merge.disputes] == [
        (10_000, True),
        (900, False),
    ]
    assert [adjudicator.merge.describe_rater_version(0, n) for n in range(3)] == [
        "Stroma 100%",
        "not reviewed",
        "Tumour 100%",
    ]
    assert (get_class_area(consensus).area, get_class_area(consensus, "Stroma").area) == (
        40_000,
        10_000,
    )
    with pytest.raises(DelineoError, match="Cy did not review"):
        adjudicator.resolve_dispute(consensus, 0, 1)
    adjudicator.resolve_dispute(consensus, 0, 2)
    assert (get_class_area(consensus).area, get_class_area(consensus, "Stroma").area) == (50_000, 0)
    assert adjudication.read_resolutions(consensus.history) == {0: "Ann"}
    paint_region(ann, box(700, 0, 750, 50)), submit_annotation(project, ann)
    assert "worked on" in merge_project(project).warnings[0]
    consensus.history.undo()
    assert (get_class_area(consensus).area, adjudication.read_resolutions(consensus.history)) == (
        40_000,
        {},
    )
    frozen = {version.id for version in adjudicator.versions}
    assert [r for r in dump_chunks(project) if r[0] in frozen] == [
        r for r in originals if r[0] in frozen
    ]
    assert (merge_project(project).merged_count, merge_project(project).unchanged_count) == (1, 1)


def test_one_cell_drawn_as_two_is_swapped_whole_either_way(project, slide):
    one, two = (
        open_rater_annotation(project, slide, "One", 9),
        open_rater_annotation(project, slide, "Two"),
    )
    for annotation in (one, two):
        add_nucleus(annotation, box(100, 100, 120, 120))
    add_nucleus(one, box(10, 10, 50, 30))
    add_nucleus(two, box(10, 10, 32, 30)), add_nucleus(two, box(33, 10, 50, 30))
    submit_annotation(project, one), submit_annotation(project, two)
    adjudicator, consensus = merge_versions(project, slide)
    assert len(adjudicator.merge.disputes) == 1
    for rater, annotation in ((1, two), (0, one), (1, two)):
        adjudicator.resolve_dispute(consensus, 0, rater)
        assert list_nucleus_boxes(consensus) == list_nucleus_boxes(annotation)


@pytest.mark.parametrize("seed", range(3))
def test_taking_one_rater_at_every_dispute_gives_their_volume(project, scan, seed):
    rng, annotations = (
        np.random.default_rng(seed),
        [open_rater_annotation(project, scan, name) for name in "ABC"],
    )
    for annotation in annotations:
        paint_voxels(annotation, np.s_[1:7, 2 : rng.integers(14, 18)], "Liver")
        paint_voxels(annotation, rng.random(scan.shape) > 0.98)
        submit_annotation(project, annotation)
    adjudicator, consensus = merge_versions(project, scan)
    sizes = [dispute.block.mask.sum() for dispute in adjudicator.merge.disputes]
    assert sizes == sorted(sizes, reverse=True)
    for number, dispute in enumerate(adjudicator.merge.disputes):
        assert adjudicator.merge.disputed.to_dense_mask(scan.shape)[dispute.interior_voxel]
        adjudicator.resolve_dispute(consensus, number, seed)
    for name in ("Liver", "Tumour"):
        assert np.array_equal(
            read_dense_mask(consensus, name), read_dense_mask(annotations[seed], name)
        )


def test_unreviewed_voxels_are_excluded_from_voting(project, scan):
    senior, junior = (
        open_rater_annotation(project, scan, "S", 9),
        open_rater_annotation(project, scan, "J"),
    )
    lesion = paint_voxels(junior, np.s_[5:7, 3:9, 3:9])
    senior.mark_reviewed(np.s_[0:4, 0:20, 0:20])
    for annotation in (senior, junior):
        annotation.marks.toggle_ambiguous(np.s_[0:1, 0:2, 0:2])
        submit_annotation(project, annotation)
    adjudicator, consensus = merge_versions(project, scan)
    assert np.array_equal(read_dense_mask(consensus), lesion)
    assert adjudicator.merge.disputes == []
    assert (~consensus.compute_reviewed_mask(consensus.whole_box)).sum() == 4


def test_external_masks_match_by_name_and_geometry(tmp_path, project, scan):
    reference = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / "series"))
    truth = np.zeros(scan.shape, np.uint8)
    truth[1:3, 2:9, 4:6], truth[5:, 12:, :7] = 1, 2
    for name, values, axes in (("a", truth, "LPS"), ("b", (3 - truth) % 3, "ASR")):
        (mask := sitk.GetImageFromArray(values)).CopyInformation(reference)
        sitk.WriteImage(sitk.DICOMOrient(mask, axes), tmp_path / f"{name}.nii.gz")
    assert nibabel.load(tmp_path / "a.nii.gz").shape != nibabel.load(tmp_path / "b.nii.gz").shape
    a, b = (ExternalMask(scan, tmp_path / f"{name}.nii.gz") for name in "ab")
    with pytest.raises(DelineoError, match="what Label 2 stands for"):
        a.add_as_version(project, "A", {"1": "Tumour"})
    assert a.add_as_version(project, "A", names := {"1": "Tumour", "2": "Liver"})
    assert not a.add_as_version(project, "a", names)
    assert b.add_as_version(project, "B", {"1": "liver", "2": "TUMOUR"})
    adjudicator, consensus = merge_versions(project, scan)
    assert adjudicator.merge.disputes == []
    assert np.array_equal(
        read_dense_mask(consensus) + 2 * read_dense_mask(consensus, "Liver"), truth
    )


@needs_shared
def test_real_readers_through_the_command_line(tmp_path, delineo):
    directory = DATA / "raters/lidc-nodules"
    image = sorted((directory / "images").iterdir())[0]
    masks = [directory / f"raters/reader{n}/{image.stem}.png" for n in range(1, 5)]
    for n, mask in enumerate(masks):
        arguments = "raters", "import-mask", image, mask, "--rater", f"=R{n}"
        assert "--name 1=Tumour" in delineo(*arguments).error_message
        assert delineo(*arguments, "--name", "1=Nodule", "--json").json["added"]
    assert delineo("raters", "merge", "--json").json["merged"] == 1
    delineo("export", image, "--rater", "consensus", "--out", tmp_path / "ours.png")
    delineo("merge", *masks, "--out", tmp_path / "files.png")
    ours, files, *readers = (
        np.array(Image.open(path)) > 0
        for path in (tmp_path / "ours.png", tmp_path / "files.png", *masks)
    )
    assert np.array_equal(ours, files)
    pairs = delineo("raters", "agreement", "--json", "--out", tmp_path / "a.csv").json["pairs"]
    a, b = readers[:2]
    assert pairs[0]["dice"] == pytest.approx(2 * (a & b).sum() / (a.sum() + b.sum()), abs=1e-5)
    assert "'=R0,'=R1,1," in (tmp_path / "a.csv").read_text()


@needs_shared
def test_kappa_of_two_real_pathologists_on_patches(delineo):
    path = DATA / "prostate/arvaniti-grades/patch_grades.csv"
    (pair,) = delineo("raters", "agreement", path, "--json").json["pairs"]
    assert pair["quadratic_kappa"] == pytest.approx(0.6707, abs=5e-5)


@needs_shared
def test_kappa_of_two_real_pathologists_on_grade_groups(delineo):
    path = DATA / "prostate/arvaniti-grades/core_grades.csv"
    patterns = np.loadtxt(path, int, delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))
    groups = {0: 0, 33: 1, 34: 2, 43: 3, 44: 4, 35: 4, 53: 4, 45: 5, 54: 5, 55: 5}
    first, second = np.vectorize(groups.get)(10 * patterns[:, ::2] + patterns[:, 1::2]).T
    (pair,) = delineo("raters", "agreement", path, "--json").json["pairs"]
    expected = cohen_kappa_score(first, second, weights="quadratic")
    assert pair["quadratic_kappa"] == pytest.approx(expected)


def test_typed_grades_against_scikit_learn(tmp_path):
    first, second = np.random.default_rng(0).integers(4, size=(2, 60))
    words = np.array(["Benign", "3+3", "3 + 4", "4+3"])
    rows = [
        f"{n};{a};{b}" for n, (a, b) in enumerate(zip(words[first], words[second], strict=True))
    ]
    (path := tmp_path / "t.csv").write_text(
        "\r\n".join(["Grades", "ID;<A>;B", *rows, "", "x;4+4;"])
    )
    (pair,), _ = agreement.compute_table_pairs(path)
    assert pair.cases == 60
    assert pair.kappa == pytest.approx(cohen_kappa_score(first, second))
    assert pair.quadratic_kappa == pytest.approx(
        cohen_kappa_score(first, second, weights="quadratic")
    )
    assert "&lt;a&gt;" in render_agreement_svg([pair]).lower()


def test_queues_and_patients_on_the_command_line(tmp_path, delineo, slide_path, scan):
    where = "--project", tmp_path / "p"
    delineo("raters", "add", "Ann", "--seniority", "12", *where)
    delineo(
        "raters", "assign", "Ann", slide_path, "--out", tmp_path / "a.delineo-assignment", *where
    )
    delineo("raters", "assign", "Bob", slide_path, tmp_path / "series", *where)
    listed = delineo("raters", *where, "--json").json["raters"]
    assert [(r["name"], r["cases"]) for r in listed[::2]] == [("Ann", 1), ("Bob", 2)]
    opened = "raters", "open", tmp_path / "a.delineo-assignment", "--json"
    assert "not found" in delineo(*opened).json["warnings"][0]
    assert delineo(*opened, "--images", slide_path.parent).json["warnings"] == []
    (table := tmp_path / "p.csv").write_text(
        f"File;Patient\n{slide_path.stem.upper()};P7\n", "utf-8"
    )
    assert delineo("patients", table, *where, "--json").json["cases"] == 1
    with Project(tmp_path / "p") as project:
        assert project.find_case(open_image(slide_path).fingerprint).patient_key == "P7"
