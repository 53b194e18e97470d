"""Random edits, model runs, undo, redo and reopening, beside plain arrays that do the same."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from scipy import ndimage

from delineo_engine.core.slides.nuclei import Nuclei, Origin
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.editing import slide_nuclei_edits, slide_region_edits
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.models.registry import Model
from delineo_engine.storage.project import Project
from faults.samples import LIVER, NUCLEUS, STROMA, TUMOUR, load_model_and_runner, open_annotation
from phantoms import make_geometry, make_noise, write_nifti

CELL_PX = 32
"""A slide is a lattice of cells, each with at most one square nucleus in its middle."""
ROWS, COLUMNS = 21, 28
Y, X = (np.indices((ROWS, COLUMNS)) + 0.5) * CELL_PX


def random_box(rng, shape):
    return tuple(slice(*sorted(rng.choice(side + 1, 2, replace=False).tolist())) for side in shape)


def area_of(cells):
    rows, columns = cells
    return shapely.box(*np.array([columns.start, rows.start, columns.stop, rows.stop]) * CELL_PX)


def another_version(name, rng):
    """So that no run is taken for the one before it, resumed."""
    model = Model(load_model_and_runner(name)[0].directory, load_model_and_runner(name)[0].card)
    vars(model)["version"] = str(rng.random())
    return model


class Voxels:
    shape = (37, 90, 70)

    def __init__(self):
        self.proposed, self.hand = np.zeros(self.shape, bool), np.zeros(self.shape, np.int8)

    def apply_random_action(self, work, rng):
        box = random_box(rng, self.shape)
        mask = rng.random(self.hand[box].shape) < 0.7
        if sign := rng.choice([1, -1, 0]):
            work.paint_voxels("paint", LIVER, box, mask, erase=sign < 0)
            self.hand[box][mask] = sign
        else:
            prediction = SimpleNamespace(
                segments=[Segment("", None, box, mask)], uncertain_voxels_zyx=[]
            )
            work.store_run(another_version("liver-ct", rng), prediction, box, crf=False)
            self.proposed &= self.find_retained(box)
            self.proposed[box] = mask

    def find_retained(self, box):
        """The bounding boxes of the hand-corrected components that do not reach into `box`."""
        visible_mask = np.where(self.hand, self.hand > 0, self.proposed)
        labels, _ = ndimage.label(visible_mask, np.ones((3, 3, 3)))
        corrected = labels[(self.hand > 0) | ndimage.binary_dilation(self.hand < 0)]
        boxes, retained = ndimage.find_objects(labels), np.zeros(self.shape, bool)
        for label in np.setdiff1d(corrected, np.append(labels[box], 0)):
            retained[boxes[label - 1]] = True
        return retained

    def assert_matches(self, work):
        expected = np.where(self.hand, self.hand > 0, self.proposed)
        assert np.array_equal(work.masks.read_mask(LIVER, work.whole_box), expected)
        assert np.array_equal(
            work.masks.compute_slice_occupancy(LIVER, 1), expected.any(axis=(0, 2))
        )


class Squares:
    """Each nucleus is known by half its side. In `hand`, -1 is where one was deleted."""

    def __init__(self):
        self.proposed, self.hand = np.zeros((2, ROWS, COLUMNS), int)

    def apply_random_action(self, work, rng):
        cells, action = random_box(rng, X.shape), rng.choice(["add", "delete", "run", "stop"])
        if action == "add":
            at, half = (cells[0].start, cells[1].start), rng.integers(3, 12)
            slide_nuclei_edits.add_nucleus(work, self._squares(at, half), NUCLEUS)
            self.hand[at] = half
        elif action == "delete":
            slide_nuclei_edits.erase_nuclei(work, area_of(cells))
            self.hand[cells][self._shown()[cells] > 0] = -1
        else:
            self._run(work, rng, cells, stop=action == "stop")

    def assert_matches(self, work):
        nuclei, actual = (
            Nuclei.concatenate_batches(list(work.nuclei.iter_batches())),
            np.zeros_like(self.hand),
        )
        columns, rows = (nuclei.centres // CELL_PX).astype(int).T
        actual[rows, columns] = (nuclei.boxes[:, 2] - nuclei.boxes[:, 0]) / 2
        assert np.array_equal(actual, self._shown())
        assert np.array_equal(nuclei.records["origin"] == Origin.HAND, self.hand[rows, columns] > 0)
        assert len(nuclei) == work.nuclei.compute_density().sum() == np.count_nonzero(actual)

    def _shown(self):
        return np.where(self.hand, self.hand.clip(0), self.proposed)

    @staticmethod
    def _squares(at, half):
        return shapely.box(X[at] - half, Y[at] - half, X[at] + half, Y[at] + half)

    def _run(self, work, rng, cells, stop):
        halves = rng.integers(3, 12, X.shape) * (rng.random(X.shape) < 0.3)

        def outlines(tiles):
            for tile in tiles:
                within = (X > 768) == tile[0]  # Where the model's first tile ends on this slide.
                self.proposed[cells][within[cells]] = halves[cells][within[cells]]
                at = within & (halves > 0)
                squares = self._squares(at, halves[at])
                yield tile, Nuclei.from_geometries(list(squares), origin=Origin.MODEL)

        model, runner = another_version("nuclei", rng), load_model_and_runner("nuclei")[1]
        tiles = iter(
            run_slide_model(work, model, runner, area_of(cells), outline_tiles=outlines).nuclei
        )
        next(tiles) if stop else list(tiles)


class Regions:
    def __init__(self):
        self.drawn = {class_id: np.zeros(X.shape, bool) for class_id in (TUMOUR, STROMA)}
        self.proposed_ids, self.erased = np.zeros(X.shape, int), np.zeros(X.shape, bool)

    def apply_random_action(self, work, rng):
        cells, action = random_box(rng, X.shape), rng.choice(["paint", "erase", "run"])
        area, class_id = area_of(cells), int(rng.choice([TUMOUR, STROMA]))
        if action == "paint":
            slide_region_edits.paint_region(work, area, class_id)
            self.drawn[class_id][cells] = True
            if (self.proposed_ids == class_id).any():
                self.proposed_ids[cells] = 0
        elif action == "erase":
            slide_region_edits.erase_regions(work, area)
            self.erased[cells] |= self.proposed_ids[cells] > 0
            self.proposed_ids[cells] = self.drawn[TUMOUR][cells] = self.drawn[STROMA][cells] = 0
        else:
            with work.history.record_step("run"):
                slide_region_edits.propose_regions(
                    work, area, [Shape(area, class_id, origin=Origin.MODEL)]
                )
            self.proposed_ids[cells] = class_id * ~(self.drawn[class_id] | self.erased)[cells]

    def assert_matches(self, work):
        drawn_counts = {class_id: np.zeros(X.shape, int) for class_id in self.drawn}
        proposed_ids = np.zeros(X.shape, int)
        for shape in work.shapes.list_shapes():
            inside = shapely.contains_xy(shape.geometry, X, Y)
            if shape.origin == Origin.MODEL:
                proposed_ids += inside * shape.class_id
            else:
                drawn_counts[shape.class_id] += inside
        assert all(np.array_equal(drawn_counts[each], self.drawn[each]) for each in self.drawn)
        assert np.array_equal(proposed_ids, self.proposed_ids)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [Voxels, Squares, Regions])
def test_random_edit_sequence_matches_reference_arrays(tmp_path, slide_path, kind, seed):
    path = (
        write_nifti(tmp_path / "a.nii", make_noise(Voxels.shape), make_geometry())
        if kind is Voxels
        else None
    )
    rng, project = np.random.default_rng(seed), Project(tmp_path / "project")
    work, states, now = open_annotation(project, path or slide_path), [kind()], 0
    for action in rng.choice(["act", "undo", "redo", "reopen"], 60, p=[0.5, 0.25, 0.15, 0.1]):
        if action == "act":
            step, changed = work.history.get_latest_step_id(), deepcopy(states[now])
            changed.apply_random_action(work, rng)
            changed.assert_matches(work)
            if work.history.get_latest_step_id() != step:
                states[now + 1 :], now = [changed], now + 1
        elif action == "undo":
            assert (work.history.undo() is not None) == (now > 0)
            now = max(now - 1, 0)
        elif action == "redo":
            assert (work.history.redo() is not None) == (now < len(states) - 1)
            now = min(now + 1, len(states) - 1)
        else:
            project.database.close()
            work = open_annotation(project := Project(project.directory), path or slide_path)
        states[now].assert_matches(work)
    project.database.close()
