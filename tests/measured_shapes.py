"""Shapes whose sizes are known, and studies and slides that hold them."""

import numpy as np
import shapely

from delineo_engine.core.label_class import ClassCategory
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.tile_grid import TileGrid
from delineo_engine.io.images.opening import open_image
from delineo_engine.io.images.synthetic_slide import write_pyramid
from delineo_engine.storage.run_settings import RunSettings
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from phantoms import make_geometry, write_dicom_series

SHAPE = (14, 70, 100)
PINK, GLASS = (215, 140, 190), (240, 240, 240)


def create_ellipsoid_mask(geometry, shape, centre_zyx, radii_lps, degrees=0):
    """Placed in the patient, and turned about the head-to-foot axis."""
    points = geometry.index_to_lps(np.moveaxis(np.indices(shape), 0, -1))
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    own = (points - geometry.index_to_lps(centre_zyx)) @ [[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]
    return ((own / radii_lps) ** 2).sum(axis=-1) <= 1


def paint_mask(annotation, mask, name="Tumour", erase=False):
    label = annotation.classes.get_or_create_class("volume", name)
    annotation.paint_voxels(
        "erase" if erase else "paint", label.id, annotation.whole_box, mask, erase
    )


def add_model_run(annotation, mask, name="Tumour", kind="lesion"):
    """As a model's run."""
    label, box = annotation.classes.get_or_create_class("volume", name), annotation.whole_box
    annotation.classes.set_category(label.id, ClassCategory(kind))
    settings = {"box": [(0, side) for side in mask.shape], "kind": kind}
    run = annotation.runs.start_run("finder", "1a2b", label.id, RunSettings(**settings))
    annotation.runs.add_results(
        run, annotation.masks.encode_run_chunks(label.id, box, mask), complete=True
    )


def create_study(project, directory, spheres, geometry=None, **attributes):
    """A CT of 40 HU with a ball of 100 HU drawn for each centre and radius."""
    geometry = geometry or make_geometry(SHAPE[0])
    mask = np.zeros(SHAPE, bool)
    for centre, radius in spheres:
        mask |= create_ellipsoid_mask(geometry, SHAPE, centre, radius)
    write_dicom_series(directory, np.where(mask, 100, 40), geometry, **attributes)
    annotation = VolumeAnnotation(project, open_image(directory))
    paint_mask(annotation, mask)
    return annotation


def create_half_glass_slide(project, path):
    """1,600 x 800 pixels of 0.5 microns. The left half, 0.16 mm², is tissue."""
    rgb = np.full((800, 1600, 3), GLASS, np.uint8)
    rgb[:, :800] = PINK
    write_pyramid(path, rgb, 0.5)
    return SlideAnnotation(project, open_image(path))


def run_lattice(annotation, area, max_tile_count=None):
    """A model's run that finds a disc of radius 6 every 40 pixels of the tissue."""
    tiles = TileGrid((400, 400))
    settings = {"area": area.wkb_hex, "grid": [tiles.step_xy, (0, 0)]}
    run = annotation.runs.start_run("lattice", "9f8e", 1, RunSettings(**settings))
    wanted = tiles.list_tiles_in_bounds(area.buffer(-1).bounds)
    for tile in wanted[:max_tile_count]:
        centres = np.mgrid[20:400:40, 20:400:40].reshape(2, -1).T + tiles.get_tile_bounds(tile)[:2]
        centres = centres[(centres[:, 0] < 800) & shapely.contains_xy(area, centres)]
        found = Nuclei.from_geometries(shapely.buffer(shapely.points(centres), 6))
        annotation.nuclei.add_run_tile(run, tile, found, tile == wanted[-1])
