"""Work that the last format 2 release stored on images which are now read differently."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

import delineo
from czi_fixture import write_czi
from delineo_engine.io.images.opening import open_image
from delineo_engine.review.submissions import import_submission
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.legacy_images import resolve_image
from delineo_engine.storage.project import Project
from released_files import LAST_FORMAT_2_COMMIT, extract_commit

BOX = (20, 10, 60, 30)
PHOTOS = [f"photo{orientation}.png" for orientation in range(2, 9)]
_RELEASED_SCRIPT = f"""
from pathlib import Path
import shapely
from delineo_engine.formats.slide_labels import read_slide_labels, write_slide_labels
from delineo_engine.images import open_image
from delineo_engine.project.project import Project
from delineo_engine.project.slide_annotation import SlideAnnotation
from delineo_engine.teamwork.submissions import write_submission

Path("box.json").write_text(shapely.to_geojson(shapely.box{BOX}))
with Project(Path("project")) as project:
    for name in {[*PHOTOS, "a.ome.tif", "a.czi"]}:
        slide = open_image(Path(name))
        annotation = SlideAnnotation(project, slide)
        annotation.add_labels(read_slide_labels(Path("box.json"), slide)[0])
        for suffix in (".geojson", ".tif"):
            write_slide_labels(Path(name + suffix), annotation.labels(), slide, overwrite=False)
    for case in project.cases():
        project.versions.freeze(case.id, project.rater, project.history(case))
    write_submission(project, project.rater, Path("submission.zip"), False)
"""


@pytest.fixture(scope="module")
def released_directory(tmp_path_factory):
    directory, source = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("source")
    pixels = np.full((60, 100, 3), 255, np.uint8)
    pixels[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 0
    for orientation, name in enumerate(PHOTOS, 2):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(pixels).save(directory / name, exif=exif)
    with tifffile.TiffWriter(directory / "a.ome.tif") as writer:
        writer.write(pixels, metadata={"Name": "macro"})
        writer.write(np.full((300, 300, 3), 255, np.uint8), metadata={"Name": "scan"})
    scenes = [(pixels[:, :10], {"M": 0}), (pixels[:, 15:], {"x": 15, "S": 1, "M": 0})]
    metadata = (
        "<Information><Image><SizeX>100</SizeX><SizeY>60</SizeY><SizeS>2</SizeS></Image>"
        "</Information>"
    )
    write_czi(directory / "a.czi", scenes, metadata=metadata)
    extract_commit(LAST_FORMAT_2_COMMIT, source)
    search_path = os.pathsep.join(str(source / name) for name in ("engine", "resources"))
    environment = os.environ | {"PYTHONPATH": search_path, "DELINEO_HOME": str(source / "home")}
    command = [sys.executable, "-c", _RELEASED_SCRIPT]
    subprocess.run(command, cwd=directory, env=environment, check=True)
    return directory


@pytest.fixture
def project_directory(released_directory, tmp_path):
    return shutil.copytree(released_directory / "project", tmp_path / "project")


def assert_covers_black_box(geometry, slide):
    rows, columns = np.nonzero(slide.read_region(0, 0, 0, *slide.size_wh)[..., 0] == 0)
    assert geometry.equals(
        shapely.box(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    )


def test_every_stored_case_opens_with_its_outline_where_it_was_drawn(project_directory):
    with Project(project_directory) as project:
        assert len(project.list_cases()) == len(PHOTOS) + 2
        for case in project.list_cases():
            slide, _ = project.open_image(case)
            (shape,) = (
                create_annotation(project, slide, project.open_history(case)).read_labels().shapes
            )
            assert_covers_black_box(shape.geometry, slide)


def test_moved_photo_resolves_to_its_annotation(released_directory, project_directory, tmp_path):
    slide = open_image(shutil.copy(released_directory / "photo6.png", tmp_path / "moved.png"))
    with Project(project_directory) as project:
        annotation = create_annotation(project, resolve_image(project, slide))
        (shape,) = annotation.read_labels().shapes
        assert_covers_black_box(shape.geometry, annotation.slide)
        assert len(project.list_cases()) == len(PHOTOS) + 2


def test_opening_a_scene_of_a_moved_czi_relinks_the_work_on_all_scenes(
    released_directory, project_directory, tmp_path
):
    path = shutil.copy(released_directory / "a.czi", tmp_path / "moved.czi")
    with Project(project_directory) as project:
        project.add_case(open_image(path, number=1))
        cases = [case for case in project.list_cases() if case.path == str(path)]
        assert [project.open_image(case)[0].size_wh for case in cases] == [(100, 60), (85, 60)]


@pytest.mark.parametrize("name", PHOTOS)
def test_stored_work_is_exported_upright(released_directory, project_directory, tmp_path, name):
    image = delineo.open(released_directory / name)
    outlines = delineo.outlines_from_project(image, project_directory)
    for output_name in ("out.geojson", "out.png"):
        outlines.save(tmp_path / output_name)
        again = delineo.load(tmp_path / output_name, outlines.image)
        assert np.array_equal(again.to_array() > 0, outlines.image.to_array()[..., 0] == 0)
    (feature,) = json.loads((tmp_path / "out.geojson").read_text())["features"]
    assert_covers_black_box(shapely.geometry.shape(feature["geometry"]), image.engine)
    mask = np.asarray(Image.open(tmp_path / "out.png"))
    assert np.array_equal(mask > 0, image.to_array()[..., 0] == 0)


@pytest.mark.parametrize("suffix", [".geojson", ".tif"])
@pytest.mark.parametrize("name", PHOTOS)
def test_released_export_aligns_with_upright_photo(released_directory, name, suffix):
    image = delineo.open(released_directory / name)
    mask = delineo.load(released_directory / (name + suffix), image).to_array()
    assert np.array_equal(mask > 0, image.to_array()[..., 0] == 0)


def test_released_submission_aligns_with_photo_opened_upright(released_directory):
    with Project(None) as project:
        project.add_case(open_image(released_directory / "photo6.png"))
        assert import_submission(project, released_directory / "submission.zip").added == 1
        (version,) = project.versions.list_latest()
        (case,) = [case for case in project.list_all_cases() if case.id == version.case_id]
        slide, _ = project.open_image(case)
        (shape,) = (
            create_annotation(project, slide, project.versions.open_history(version))
            .read_labels()
            .shapes
        )
        assert_covers_black_box(shape.geometry, slide)


def test_work_on_an_overview_stays_on_the_overview(released_directory, project_directory):
    path = released_directory / "a.ome.tif"
    outlines = delineo.outlines_from_project(delineo.open(path), project_directory)
    assert outlines.image.shape == (60, 100)
    with pytest.raises(delineo.DelineoError, match="holds nothing"):
        delineo.outlines_from_project(delineo.open(path, volume=1), project_directory)
