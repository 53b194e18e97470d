"""One flipped bit in a project file is reported, or changes nothing that the project gives."""

import contextlib
import os
import shutil
import sqlite3
from collections import Counter
from dataclasses import astuple

import nrrd
import numpy as np
import pytest

from delineo_engine.core.errors import CorruptDataError, DelineoError
from delineo_engine.editing.exchange import export_file
from delineo_engine.io.images.opening import open_image
from delineo_engine.services.projects import find_annotation
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.connection import DATABASE_FILE, DamagedCaseError
from delineo_engine.storage.project import DAMAGED, Project
from delineo_engine.storage.recovery import recover_project
from delineo_engine.storage.verification import verify_project
from released_files import LAST_FORMAT_2_COMMIT

FLIP_COUNT = int(os.environ.get("DELINEO_BIT_FLIPS", "60"))
SUFFIXES = {"slide.tif": ".geojson", "scan.nii": ".seg.nrrd"}


@pytest.fixture
def directory(copy_released_project):
    """A project with a slide, a volume, three raters, versions and undo history."""
    directory, _ = copy_released_project(LAST_FORMAT_2_COMMIT)
    with Project(directory) as project:
        for case in project.list_cases():
            create_annotation(project, project.open_image(case)[0])
    return directory


@pytest.fixture
def image_paths(get_released_directory):
    return [get_released_directory(LAST_FORMAT_2_COMMIT) / name for name in SUFFIXES]


def export_bytes(annotation, image, output_directory):
    path = output_directory / f"export{SUFFIXES[image.source.name]}"
    warnings = export_file(annotation, path, overwrite=True)
    classes = [astuple(each) for each in annotation.classes.get_classes_by_id().values()]
    content = path.read_bytes()
    if path.suffix == ".nrrd":  # Its bytes include the time of writing.
        voxels, header = nrrd.read(str(path))
        content = voxels.tobytes(), repr(header)
    return content, warnings, classes, annotation.history.list_steps()


def read_case(project, image, output_directory):
    """The case's record, and exports of its work, its versions and its redone and undone states."""
    case, annotation = find_annotation(project, image)
    results = [astuple(case), export_bytes(annotation, image, output_directory)]
    for version in project.versions.list_versions(case.id):
        frozen = create_annotation(project, image, project.versions.open_history(version))
        results += [astuple(version), export_bytes(frozen, image, output_directory)]
    for move in (annotation.history.redo, *[annotation.history.undo] * 3):
        move()
    return [*results, export_bytes(annotation, image, output_directory)]


def read_cases(directory, images, output_directory):
    """For each image, what the project gives, or None if it refuses."""
    results = [None] * len(images)
    with contextlib.suppress(DelineoError), Project(directory) as project:
        project.database.execute("PRAGMA synchronous = OFF")
        project.list_cases(), project.find_last_viewed_case()
        for index, image in enumerate(images):
            with contextlib.suppress(DelineoError):
                results[index] = read_case(project, image, output_directory)
    return results


def write_flipped(content, offset, bit, directory):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    damaged = bytearray(content)
    damaged[offset] ^= 1 << bit
    (directory / DATABASE_FILE).write_bytes(damaged)
    return directory


def choose_offsets(content, random):
    """A third anywhere, a third in bytes that are not zero, and a third in root pages."""
    data = np.frombuffer(content, np.uint8)
    nonzero = np.flatnonzero(data)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(content)
        page_size = connection.execute("PRAGMA page_size").fetchone()[0]
        pages = [1, *(n for (n,) in connection.execute("SELECT rootpage FROM sqlite_master"))]
    structural = nonzero[np.isin(nonzero // page_size + 1, pages)]
    pools = (np.arange(len(data)), nonzero, structural)
    return [int(random.choice(pools[index % 3])) for index in range(FLIP_COUNT)]


@pytest.mark.timeout(0)
def test_bit_flip_never_changes_an_export_without_an_error(directory, image_paths, tmp_path):
    images = [open_image(path) for path in image_paths]
    content, random = (directory / DATABASE_FILE).read_bytes(), np.random.default_rng(0)
    expected = read_cases(directory, images, tmp_path)
    assert None not in expected
    counts, silent, unreported = Counter(), [], []
    for offset in choose_offsets(content, random):
        bit = int(random.integers(8))
        damaged = write_flipped(content, offset, bit, tmp_path / "damaged")
        is_reported = True
        with contextlib.suppress(DelineoError):
            is_reported = bool(verify_project(damaged).problems)
        actual = read_cases(damaged, images, tmp_path)
        counts[f"{actual.count(None)} of 2 cases refused"] += 1
        if any(a not in (None, e) for a, e in zip(actual, expected, strict=True)):
            silent.append((offset, bit))
        if None in actual and not is_reported:
            unreported.append((offset, bit))
    print(dict(counts), f"silent: {len(silent)}, missed by doctor: {len(unreported)}")
    assert (silent, unreported) == ([], [])
    assert counts["1 of 2 cases refused"] > FLIP_COUNT / 10


def damage_row(directory, statement):
    """Another SQLite client updates no checksum, so its change is equivalent to damage."""
    with contextlib.closing(sqlite3.connect(directory / DATABASE_FILE)) as connection, connection:
        assert connection.execute(statement).rowcount


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE chunks SET data = CAST('flagged' AS BLOB) WHERE annotation = 1 AND key = ''",
        "UPDATE chunks SET layer = 'shaper' WHERE annotation = 1 AND layer = 'shapes'",
        "DELETE FROM chunks WHERE annotation = 1",
        "UPDATE steps SET undone = 1 WHERE id = 1",
        "UPDATE cases SET mpp = 0.9 WHERE id = 1",
        "UPDATE cases SET name = CAST(x'ff80' AS TEXT) WHERE id = 1",
        "UPDATE classes SET name = 'Tumous' WHERE label_set = 1 AND name = 'Tumour'",
        "UPDATE annotations SET rater = 3 WHERE id = 1",
    ],
)
def test_corruption_fails_only_the_affected_case_and_doctor_reports_it(
    directory, image_paths, delineo, tmp_path, statement
):
    slide, scan = image_paths
    assert delineo("doctor", "--project", directory, "--json").json["ok"]
    damage_row(directory, statement)
    output_path = tmp_path / "a.geojson"
    outcome = delineo("export", slide, "--project", directory, "-o", output_path)
    assert (outcome.exit_code, "is damaged" in outcome.stderr, output_path.exists()) == (
        1,
        True,
        False,
    )
    assert (
        delineo("export", scan, "--project", directory, "-o", tmp_path / "a.seg.nrrd").exit_code
        == 0
    )
    outcome = delineo("doctor", "--project", directory)
    assert (outcome.exit_code, str(slide) in outcome.stdout, str(scan) in outcome.stdout) == (
        1,
        True,
        False,
    )


def test_later_write_does_not_validate_a_corrupt_record(directory):
    damage_row(directory, "UPDATE cases SET mpp = 0.9 WHERE id = 1")
    with Project(directory) as project:
        project.set_patient_key(project.list_cases()[0], "P1")
    with Project(directory) as project:
        assert [case.status for case in project.list_cases()] == [DAMAGED, "accepted"]
        with pytest.raises(DamagedCaseError):
            project.open_history(project.list_cases()[0])


def test_damaged_undo_data_is_never_applied(directory):
    damage_row(directory, "UPDATE swaps SET data = x'00' WHERE data IS NOT NULL")
    with Project(directory) as project, pytest.raises(DamagedCaseError):
        project.open_history(project.list_cases()[0]).redo()


def test_damaged_undo_data_does_not_change_who_wrote_a_layer(directory):
    damage_row(directory, "UPDATE swaps SET layer = 'verdicu' WHERE layer = 'verdict'")
    with Project(directory) as project, pytest.raises(DamagedCaseError):
        project.open_history(project.list_cases()[0]).list_steps("verdict")


def test_recovery_retains_intact_records_and_flags_corrupt_ones(
    directory, image_paths, delineo, tmp_path
):
    images = [open_image(path) for path in image_paths]
    expected = read_cases(shutil.copytree(directory, tmp_path / "intact"), images, tmp_path)
    damage_row(
        directory, "UPDATE chunks SET data = x'00' WHERE annotation = 1 AND layer = 'shapes'"
    )
    content, recovered = (directory / DATABASE_FILE).read_bytes(), tmp_path / "recovered"
    outcome = delineo("doctor", "--project", directory, "--recover", recovered)
    assert (outcome.exit_code, "part of its work was lost" in outcome.stdout) == (0, True)
    assert (directory / DATABASE_FILE).read_bytes() == content
    assert verify_project(recovered).problems == []
    with Project(recovered) as project:
        case, annotation = find_annotation(project, images[0])
        assert (case.status, len(annotation.shapes)) == ("flagged", 0)
        assert sum(map(len, annotation.nuclei.iter_batches())) > 5
    assert read_cases(recovered, images[1:], tmp_path) == expected[1:]


def test_corrupt_shared_row_rejects_the_project_and_is_recoverable(directory, tmp_path):
    damage_row(directory, "UPDATE raters SET name = 'Anm' WHERE name = 'Ann'")
    with pytest.raises(CorruptDataError, match="table of raters fails its checksum"):
        Project(directory)
    (problem,) = recover_project(directory, tmp_path / "recovered")
    assert "raters may be wrong" in problem.description
    with Project(tmp_path / "recovered") as project:
        assert [case.status for case in project.list_cases()] == ["accepted", "accepted"]
