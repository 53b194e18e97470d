import numpy as np
import pytest

from delineo_engine.core.volumes.segment import Segment
from delineo_engine.io.images.open_volume import open_volumes
from delineo_engine.models.inference.volume_region import is_truncated
from delineo_engine.models.registry import load_model
from phantoms import AXIS_ORDERS_AND_FLIPS, make_geometry, make_noise, write_nifti
from shared_data import DATA, needs_shared


def drag_voxels(user, plane_name, *voxels):
    view = user.view.planes[plane_name]
    user.drag_mouse(view.canvas, *(view.plane.convert_voxel_to_world(voxel) for voxel in voxels))


@pytest.mark.parametrize("axes", AXIS_ORDERS_AND_FLIPS[5::21])
def test_every_face_of_the_box_follows_its_handle(user, tmp_path, axes):
    user.open_paths(
        write_nifti(
            tmp_path / "a.nii", make_noise((40, 40, 40)), make_geometry(40, axes, (1, 1, 1))
        )
    )
    names = {view.plane.axis: name for name, view in user.view.planes.items()}
    user.press_keys("Q")
    drag_voxels(user, names[0], (20, 14, 14), (20, 26, 26))
    assert (user.editor.region, user.editor.roi.estimated_axis) == (np.s_[14:27, 14:27, 14:27], 0)
    for axis in range(3):
        for start, end in ((13.5, 7.5), (26.5, 32.5)):
            path = np.full((2, 3), 20.0)
            path[:, axis] = start, end
            drag_voxels(user, names[(axis + 1) % 3], *path)
    assert (user.editor.region, user.editor.roi.estimated_axis) == (np.s_[8:33, 8:33, 8:33], None)
    user.press_keys("M")
    drag_voxels(user, names[0], (20, 12, 7.5), (20, 12, 39))
    assert user.editor.region == np.s_[8:33, 8:33, 32:33]
    user.press_keys("Q")
    drag_voxels(user, names[0], (20, 1, 1), (20, 5, 5))
    assert (user.editor.region, user.editor.roi.estimated_axis) == (np.s_[18:23, 1:6, 1:6], 0)


@needs_shared
def test_model_requires_confirmed_roi_depth_and_rerun_replaces_output(user):
    truth = open_volumes(DATA / "mri/sarcoma_t1/labels/STS_001.nii.gz")[0].voxels.read_all() > 0
    low, high = np.argwhere(truth).min(axis=0) - 2, np.argwhere(truth).max(axis=0) + 2
    user.open_paths(DATA / "mri/sarcoma_t1/images/STS_001.nii.gz")
    editor, chooser = user.editor, user.window.segment_panel.model_combo
    chooser.setCurrentIndex(chooser.findText(load_model("sarcoma-mri").card.title))
    user.press_keys("Q")
    drag_voxels(user, "Axial", low, high)
    user.press_keys("R")
    assert "only an estimate" in user.pop_error()
    user.press_keys("Return", "R")

    def read_mask():
        return editor.annotation.masks.read_mask(editor.label_class.id, editor.annotation.whole_box)

    first_mask = read_mask()
    centre = np.array([(span.start + span.stop - 1) / 2 for span in editor.region])
    drag_voxels(user, "Coronal", (editor.region[0].stop - 0.5, *centre[1:]), centre)
    user.press_keys("R")
    assert first_mask.sum() > first_mask[editor.region].sum()
    assert read_mask().sum() == read_mask()[editor.region].sum() > 0
    assert "Tumour is cropped at a face" in user.window.central_widget.message.text()


@pytest.mark.parametrize(
    ("start", "stop", "expected"), [(0, 40, False), (8, 33, False), (15, 40, True), (0, 25, True)]
)
def test_truncation_requires_a_box_face_inside_the_mask(start, stop, expected):
    sphere = ((np.indices((40, 40, 40)) - 20) ** 2).sum(axis=0) <= 12**2
    region = np.s_[start:stop, 0:40, 0:40]
    segment = Segment("Tumour", None, region, sphere[region])
    assert is_truncated(segment, region, sphere.shape) == expected


def test_volume_border_is_not_a_truncation():
    region = np.s_[0:4, 0:4, 0:4]
    segment = Segment("Liver", None, region, np.ones((4, 4, 4), bool))
    assert not is_truncated(segment, region, (4, 4, 4))
