from itertools import combinations

import numpy as np
import pytest
from skimage.color import deltaE_ciede2000, rgb2lab

from delineo_engine.core.label_class import PALETTE

# Machado, Oliveira and Fernandes (2009), on linear RGB.
COLOUR_VISION_MATRICES = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
}
HAEMATOXYLIN = "#5a2d82"


def simulate_lab_colour(colour, vision_type):
    linear = (np.array(list(bytes.fromhex(colour[1:]))) / 255) ** 2.2
    return rgb2lab(np.clip(np.dot(COLOUR_VISION_MATRICES[vision_type], linear), 0, 1) ** (1 / 2.2))


@pytest.mark.parametrize("vision_type", COLOUR_VISION_MATRICES)
def test_palette_colours_differ_from_each_other_and_from_haematoxylin(vision_type):
    for one, other in combinations([*PALETTE, HAEMATOXYLIN], 2):
        assert (
            deltaE_ciede2000(
                simulate_lab_colour(one, vision_type), simulate_lab_colour(other, vision_type)
            )
            > 12
        ), (one, other)


def test_a_new_project_takes_its_colours_from_the_palette(project):
    assert {
        each.colour for each in project.label_sets.defaults.get_classes_by_id().values()
    } <= set(PALETTE)
