"""Fault handling in the window. The cases share one window, since it is slow to start."""

import logging

import psutil
import pytest
from PySide6.QtCore import QLockFile

from app.conftest import user  # noqa: F401
from delineo_app.project_switcher import ProjectSwitcher
from delineo_engine.core.errors import DelineoError
from faults.offline import no_network
from faults.samples import (
    PATIENT_ID,
    draw,
    find_identity,
    serialize_annotation,
    write_named_scan,
    write_slide,
)


def test_window_errors_are_clear_omit_identifiers_and_preserve_data(
    request, tmp_path, caplog, capfd
):
    scan, slide = write_named_scan(tmp_path / "scan"), write_slide(tmp_path / "slide.tif")
    cut = write_named_scan(tmp_path / "cut", f"{PATIENT_ID}-2") / "0001.dcm"
    cut.write_bytes(cut.read_bytes()[:-9])
    caplog.clear()  # Of what pydicom said as it wrote those.
    caplog.set_level(logging.INFO)
    with no_network() as calls:
        person = request.getfixturevalue("user")
        session = person.window.session
        person.open_paths(scan)
        case, drawn = session.case, serialize_annotation(draw(person.editor.annotation))
        person.open_paths(slide)
        moved = scan.rename(tmp_path / "moved")
        session.open_case(case)
        person.wait_until_idle()
        assert "no longer at" in person.errors[-1]
        person.open_paths(cut.parent)
        assert "cut off" in person.errors[-1]
        person.open_paths(moved)
        assert serialize_annotation(person.editor.annotation) == drawn
        list_many_slides(person, slide)
    assert calls == []
    assert not find_identity("\n".join([*person.errors, caplog.text, *capfd.readouterr()]))
    assert not [message for message in person.errors if "fault in Delineo" in message]
    person.errors.clear()


def list_many_slides(person, slide):
    """Files are counted at the moment when all the slides are held."""
    (directory := slide.with_name("many")).mkdir()
    for number in range(60):
        (directory / f"{number}.tif").write_bytes(slide.read_bytes() + bytes(number + 1))
    session, counts = person.window.session, []

    def count():
        session.cases_changed.disconnect(count)
        counts.append(sum(str(directory) in each.path for each in psutil.Process().open_files()))

    session.cases_changed.connect(count)
    person.open_paths(*directory.iterdir())
    assert len(session.project.list_cases()) > 60
    assert counts[0] < 10


def test_second_window_on_a_project_is_rejected(project):
    first = QLockFile(str(project.directory / "window.lock"))
    assert first.tryLock(0)
    before = (project.directory / "project.sqlite").read_bytes()
    with pytest.raises(DelineoError, match="open in another Delineo window"):
        ProjectSwitcher().open_window(project.directory)
    assert (project.directory / "project.sqlite").read_bytes() == before
    assert first.isLocked()
    first.unlock()
