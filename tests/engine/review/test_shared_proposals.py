"""Untouched output of one model is one opinion, in a project, in submissions and in files."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.provenance import CRF, ModelReference, Provenance, SourceKind
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.origin import Origin
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.editing import slide_nuclei_edits, slide_region_edits
from delineo_engine.editing.exchange import export_file
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.annotations.volumes.files import read_segments
from delineo_engine.io.images.opening import open_image
from delineo_engine.review import submissions
from delineo_engine.review.adjudication import Adjudication, list_mergeable_versions
from delineo_engine.review.external_masks import ExternalMask
from delineo_engine.services.adjudication import merge_project
from delineo_engine.services.agreement import compute_project_agreement
from delineo_engine.services.consensus import FileMergeRequest, merge_files
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Project
from delineo_engine.storage.raters import CONSENSUS
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.runs import Verdict
from delineo_training.dataset_export.dataset import export_dataset
from delineo_training.dataset_export.provenance import read_provenance
from phantoms import make_geometry, make_noise, write_dicom_series

MODEL = ModelReference("lesions", "1.0")
SHAPE = (8, 20, 20)
PROPOSED, DRAWN, EXTRA = np.s_[1:4, 2:8, 2:8], np.s_[2:6, 4:12, 4:12], np.s_[6:8, 15:, 15:]


@pytest.fixture
def scan(tmp_path):
    write_dicom_series(tmp_path / "series", make_noise(SHAPE), make_geometry(8))
    return open_image(tmp_path / "series")


@pytest.fixture(params=["shared project", "submission file"])
def submit_work(request, project, tmp_path):
    """Return a function that runs `annotate` as a rater and submits the result to `project`."""

    def annotate_and_submit(own_project, image, name, seniority, annotate):
        rater = replace(
            own_project.raters.get_or_create_rater(name), seniority=seniority, blind=True
        )
        rater = own_project.raters.update_rater(rater)
        history = own_project.open_history(own_project.add_case(image), rater)
        annotate(annotation := create_annotation(own_project, image, history))
        annotation.apply_verdict(Verdict.ACCEPTED)
        submissions.submit_cases(own_project, rater)
        return rater

    def submit(image, name, seniority, annotate):
        project.add_case(image)
        if request.param == "shared project":
            annotate_and_submit(project, image, name, seniority, annotate)
            return
        with Project(None) as remote:
            rater = annotate_and_submit(remote, image, name, seniority, annotate)
            submissions.write_submission(remote, rater, tmp_path / "submission.zip", True)
        assert submissions.import_submission(project, tmp_path / "submission.zip").added == 1

    return submit


def create_mask(*boxes):
    mask = np.zeros(SHAPE, bool)
    for box in boxes:
        mask[box] = True
    return mask


def paint(annotation, box, class_name="Tumour", erase=False):
    class_id = annotation.classes.get_or_create_class("volume", class_name).id
    annotation.paint_voxels("paint", class_id, annotation.whole_box, create_mask(box), erase)


def propose(annotation, *boxes):
    class_id = annotation.classes.get_or_create_class("volume", "Tumour").id
    settings = {"box": [(0, side) for side in SHAPE], "kind": "lesion", "crf": False}
    run = annotation.runs.start_run(MODEL.name, MODEL.version, class_id, RunSettings(**settings))
    chunks = annotation.masks.encode_run_chunks(class_id, annotation.whole_box, create_mask(*boxes))
    annotation.runs.add_results(run, chunks, complete=True)


def merge_case(project, image):
    case = project.add_case(image)
    consensus = create_annotation(project, image, project.open_history(case, CONSENSUS))
    with Adjudication(project, image, list_mergeable_versions(project, case)) as adjudication:
        adjudication.write_consensus(consensus)
    return adjudication, consensus


@pytest.mark.parametrize("boxes", [[PROPOSED], []], ids=["wrong outline", "missed lesion"])
def test_two_accepted_copies_do_not_outvote_an_expert(project, scan, submit_work, boxes):
    submit_work(scan, "Expert", 20, lambda annotation: paint(annotation, DRAWN))
    for name in ("Ann", "Bob"):
        submit_work(scan, name, 1, lambda annotation: propose(annotation, *boxes))
    adjudication, consensus = merge_case(project, scan)
    (segment,) = consensus.read_segments()
    assert np.array_equal(segment.to_dense_mask(SHAPE), create_mask(DRAWN))
    assert [each.models for each in adjudication.provenances] == [(), (MODEL,), (MODEL,)]
    assert all(each.is_untouched_proposal for each in adjudication.provenances[1:])
    assert (segment.provenance.source, segment.provenance.models) == (SourceKind.MERGED, (MODEL,))
    _, ann, bob = adjudication.summarize_scores()[0].raters
    assert ann.confusion == bob.confusion


def test_independent_corrections_count_separately(project, scan, submit_work):
    def correct(annotation):
        propose(annotation, PROPOSED)
        paint(annotation, EXTRA)

    def draw(annotation):
        paint(annotation, PROPOSED)
        paint(annotation, np.s_[0, 19, 19])

    submit_work(scan, "Expert", 20, draw)
    for name in ("Ann", "Bob"):
        submit_work(scan, name, 1, correct)
    case = project.add_case(scan)
    consensus = create_annotation(project, scan, project.open_history(case, CONSENSUS))
    with Adjudication(
        project, scan, list_mergeable_versions(project, case), "majority"
    ) as adjudication:
        adjudication.write_consensus(consensus)
    expected = create_mask(PROPOSED, EXTRA, np.s_[0, 19, 19])
    assert np.array_equal(consensus.read_segments()[0].to_dense_mask(SHAPE), expected)
    assert [each.is_edited for each in adjudication.provenances] == [False, True, True]


def test_unedited_model_nuclei_count_as_one_vote(project, slide_path, nuclei_model, submit_work):
    slide, outline = open_image(slide_path), shapely.box(100, 100, 140, 140)

    def run_model(annotation):
        assert sum(
            map(len, run_slide_model(annotation, *nuclei_model, shapely.box(0, 0, 300, 300)).nuclei)
        )

    submit_work(slide, "Expert", 20, lambda work: slide_nuclei_edits.add_nucleus(work, outline, 1))
    for name in ("Ann", "Bob"):
        submit_work(slide, name, 1, run_model)
    adjudication, consensus = merge_case(project, slide)
    assert consensus.nuclei.query_bounds(slide.bounds).boxes.tolist() == [list(outline.bounds)]
    assert [each.is_untouched_proposal for each in adjudication.provenances] == [False, True, True]
    assert not consensus.get_provenance().is_edited
    slide_nuclei_edits.delete_nuclei(consensus, consensus.nuclei.query_bounds(slide.bounds))
    assert consensus.get_provenance().is_edited


def test_unedited_model_regions_count_as_one_vote(project, slide_path, submit_work):
    slide, drawn = open_image(slide_path), shapely.box(50, 50, 300, 300)

    def propose_region(annotation):
        shape = Shape(shapely.box(0, 0, 100, 100), get_class_id(annotation), origin=Origin.MODEL)
        settings = {"kind": "regions", "area": annotation.whole_area.wkb_hex}
        with annotation.history.record_step("run"):
            run = annotation.runs.start_run(MODEL.name, MODEL.version, 0, RunSettings(**settings))
            annotation.shapes.replace_shapes([], [shape])
            annotation.runs.add_results(run, {}, complete=True)

    def get_class_id(annotation):
        return annotation.classes.get_or_create_class("region", "Tumour").id

    submit_work(
        slide, "Expert", 20, lambda a: slide_region_edits.paint_region(a, drawn, get_class_id(a))
    )
    for name in ("Ann", "Bob"):
        submit_work(slide, name, 1, propose_region)
    (shape,) = merge_case(project, slide)[1].shapes.list_shapes()
    assert shape.geometry.equals(drawn)


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd", ".dcm", ".rtss.dcm"])
def test_merged_files_of_a_scan_stay_unreviewed(scan, tmp_path, suffix):
    paths = [tmp_path / f"{name}{suffix}" for name in ("expert", "a", "b")]
    for index, path in enumerate(paths):
        with Project(None) as project:
            annotation = create_annotation(project, scan)
            (propose if index else paint)(annotation, PROPOSED if index else DRAWN)
            if index == 2:
                paint(annotation, np.s_[1, 2, 2], erase=True)
            export_file(annotation, path, False)
    merge_files(FileMergeRequest(paths, tmp_path / f"out{suffix}", image=scan))
    (segment,), _ = read_segments(tmp_path / f"out{suffix}", scan)
    assert np.array_equal(segment.to_dense_mask(SHAPE), create_mask(DRAWN))
    assert segment.provenance.has_unreviewed_output
    assert (segment.provenance.source, segment.provenance.models) == (SourceKind.MERGED, (MODEL,))


@pytest.mark.parametrize("suffix", [".geojson", ".xml", ".png"])
@pytest.mark.parametrize("model", [MODEL, CRF])
def test_merged_files_of_a_slide_stay_unreviewed(slide_path, tmp_path, suffix, model):
    """The CRF's output depends on each rater's own outline, so those votes are independent."""
    slide, classes = open_image(slide_path), ClassTable()
    drawn = Shape(shapely.box(50, 50, 300, 300), classes.get_or_create_id("region", "Tumour"))
    proposed = replace(drawn, geometry=shapely.box(0, 0, 200, 200), origin=Origin.MODEL)
    proposal = SlideLabels(classes.by_id, [proposed], [], Provenance.from_model(model))
    paths = [tmp_path / f"{name}{suffix}" for name in ("expert", "a", "b")]
    raters = SlideLabels(classes.by_id, [drawn], []), proposal, proposal
    for path, labels in zip(paths, raters, strict=True):
        write_slide_labels(path, labels, slide, overwrite=False)
    job = FileMergeRequest(paths, tmp_path / f"out{suffix}", method="majority", image=slide)
    merge_files(job)
    merged, _ = read_slide_labels(job.out, slide)
    (shape,) = merged.shapes
    assert shape.geometry.equals((drawn if model == MODEL else proposed).geometry)
    assert (shape.origin, merged.provenance.has_unreviewed_output) == (Origin.MODEL, True)


def test_only_an_accepted_consensus_is_training_data(project, scan, submit_work, tmp_path):
    for name in ("Ann", "Bob"):
        submit_work(scan, name, 1, lambda annotation: propose(annotation, PROPOSED))
    assert merge_project(project).merged_count == 1
    with pytest.raises(DelineoError, match="nobody has accepted the consensus"):
        export_dataset(project, tmp_path / "sets")
    history = project.open_history(project.add_case(scan), CONSENSUS)
    create_annotation(project, scan, history).apply_verdict(Verdict.ACCEPTED)
    export_dataset(project, tmp_path / "sets")
    (record,) = read_provenance(next((tmp_path / "sets").iterdir())).cases
    assert (record.labels_by, record.proposed_by) == ("consensus", ("lesions 1.0",))


def test_unreviewed_file_is_no_raters_version_by_default(project, scan, tmp_path):
    propose(annotation := create_annotation(project, scan), PROPOSED)
    export_file(annotation, tmp_path / "model.nii.gz", False)
    mask = ExternalMask(scan, tmp_path / "model.nii.gz")
    with pytest.raises(DelineoError, match="nobody has reviewed"):
        mask.add_as_version(project, "Sam", {})
    assert mask.add_as_version(project, "Sam", {}, is_reviewed=True)
    (provenance,) = merge_case(project, scan)[0].provenances
    assert (provenance.models, provenance.is_reviewed) == ((MODEL,), True)


def test_agreement_is_per_class_and_kind_of_image(project, scan, slide_path, submit_work):
    slide, livers = open_image(slide_path), (np.s_[:, :10], np.s_[:, :9])
    for index, name in enumerate(("Ann", "Bob")):

        def outline_scan(annotation, index=index):
            paint(annotation, livers[index], "Liver")
            paint(annotation, np.s_[index, 2:4, 2:4])
            paint(annotation, np.s_[7, 18:, index], "Cyst")

        submit_work(scan, name, 1, outline_scan)
        submit_work(
            slide,
            name,
            1,
            lambda a: slide_nuclei_edits.add_nucleus(a, shapely.box(9, 9, 20, 20), 1),
        )
    actual = {
        (pair.image_kind, pair.class_name): pair.dice
        for pair in compute_project_agreement(project).pairs
    }
    assert actual == pytest.approx(
        {
            (scan.modality, "Liver"): 18 / 19,
            (scan.modality, "Tumour"): 0,
            (scan.modality, "Cyst"): 0,
            ("Slide nuclei", "Nucleus"): 1,
        },
        abs=1e-6,
    )
