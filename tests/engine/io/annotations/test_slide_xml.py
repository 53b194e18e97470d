"""ImageScope, HALO and NDPA files as their programs write them."""

import gzip
from collections import Counter

import numpy as np
import pytest
import shapely

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.images.open_slide import open_slide
from shared_data import FORMATS, needs_shared


def format_region(x, y, side, *, negative=False):
    corners = shapely.get_coordinates(shapely.box(x, y, x + side, y + side))
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in corners)
    return f'<Region Type="0" NegativeROA="{negative:d}"><Vertices>{vertices}</Vertices></Region>'


def write_layers(path, *layers, mpp=""):
    """Each layer is its name and then its regions."""
    elements = (
        f'<Annotation Id="{id}" Name="{name}"><Regions>{"".join(regions)}</Regions></Annotation>'
        for id, (name, *regions) in enumerate(layers, 1)
    )
    path.write_text(f'<Annotations MicronsPerPixel="{mpp}">{"".join(elements)}</Annotations>')
    return path


def sum_areas(labels):
    areas = Counter()
    for shape in labels.shapes:
        areas[labels.classes[shape.class_id].name] += shape.geometry.area
    return areas


def test_unnamed_layers_are_separate_classes(tmp_path):
    regions = [format_region(0, 0, side) for side in (600, 700, 800)]
    layers = [("", regions[0]), ("", regions[1]), ("Layer 2", regions[2]), ("",)]
    labels, _ = read_slide_labels(write_layers(tmp_path / "a.xml", *layers), None)
    assert sum_areas(labels) == {"Layer 1": 600**2, "Layer 2 (2)": 700**2, "Layer 2": 800**2}
    labels, _ = read_slide_labels(write_layers(tmp_path / "a.xml", layers[0], layers[3]), None)
    assert sum_areas(labels) == {"": 600**2}


def test_negative_regions_among_nuclei_are_read_as_nuclei(tmp_path):
    regions = [format_region(11 * index, 0, 12, negative=index % 12 == 5) for index in range(60)]
    hole = format_region(2, 2, 4, negative=True)
    labels, warnings = read_slide_labels(
        write_layers(tmp_path / "a.xml", ("", hole, *regions)), None
    )
    assert Counter(Nuclei.concatenate_batches(labels.nuclei).areas) == {144: 59, 128: 1}
    assert warnings == ["Negative regions outside any region were read as nuclei: 5."]


def test_negative_region_outside_any_region_is_not_of_its_layers_class(tmp_path):
    negatives = [format_region(x, 100, 100, negative=True) for x in (100, 590, 900)]
    island = format_region(120, 120, 10)
    path = write_layers(tmp_path / "a.xml", ("Tumor", format_region(0, 0, 600), *negatives, island))
    labels, warnings = read_slide_labels(path, None)
    assert sum_areas(labels) == {"Tumor": 600**2 - 11_000 + 100, "Negative region": 10_000}
    assert warnings == ["Negative regions outside any region have the class 'Negative region': 1."]


def test_written_hole_does_not_cut_an_overlapping_region(tmp_path):
    classes = ClassTable()
    outlines = [shapely.box(0, 0, 90, 90) - shapely.box(30, 30, 60, 60), shapely.box(40, 0, 99, 99)]
    shapes = [Shape(outline, classes.get_or_create_id("region", "a")) for outline in outlines]
    path = tmp_path / "a.xml"
    write_slide_labels(path, SlideLabels(classes.by_id, shapes, []), None, overwrite=False)
    actual = [shape.geometry for shape in read_slide_labels(path, None)[0].shapes]
    assert shapely.equals(actual, outlines).all()


@pytest.mark.parametrize(
    ("count", "side", "mpp", "holds", "is_nuclei"),
    [
        (1, 30, "", "nuclei", True),
        (12, 30, "", None, False),
        (12, 30, "0.25", None, True),
        (60, 30, "", None, True),
        (60, 30, "", "classes", False),
        (60, 280, "0.25", None, False),
    ],
)
def test_object_kind_is_taken_from_holds_or_inferred_from_size(
    tmp_path, count, side, mpp, holds, is_nuclei
):
    regions = [format_region(300 * index, 0, side) for index in range(count)]
    path = write_layers(tmp_path / "a.xml", ("a", *regions), mpp=mpp)
    labels, _ = read_slide_labels(path, None, holds)
    actual = len(Nuclei.concatenate_batches(labels.nuclei)), len(labels.shapes)
    assert actual == ((count, 0) if is_nuclei else (0, count))


def test_gzipped_halo_file_is_read_and_empty_regions_are_counted(tmp_path):
    text = (
        '<Annotations><Annotation Name="Tumor" LineColor="255"><Regions>'
        '<Region Type="Rectangle" NegativeROA="0"><Vertices><V X="0" Y="0"/><V X="900" Y="10"/>'
        '</Vertices></Region><Region Type="Polygon"/></Regions></Annotation></Annotations>'
    )
    (path := tmp_path / "a.annotations.gz").write_bytes(gzip.compress(text.encode()))
    labels, warnings = read_slide_labels(path, None)
    assert sum_areas(labels) == {"Tumor": 9000}
    assert warnings == ["Skipped regions with no vertices: 1."]


def test_several_z_values_are_reported(tmp_path):
    regions = [format_region(0, 0, 9).replace("<Vertex ", f'<Vertex Z="{z}" ') for z in (0, 2)]
    _, (warning,) = read_slide_labels(write_layers(tmp_path / "a.xml", ("a", *regions)), None)
    assert "2 different Z values" in warning


def test_another_format_with_the_same_root_is_rejected(tmp_path):
    (path := tmp_path / "a.xml").write_text(
        '<annotations><image><box x="1"/></image></annotations>'
    )
    with pytest.raises(DelineoError, match="no <Annotation> layer"):
        read_slide_labels(path, None)


def write_ndpa(path, x, y):
    """`x` and `y` are the position of the scan's centre, in nanometres."""
    corners = [(0, 0), (40_000, 0), (40_000, 20_000), (0, 20_000)]
    points = "".join(f"<point><x>{x + dx}</x><y>{y + dy}</y></point>" for dx, dy in corners)
    contents = {
        "freehand": f"<closed>1</closed><pointlist>{points}</pointlist>",
        "circle": f"<x>{x}</x><y>{y}</y><radius>10000</radius>",
        "pin": f"<x>{x}</x><y>{y}</y>",
        "linearmeasure": f"<x1>{x}</x1><y1>{y}</y1><x2>{x + 3000}</x2><y2>{y + 4000}</y2>",
    }
    states = "".join(
        f"<ndpviewstate><title>{kind}</title><coordformat>nanometers</coordformat><x>7</x><y>7</y>"
        f'<annotation type="{kind}" color="#00FF00">{content}</annotation></ndpviewstate>'
        for kind, content in contents.items()
    )
    path.write_text(f"<annotations>{states}<ndpviewstate/></annotations>")
    return path


@needs_shared
@pytest.mark.parametrize("name", ["a.ndpi.ndpa", "a.xml"])
def test_ndpa_coordinates_are_relative_to_slide_centre(tmp_path, name):
    slide = open_slide(next(FORMATS.glob("slides/ndpi_fluorescence/*.ndpi")))
    path, mpp = write_ndpa(tmp_path / name, 12_538_720, -96_063), 0.228175
    labels, warnings = read_slide_labels(path, slide.with_mpp(1))
    rectangle, circle, pin, ruler = (shape.geometry for shape in labels.shapes)
    assert rectangle.bounds == pytest.approx((1984, 2432, 1984 + 40 / mpp, 2432 + 20 / mpp))
    assert circle.area == pytest.approx(np.pi * (10 / mpp) ** 2, rel=1e-3)
    assert (pin.x, pin.y, ruler.length) == pytest.approx((1984, 2432, 5 / mpp))
    assert (labels.classes[1].name, labels.classes[1].colour) == ("freehand", "#00ff00")
    assert warnings == ["Skipped saved views with no outline: 1."]


def test_ndpa_is_rejected_without_the_position_of_its_scan(delineo, tmp_path, slide_path):
    arguments = "convert", write_ndpa(tmp_path / "a.xml", 0, 0), "--out", tmp_path / "b.geojson"
    assert "on the glass. Name that image with --image" in delineo(*arguments).error_message
    assert "original NDPI slide" in delineo(*arguments, "--image", slide_path).error_message
