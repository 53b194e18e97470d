"""Commands name no patient and use no network, in a directory with spaces and accents."""

import gzip
import io
import logging
import os
import shlex
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from faults.children import collect_messages, needs_fork, run_command
from faults.offline import no_network
from faults.samples import (
    NAME,
    PATIENT_ID,
    draw,
    find_identity,
    open_annotation,
    write_named_scan,
    write_slide,
)

_LOG_MARKER = "All commands have run."
_SOUND = [
    "info . --json",
    "models",
    "export 'série 1' --out 'é 1.dcm'",
    "export 'série 1' --out 'é 1.rtss.dcm'",
    "convert 'é 1.dcm' --image 'série 1' --out 'é 2.seg.nrrd'",
    "convert 'é 1.rtss.dcm' --image 'série 1' --out 'é 3.dcm'",
    "merge 'é 1.dcm' 'é 3.dcm' --image 'série 1' --out 'é 4.dcm' --json",
    "measure 'série 1' 'é 1.dcm' --json",
    "features 'série 1' 'é 1.dcm' --out 'é.csv'",
    "report 'série 1' --out 'é.html'",
    "report 'série 1' --out 'é sr.dcm'",
    "raters assign Zoë --out 'é.delineo-assignment'",
    "raters submit --out 'é.delineo-submission'",
    "raters import 'é.delineo-submission'",
    "export-dataset --out 'données 1'",
    "segment 'série 1' -m liver-ct --out 'é 5.nii.gz'",
    "segment '病理 ü.tif' -m nuclei --out 'é 6.tif'",
    "convert 'é 6.tif' --out 'é 7.xml'",
    "batch 'série 1' -m liver-ct --format dcm --out 'lot é'",
]
_REFUSED = [
    "convert 'é 1.dcm' --image 'autre é' --out a.nrrd",
    "convert 'é 1.rtss.dcm' --image 'autre é' --out a.nrrd",
    "convert coupé --out a.nrrd",
    "export 'autre é' --out a.dcm",
    "segment 'série 1' -m glioma-mri --out a.dcm",
    "segment 'série 1' -m owner/name --out a.dcm",
    "batch coupé -m liver-ct",
]


def list_files(path):
    """The non-empty files at or below `path`."""
    return [each for each in (path, *path.rglob("*")) if each.is_file() and each.stat().st_size]


def read_contents(path):
    """Decompressed, since a search of compressed bytes finds no name."""
    if path.suffix == ".delineo-submission":
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist())).decode("latin-1")
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode("latin-1")


def run_all(send, directory):
    os.chdir(directory)
    logging.basicConfig(level=logging.INFO, force=True)
    with no_network() as calls:
        for line in (*_SOUND, *_REFUSED):
            with redirect_stdout(io.StringIO()) as output:
                status, errors = run_command(*shlex.split(line))
            send((status, errors, output.getvalue()))
    logging.getLogger(__name__).warning(_LOG_MARKER)
    send(calls)


@needs_fork
def test_commands_leak_no_identifiers_and_open_no_connections(tmp_path, isolated_home):
    directory = tmp_path / "Dossier de Zoë (été)"
    scan = write_named_scan(directory / "série 1")
    write_named_scan(directory / "autre é", f"{PATIENT_ID}-2")
    cut = write_named_scan(directory / "coupé") / "0001.dcm"
    cut.write_bytes(cut.read_bytes()[:-9])
    write_slide(directory / "病理 ü.tif")
    with Project(isolated_home / "project") as project:
        draw(open_annotation(project, scan)).apply_verdict(Verdict.ACCEPTED)
        assert find_identity(project.list_cases()[0].patient)
    *results, calls = collect_messages(run_all, directory, scratch=tmp_path)
    for line, (status, errors, output) in zip((*_SOUND, *_REFUSED), results, strict=True):
        assert status == (line in _REFUSED), (line, errors)
        assert not find_identity(f"{output}\n{'\n'.join(errors)}"), line
        assert errors if line in _REFUSED else output.strip(), f"{line} printed nothing"
        arguments = shlex.split(line)
        if line in _SOUND and "--out" in arguments:
            assert list_files(directory / arguments[arguments.index("--out") + 1]), line
    printed = (tmp_path / "printed").read_text("utf-8")
    assert _LOG_MARKER in printed
    assert not find_identity(printed)
    assert calls == []
    assert find_identity(read_contents(directory / "é 1.dcm")), (
        "the scan's own SEG names the patient"
    )
    data_set = list_files(directory / "données 1")
    assert {path.parent.name for path in data_set} >= {"images", "labels"}
    for path in (directory / "é.delineo-assignment", directory / "é.delineo-submission", *data_set):
        contents = read_contents(path)
        assert contents, path.name
        assert not find_identity(f"{path.relative_to(directory)}\n{contents}"), path.name


def test_internal_error_is_logged_by_location_without_its_message(delineo, monkeypatch, caplog):
    def fail(*_, **__):
        raise KeyError(NAME)

    monkeypatch.delenv("DELINEO_TRACEBACK")
    monkeypatch.setattr("delineo_engine.io.images.opening.open_images", fail)
    message = delineo("info", ".").error_message
    assert "a fault in Delineo (KeyError)" in message and "info.py" in caplog.text
    assert not find_identity(message + caplog.text)


def warn_after_another_threads_guard_has_ended(send):
    from pydicom import Dataset

    from delineo_engine.io.images.validation import translate_read_errors

    other = translate_read_errors("a.dcm", "DICOM")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(other.__enter__).result()
        with translate_read_errors("b.dcm", "DICOM"):
            thread.submit(other.__exit__, None, None, None).result()
            Dataset().PatientSex = NAME
    print(_LOG_MARKER, file=sys.stderr, flush=True)


@needs_fork
def test_concurrent_reads_keep_library_output_suppressed(tmp_path):
    collect_messages(warn_after_another_threads_guard_has_ended, scratch=tmp_path)
    printed = (tmp_path / "printed").read_text()
    assert _LOG_MARKER in printed, "stderr must reach the file"
    assert not find_identity(printed)
