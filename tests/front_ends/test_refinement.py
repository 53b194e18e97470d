"""Every front end's CRF gives the same masks, class names and provenance for one annotation."""

from dataclasses import replace

import numpy as np
import pytest

import delineo
from annotation_snapshots import snapshot_file, snapshot_outlines
from delineo_engine.io.images.synthetic_slide import MPP, write_pyramid
from phantoms import make_geometry, write_nifti


@pytest.fixture(params=["slide", "volume"])
def paths(request, tmp_path):
    """The paths of an image with a disc, of a mask that is offset from it, and of the output."""
    y, x = np.mgrid[:128, :128]
    disc, mask = (np.hypot(y - 64, x - centre_x) < 30 for centre_x in (64, 67))
    pixels = np.where(disc, 80, 200) + np.random.default_rng(0).integers(0, 8, disc.shape)
    if request.param == "slide":
        image_path, suffix = tmp_path / "slide.tif", ".geojson"
        write_pyramid(image_path, np.dstack([pixels] * 3).astype(np.uint8), MPP)
    else:
        voxels, mask, suffix = np.stack([pixels] * 4), np.stack([mask] * 4), ".seg.nrrd"
        image_path = write_nifti(tmp_path / "scan.nii", voxels.astype(np.int16), make_geometry(4))
    image, mask_path = delineo.open(image_path), tmp_path / f"mask{suffix}"
    delineo.outlines_from_array(mask.astype(np.uint8), image, names={1: "Tumour"}).save(mask_path)
    return image_path, mask_path, tmp_path / f"out{suffix}"


def run_api(image_path, mask_path):
    return snapshot_outlines(delineo.refine(delineo.load(mask_path, delineo.open(image_path))))


def run_command(front_ends, image_path, mask_path, output_path):
    front_ends.run_command("refine", image_path, mask_path, "-o", output_path)


def run_napari(front_ends, image_path, mask_path, output_path):
    panel, viewer = front_ends.create_panel("refine"), front_ends.viewer
    for path in (image_path, mask_path):
        viewer.open(path, plugin="delineo")
    panel.reset_choices()
    assert "Refined" in front_ends.run_panel(panel)
    assert viewer.layers[-1].save(str(output_path), plugin="delineo")


def run_window(front_ends, image_path, mask_path, output_path):
    user = front_ends.user
    user.open_paths(image_path, mask_path)
    user.window.action_registry["refine"].trigger()
    user.wait_until_idle()
    user.press_keys("Return")
    front_ends.run_command("export", image_path, "--project", user.directory, "-o", output_path)


@pytest.mark.parametrize("run_front_end", [run_command, run_napari])
def test_front_end_matches_api(front_ends, paths, run_front_end):
    image_path, mask_path, output_path = paths
    expected = run_api(image_path, mask_path)
    assert list(expected.pixel_counts) == ["Tumour"] and expected.provenance.has_unreviewed_output
    assert expected.mask_digests != snapshot_file(mask_path, image_path).mask_digests
    run_front_end(front_ends, *paths)
    assert snapshot_file(output_path, image_path) == expected


def test_window_matches_api_but_records_a_confirmed_preview_as_an_edit(front_ends, paths):
    image_path, mask_path, output_path = paths
    run_window(front_ends, *paths)
    actual = snapshot_file(output_path, image_path)
    assert actual == replace(run_api(image_path, mask_path), provenance=actual.provenance)
    assert actual.provenance.is_edited and not actual.provenance.has_unreviewed_output
