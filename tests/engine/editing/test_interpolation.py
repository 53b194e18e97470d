import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.editing.interpolation import interpolate_selection, interpolate_structure
from delineo_engine.io.images.opening import open_image
from delineo_engine.lesions.grouping import list_lesions
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from measured_shapes import add_model_run, paint_mask
from phantoms import make_geometry, make_noise, write_nifti

SHAPE = (30, 40, 80)
TUMOUR = 5


@pytest.fixture
def annotation(project, tmp_path):
    path = write_nifti(
        tmp_path / "a.nii", make_noise(SHAPE), make_geometry(SHAPE[0], spacing_xyz=(1, 1, 2))
    )
    return VolumeAnnotation(project, open_image(path))


def make_discs(slices, column=20, radius=8):
    rows, columns = np.ogrid[: SHAPE[1], : SHAPE[2]]
    mask = np.zeros(SHAPE, bool)
    mask[list(slices)] = np.hypot(rows - 20, columns - column) <= radius
    return mask


def read_mask(annotation):
    return annotation.masks.read_mask(TUMOUR, annotation.whole_box)


def test_all_contours_of_one_structure_are_connected_and_nothing_is_stored_before_apply(annotation):
    paint_mask(annotation, make_discs([3, 8, 14]))
    change = interpolate_structure(annotation, TUMOUR, 0, (14, 20, 20))
    assert np.array_equal(read_mask(annotation), make_discs([3, 8, 14]))
    change.apply(annotation)
    assert np.array_equal(read_mask(annotation), make_discs(range(3, 15)))


@pytest.mark.parametrize("column", [20, 60])
def test_two_finished_lesions_are_not_connected(annotation, column):
    paint_mask(annotation, make_discs(range(3, 8)) | make_discs(range(12, 16), column))
    with pytest.raises(DelineoError, match="No contour continues"):
        interpolate_structure(annotation, TUMOUR, 0, (12, 20, column))


@pytest.mark.parametrize(
    "other",
    [
        make_discs([3, 7], 60),
        make_discs(range(3, 25), 60),
        make_discs(range(8, 12)),
        make_discs([1]),
    ],
    ids=["contours beside it", "a lesion in the same slices", "a lesion above it", "far above it"],
)
def test_another_lesion_of_the_class_stays_as_it_is(annotation, other):
    paint_mask(annotation, other | make_discs([16, 20]))
    interpolate_structure(annotation, TUMOUR, 0, (20, 20, 20)).apply(annotation)
    assert np.array_equal(read_mask(annotation), other | make_discs(range(16, 21)))


def test_one_contour_extends_only_the_nearer_of_two_lesions(annotation):
    paint_mask(annotation, make_discs([3, 4, 5, 8, 14, 15]))
    interpolate_structure(annotation, TUMOUR, 0, (8, 20, 20)).apply(annotation)
    assert np.array_equal(read_mask(annotation), make_discs([*range(3, 9), 14, 15]))


def test_corrections_are_connected_within_one_proposed_lesion_only(annotation):
    add_model_run(annotation, make_discs([*range(2, 9), *range(12, 16)], radius=5))
    paint_mask(annotation, make_discs([3, 7, 13]))
    interpolate_structure(annotation, TUMOUR, 0, (7, 20, 20)).apply(annotation)
    assert np.flatnonzero(read_mask(annotation)[:, 20, 27]).tolist() == [3, 4, 5, 6, 7, 13]


def test_a_selection_is_connected_wherever_its_contours_lie(annotation):
    paint_mask(annotation, make_discs([2, 3]) | make_discs([9, 10], 60) | make_discs([20], 60))
    selected = [each for each in list_lesions(annotation) if each.centre_zyx[0] < 20]
    interpolate_selection(annotation, selected, 0).apply(annotation)
    assert np.flatnonzero(annotation.masks.compute_slice_occupancy(TUMOUR, 0)).tolist() == [
        *range(2, 11),
        20,
    ]
    paint_mask(annotation, make_discs([27]), "Cyst")
    with pytest.raises(DelineoError, match="one class"):
        interpolate_selection(annotation, list_lesions(annotation), 0)


def test_contours_in_a_reformatted_view_are_connected(annotation):
    drawn = np.zeros(SHAPE, bool)
    drawn[5:15, [10, 18], 30:45] = True
    paint_mask(annotation, drawn)
    interpolate_structure(annotation, TUMOUR, 1, (8, 18, 35)).apply(annotation)
    assert read_mask(annotation)[5:15, 10:19, 30:45].sum() == read_mask(annotation).sum() == 1350
