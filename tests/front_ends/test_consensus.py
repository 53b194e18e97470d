"""Every front end merges the same raters' masks into the same consensus, with the same scores."""

from dataclasses import asdict
from unittest.mock import patch

import numpy as np
import pytest

import delineo
from annotation_snapshots import snapshot_file, snapshot_outlines
from phantoms import make_geometry, make_noise, write_nifti

RATERS = "Ann", "Bob", "Cy"


def write_scan(directory):
    return write_nifti(
        directory / "scan.nii", make_noise((8, 40, 40)).astype(np.int16), make_geometry(8)
    )


@pytest.fixture(params=["slide", "volume"])
def rated_image(request, tmp_path):
    """The path of an image, and by rater the path of a mask with the class Tumour."""
    is_slide = request.param == "slide"
    image_path = request.getfixturevalue("small_slide_path") if is_slide else write_scan(tmp_path)
    image, mask_paths = delineo.open(image_path), {}
    for index, name in enumerate(RATERS):
        array = np.zeros(image.shape[:2] if is_slide else image.shape, np.uint8)
        scale = 8 if is_slide else 1
        array[..., (5 + 2 * index) * scale : (30 + index) * scale, 4 * scale : 36 * scale] = 1
        mask_paths[name] = tmp_path / f"{name}{'.geojson' if is_slide else '.seg.nrrd'}"
        delineo.outlines_from_array(array, image, names={1: "Tumour"}).save(mask_paths[name])
    return image_path, mask_paths


def get_output_path(mask_paths):
    return mask_paths["Ann"].with_name(mask_paths["Ann"].name.replace("Ann", "consensus"))


def import_masks(front_ends, image_path, mask_paths, project_directory):
    for name, path in mask_paths.items():
        options = "--rater", name, "--project", project_directory
        front_ends.run_command("raters", "import-mask", image_path, path, *options)


def export_consensus(front_ends, image_path, mask_paths, project_directory):
    output_path = get_output_path(mask_paths)
    options = "--project", project_directory, "--rater", "consensus", "-o", output_path
    front_ends.run_command("export", image_path, *options)
    return snapshot_file(output_path, image_path)


def list_dice(pairs):
    return [pair["dice"] for pair in pairs]


def run_api(image_path, mask_paths):
    image = delineo.open(image_path)
    result = delineo.merge({name: delineo.load(path, image) for name, path in mask_paths.items()})
    return snapshot_outlines(result.outlines), list_dice(result.scores[0]["agreement"])


def run_command(front_ends, image_path, mask_paths):
    output_path = get_output_path(mask_paths)
    options = "--image", image_path, "-o", output_path
    result = front_ends.run_command("merge", *mask_paths.values(), *options)
    return snapshot_file(output_path, image_path), list_dice(result["agreement"])


def run_project_commands(front_ends, image_path, mask_paths):
    directory = front_ends.directory / "project"
    import_masks(front_ends, image_path, mask_paths, directory)
    assert front_ends.run_command("raters", "merge", "--project", directory)["merged"] == 1
    pairs = front_ends.run_command("raters", "agreement", "--project", directory)["pairs"]
    return export_consensus(front_ends, image_path, mask_paths, directory), list_dice(pairs)


def run_window(front_ends, image_path, mask_paths):
    user = front_ends.user
    import_masks(front_ends, image_path, mask_paths, user.directory)
    user.open_paths(image_path)
    user.press_keys("Ctrl+M")
    pairs = asdict(user.window.adjudicator.scores[0])["agreement"]
    return export_consensus(front_ends, image_path, mask_paths, user.directory), list_dice(pairs)


def run_napari(front_ends, image_path, mask_paths):
    panel, viewer = front_ends.create_panel("consensus"), front_ends.viewer
    viewer.open(image_path, plugin="delineo")
    # The top layer is the most senior rater.
    layers = [viewer.open(path, plugin="delineo")[0] for path in reversed(mask_paths.values())]
    panel.reset_choices()
    panel.raters.value = layers
    with patch.object(panel.scores, "show_scores", wraps=panel.scores.show_scores) as show_scores:
        assert "Merged" in front_ends.run_panel(panel)
    output_path = get_output_path(mask_paths)
    (layer,) = [each for each in viewer.layers if each.name.startswith("Consensus")]
    assert layer.save(str(output_path), plugin="delineo")
    pairs = asdict(show_scores.call_args.args[0][0])["agreement"]
    return snapshot_file(output_path, image_path), list_dice(pairs)


@pytest.mark.parametrize(
    "run_front_end", [run_command, run_project_commands, run_window, run_napari]
)
def test_front_end_matches_api(front_ends, rated_image, run_front_end):
    expected, expected_dice = run_api(*rated_image)
    actual, actual_dice = run_front_end(front_ends, *rated_image)
    assert expected_dice == pytest.approx([46 / 49, 42 / 48, 44 / 47], abs=1e-4)
    assert actual_dice == pytest.approx(expected_dice, abs=1e-4)
    assert actual == expected
