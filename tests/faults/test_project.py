"""No edit is lost: not to a full disk, a second writer or a moved image."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import shapely
from PIL import Image

from delineo_engine.core.errors import DelineoError
from delineo_engine.editing import slide_nuclei_edits as edits
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.storage.database import DATABASE_FILE
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation


def add(annotation, x):
    edits.add_nucleus(annotation, shapely.Point(x, 20).buffer(6), 1)


def count(annotation):
    return sum(map(len, annotation.nuclei.iter_batches()))


def test_full_disk_is_reported_and_rolls_back_the_in_memory_edit(annotation, project):
    add(annotation, 20)
    project.database.execute("PRAGMA max_page_count = 1")
    with pytest.raises(DelineoError, match="full"), annotation.history.record_step("large"):
        add(annotation, 50)
        assert count(annotation) == 2
        annotation.history.write_chunk("large", "", bytes(1 << 20))
    assert count(annotation) == 1
    project.database.execute("PRAGMA max_page_count = 100000")
    add(annotation, 80)
    assert count(annotation) == 2


def test_concurrent_writers_of_one_tile_preserve_both_edits(annotation, project):
    with Project(project.directory) as other:
        second = SlideAnnotation(other, annotation.slide)
        for x in (20, 60, 100):
            add(annotation, x)
            add(second, x + 20)
        assert count(second) == 6


def test_annotations_relink_to_a_moved_image_and_never_to_another(project, slide_path, tmp_path):
    path = shutil.copy(slide_path, tmp_path / "first.tif")
    add(SlideAnnotation(project, open_slide(path)), 20)
    path.rename(tmp_path / "second.tif")
    with pytest.raises(DelineoError, match="no longer at"):
        project.open_image(project.list_cases()[0])
    Image.new("RGB", (900, 700)).save(path)
    with pytest.raises(DelineoError, match="Another image"):
        project.open_image(project.list_cases()[0])
    assert count(SlideAnnotation(project, open_slide(tmp_path / "second.tif"))) == 1
    assert count(SlideAnnotation(project, open_slide(path))) == 0


def test_images_that_differ_in_one_pixel_are_different_cases(project, tmp_path):
    for x in range(0, 1500, 150):
        image = Image.new("RGB", (1500, 1500))
        image.putpixel((x, x), (9, 9, 9))
        image.save(tmp_path / "a.tif")
        project.add_case(open_slide(tmp_path / "a.tif"))
    assert len(project.list_cases()) == 10


def test_newer_or_corrupt_project_is_left_unmodified(project):
    file = project.directory / DATABASE_FILE
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA user_version = 99")
    for content, message in [
        (file.read_bytes(), "newer Delineo"),
        (b"garbled" * 999, "not a database"),
    ]:
        file.write_bytes(content)
        with pytest.raises(DelineoError, match=message):
            Project(project.directory)
        assert file.read_bytes() == content


def test_class_that_has_been_used_cannot_be_removed(annotation):
    unused, used = (
        annotation.classes.get_or_create_class("nucleus", name) for name in ("Spare", "Used")
    )
    edits.add_nucleus(annotation, shapely.Point(20, 20).buffer(6), used.id)
    annotation.history.undo()
    annotation.classes.remove_class(unused)
    with pytest.raises(DelineoError, match="has been used"):
        annotation.classes.remove_class(used)
    assert [each.name for each in annotation.classes.list_by_kind("nucleus")] == ["Nucleus", "Used"]
