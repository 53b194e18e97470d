"""SIGKILL at random moments. An uninterrupted run defines the valid states."""

import os
import shutil
import time
import zipfile
from functools import partial

import numpy as np
import pytest

from delineo_engine.editing.exchange import export_file, import_file, read_labels
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.editing.volume_runs import run_volume_model
from delineo_engine.io.files import write_atomically
from delineo_engine.io.images.opening import open_image
from delineo_engine.io.scratch import create_scratch_directory, remove_stale_directories
from delineo_engine.review import submissions
from delineo_engine.services.consensus import FileMergeRequest, merge_files
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from faults.children import collect_messages, drain_pipe, needs_fork, start_child
from faults.samples import (
    draw,
    load_model_and_runner,
    open_annotation,
    serialize_annotation,
    serialize_masks,
    write_scan,
    write_slide,
)

pytestmark = needs_fork


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    with Project(None) as project:
        project.switch_rater(project.raters.get_or_create_rater("Ann"))
        slide = draw(open_annotation(project, write_slide(directory / "slide.tif")), 12)
        scan = draw(open_annotation(project, write_scan(directory / "scan")), 12)
        for work, names in ((slide, "a.geojson a.xml"), (scan, "a.nii.gz a.dcm")):
            work.apply_verdict(Verdict.ACCEPTED)
            for name in names.split():
                export_file(work, directory / name, False)
        submissions.submit_cases(project, project.rater)
        submissions.write_submission(project, project.rater, directory / "submission", False)
    return directory


def editing(project, slide, scan, inputs, out):
    for work in (slide, scan):
        yield from (partial(draw, work, 10), work.history.undo, work.history.redo)
        yield from (partial(work.apply_verdict, Verdict.ACCEPTED), partial(draw, work, 14))


def inference(project, slide, scan, inputs, out):
    yield lambda: list(run_slide_model(slide, *load_model_and_runner("nuclei")).nuclei)
    yield lambda: run_volume_model(
        scan, *load_model_and_runner("liver-ct"), scan.volume.voxels.read_all()
    )


def importing(project, slide, scan, inputs, out):
    for work, name in ((slide, "a.geojson"), (scan, "a.dcm"), (slide, "a.xml"), (scan, "a.nii.gz")):
        yield partial(import_file, work, inputs / name)
    yield partial(submissions.import_submission, project, inputs / "submission")


def exporting(project, slide, scan, inputs, out):
    for name in ("old.geojson", "a.xml", "a.tif", "a.png"):
        yield partial(export_file, slide, out / name, True, "regions")
    for name in ("old.nii.gz", "a.seg.nrrd", "a.dcm", "a.rtss.dcm"):
        yield partial(export_file, scan, out / name, True)
    raters = [inputs / "a.geojson", inputs / "a.xml"]
    yield partial(
        merge_files, FileMergeRequest(raters, out / "m.geojson", out / "r.geojson", overwrite=True)
    )
    yield partial(submissions.write_submission, project, project.rater, out / "a.zip", True)


def steps_of(activity, project, inputs):
    works = [open_annotation(project, inputs / name) for name in ("slide.tif", "scan")]
    return list(globals()[activity](project, *works, inputs, project.directory.parent / "out"))


def rehearse(send, activity, inputs, root):
    """Keeps a copy of everything before each step and after the last. Sends how long each took."""
    (root / "now/out").mkdir(parents=True)
    for name in ("old.geojson", "old.nii.gz"):
        (root / "now/out" / name).write_text("An earlier export")
    with Project(root / "now/project") as project:
        for name in ("slide.tif", "scan"):
            draw(open_annotation(project, inputs / name)).apply_verdict(Verdict.FLAGGED)
        submissions.submit_cases(project, project.rater)
        shutil.copytree(root / "now", root / "0")
        for number, step in enumerate(steps_of(activity, project, inputs), 1):
            start = time.monotonic()
            step()
            send(time.monotonic() - start)
            shutil.copytree(root / "now", root / str(number))


def perform(send, activity, inputs, directory, first, unnamed_files):
    if not unnamed_files:
        os.O_TMPFILE = 0
    steps = steps_of(activity, Project(directory / "project"), inputs)
    send(first)
    for number in range(first, len(steps)):
        steps[number]()
        send(number + 1)
    time.sleep(600)


def state_of(directory, images):
    """Each part of the state must change atomically."""
    parts = {}
    with Project(directory / "project") as project:
        assert project.database.fetch_value("PRAGMA integrity_check") == "ok"
        for kind, image in images.items():
            work = create_annotation(project, image)
            parts[kind] = serialize_annotation(work), work.runs.get_verdict()
            parts[kind, "versions"] = [
                serialize_annotation(
                    create_annotation(project, image, project.versions.open_history(version))
                )
                for version in project.versions.list_versions(
                    project.find_case(image.fingerprint).id
                )
            ]
    for path in (directory / "out").glob("[!.]*"):
        if path.suffix == ".dcm":  # These two kinds hold the time of writing.
            parts[path.name] = serialize_masks(read_labels(images["scan"], path)[0])
        elif path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                parts[path.name] = [archive.read(name) for name in archive.namelist()]
        else:
            parts[path.name] = path.read_bytes()
    return parts


def has_unnamed_files(directory):
    try:
        os.close(os.open(directory, os.O_TMPFILE | os.O_RDWR))
    except AttributeError, OSError:
        return False
    return True


@pytest.mark.parametrize(
    ("activity", "kills", "unnamed_files"),
    [
        ("editing", 60, True),
        ("inference", 30, True),
        ("importing", 40, True),
        ("exporting", 40, True),
        ("exporting", 30, False),
    ],
)
def test_killed_process_preserves_committed_data_and_leaves_no_partial_output(
    tmp_path, inputs, activity, kills, unnamed_files
):
    images = {"slide": open_image(inputs / "slide.tif"), "scan": open_image(inputs / "scan")}
    seconds = collect_messages(rehearse, activity, inputs, tmp_path, scratch=tmp_path)
    states = [state_of(tmp_path / str(n), images) for n in range(len(seconds) + 1)]
    assert states[0] != states[-1]
    for kill, fraction in enumerate(np.random.default_rng(kills).random(kills)):
        first = kill % len(seconds)
        directory = shutil.copytree(tmp_path / str(first), tmp_path / f"kill {kill}")
        child_arguments = activity, inputs, directory, first, unnamed_files
        with start_child(perform, *child_arguments, scratch=tmp_path) as (process, pipe):
            assert pipe.recv() == first
            time.sleep(fraction * seconds[first])
            process.kill()
            finished = [first, *drain_pipe(pipe)][-1]
        before, after = states[finished], states[min(finished + 1, len(seconds))]
        if activity == "inference" and finished == 0:
            finish_the_run(directory, images["slide"], before["slide"][0], after["slide"][0])
        state = state_of(directory, images)
        for part in state.keys() | after.keys():
            assert state.get(part) in (before.get(part), after.get(part)), (kill, part)
        if unnamed_files and has_unnamed_files(directory):
            # A complete file briefly has a hidden name before it replaces the old one.
            for path in (directory / "out").glob(".*/*"):
                assert path.read_bytes() == after[path.name]
        with write_atomically(directory / "out/next", False) as draft:
            draft.write_text("The next output in this folder")
        assert not list((directory / "out").glob(".*"))


def finish_the_run(directory, slide, before, after):
    """A slide's run is stored tile by tile, so a part of it may be there if it says so."""
    with Project(directory / "project") as project:
        work = create_annotation(project, slide)
        assert set(before) <= set(serialize_annotation(work)) <= set(after)
        if work.runs.list_runs():
            assert work.has_unfinished_run() or serialize_annotation(work) == after
            list(run_slide_model(work, *load_model_and_runner("nuclei")).nuclei)
            assert serialize_annotation(work) == after


def hold_scratch(send, parent):
    with create_scratch_directory(parent) as directory:
        send(directory)
        time.sleep(600)


def test_cleanup_removes_temporary_files_of_terminated_writers_only(tmp_path):
    (foreign_directory := tmp_path / ".partial-00000000-999999999-00000000").mkdir()
    with start_child(hold_scratch, tmp_path, scratch=tmp_path) as (_, pipe):
        directory = pipe.recv()
        remove_stale_directories(tmp_path)
        assert directory.is_dir()
    remove_stale_directories.cache_clear()
    remove_stale_directories(tmp_path)
    assert (directory.exists(), foreign_directory.exists()) == (False, True)
