import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from delineo_engine.algorithms.metrics.overlap import compute_dice
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.attributes import STRUCTURE_KEY
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.core.slides.shapes import Shape
from delineo_engine.editing import slide_region_edits
from delineo_engine.editing.exchange import export_file, import_file
from delineo_engine.editing.slide_runs import run_slide_model
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.images.open_slide import open_slide
from shared_data import DATA, FORMATS, expected_cases, needs_shared

FILES = {
    f"{directory}/{name}": file
    for directory, case in expected_cases("annotations/").items()
    for name, file in case["files"].items()
    if "by_class" in file
}


def convert_labels(source, out, slide):
    return write_slide_labels(out, read_slide_labels(source, slide)[0], slide, overwrite=True)


def make_feature(geometry, **properties):
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(geometry),
        "properties": properties,
    }


def get_cells(labels):
    for batch in labels.nuclei:
        for index, nucleus in enumerate(batch.to_geometries()):
            attributes = json.loads(batch.attributes[index])
            boundary = shapely.geometry.shape(attributes[STRUCTURE_KEY]["cell"])
            yield Shape(boundary, batch.records["class_id"][index], "", attributes, nucleus)


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


@needs_shared
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("through_geojson", [False, True])
def test_real_annotations_match_expected_values(tmp_path, name, through_geojson):
    path, expected = FORMATS / name, FILES[name]
    if through_geojson:
        convert_labels(path, path := tmp_path / "again.geojson", None)
    labels, _ = read_slide_labels(path, None)
    labels = replace(labels, shapes=[*labels.shapes, *get_cells(labels)])
    assert len(labels.shapes) == expected["object_count"]
    names = [labels.classes[shape.class_id].name for shape in labels.shapes]
    assert Counter(names) == {key: item["objects"] for key, item in expected["by_class"].items()}
    for shape, item in zip(labels.shapes, expected.get("objects", []), strict=False):
        assert shape.geometry.area == pytest.approx(item["area_px2"], rel=1e-4, abs=0.01)
        assert shape.geometry.bounds == pytest.approx(item["bounds_xyxy"], abs=0.01)
        assert shape.name == (item.get("name", shape.name) or "")
        assert shape.geometry.geom_type == item.get("geometry", shape.geometry.geom_type)
        assert list(labels.classes[shape.class_id].rgb) == item.get(
            "class_rgb", list(labels.classes[shape.class_id].rgb)
        )
        assert len(shape.extra_properties.get("measurements", ())) == item.get(
            "measurement_count", 0
        )
        assert (shape.nucleus.area if shape.nucleus else 0) == pytest.approx(
            item.get("nucleus_area_px2", 0), abs=0.01
        )
    for layer in expected.get("layers", []):
        assert (layer["name"], tuple(layer["rgb"])) in [
            (c.name, c.rgb) for c in labels.classes.values()
        ]


@needs_shared
def test_real_xml_of_nuclei_gives_the_published_instance_image(tmp_path):
    xml = next(DATA.glob("nuclei/monuseg/format_samples/*.xml"))
    convert_labels(
        xml, tmp_path / "a.tif", open_slide(DATA / f"nuclei/monuseg/images/{xml.stem}.png")
    )
    actual = tifffile.imread(tmp_path / "a.tif")
    truth = np.asarray(Image.open(DATA / f"nuclei/monuseg/instances/{xml.stem}.png"))
    assert actual.dtype == np.uint32
    assert compute_dice(actual > 0, truth > 0) > 0.99  # They differ on centres that lie on an edge.
    assert len(np.unique(actual)) == pytest.approx(len(np.unique(truth)), abs=1)


@needs_shared
def test_unnamed_layer_takes_its_class_from_its_attribute():
    labels, _ = read_slide_labels(DATA / "nuclei/monusac/format_samples/A9K0_2.xml", None)
    names = [
        labels.classes[item].name
        for item in Nuclei.concatenate_batches(labels.nuclei).records["class_id"]
    ]
    assert Counter(names) == {"Epithelial": 15, "Lymphocyte": 299}


@pytest.mark.parametrize("intermediate_name", ["a.geojson", "a.xml", "a.png", "a.tif"])
def test_ring_island_and_single_pixel_round_trip(tmp_path, slide_path, intermediate_name):
    mask = np.zeros((700, 900), np.uint8)
    mask[400:600, 420:620], mask[450:550, 470:570], mask[490:520, 500:530] = 3, 0, 3
    mask[5, 7], mask[690:, 880:] = 255, 4
    mask[100:130, 100:130] = np.random.default_rng(0).integers(0, 3, (30, 30))
    Image.fromarray(mask).save(tmp_path / "source.png")
    slide = open_slide(slide_path)
    convert_labels(tmp_path / "source.png", tmp_path / intermediate_name, slide)
    convert_labels(tmp_path / intermediate_name, tmp_path / "again.tif", slide)
    assert np.array_equal(tifffile.imread(tmp_path / "again.tif"), mask)


def test_over_65535_instance_ids_round_trip_in_tiff_and_are_rejected_by_png(tmp_path):
    instances = np.zeros((540, 2400), np.uint32)
    instances[::2, ::9] = 1 + np.arange(270 * 267).reshape(270, 267)
    instances[11, 2040:2060] = 4_000_000_000
    tifffile.imwrite(tmp_path / "a.tif", instances)
    slide = open_slide(tmp_path / "a.tif")
    convert_labels(tmp_path / "a.tif", tmp_path / "b.tif", slide)
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif"), instances)
    with pytest.raises(DelineoError, match="65,535"):
        convert_labels(tmp_path / "a.tif", tmp_path / "c.png", slide)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "b.tif"]


def test_qupath_coordinates_are_offset_by_bounds_origin(tmp_path, slide_path):
    slide = replace(open_slide(slide_path), bounds_origin_xy=(100, 50))
    make_square = shapely.box(10, 10, 20, 20)
    source = write_json(
        tmp_path / "a.geojson",
        [make_feature(make_square), make_feature(make_square, objectType="detection")],
    )
    labels, _ = read_slide_labels(source, slide)
    assert (
        labels.shapes[0].geometry.bounds
        == tuple(Nuclei.concatenate_batches(labels.nuclei).boxes[0])
        == (110, 60, 120, 70)
    )
    convert_labels(source, tmp_path / "b.geojson", slide)
    assert [
        item.bounds for item in shapely.from_geojson((tmp_path / "b.geojson").read_text()).geoms
    ] == [make_square.bounds] * 2


def test_export_round_trips_and_import_is_idempotent(annotation, nuclei_model, tmp_path):
    list(run_slide_model(annotation, *nuclei_model).nuclei)
    name = '<b>"Tumeur" & é</b>'
    slide_region_edits.paint_region(
        annotation,
        shapely.box(5, 5, 600, 90),
        annotation.classes.get_or_create_class("region", name).id,
    )
    assert "not been accepted" in export_file(annotation, tmp_path / "a.geojson", False)[0]
    export_file(annotation, tmp_path / "a.xml", False)
    assert name in [
        item.name for item in read_slide_labels(tmp_path / "a.xml", None)[0].classes.values()
    ]
    while annotation.history.undo():
        pass
    for _ in range(2):
        import_file(annotation, tmp_path / "a.geojson")
    export_file(annotation, tmp_path / "b.geojson", False)
    first, second = (
        json.loads((tmp_path / item).read_text())["features"] for item in ("a.geojson", "b.geojson")
    )
    assert sorted(map(json.dumps, first)) == sorted(map(json.dumps, second))
    assert [annotation.history.undo() for _ in range(2)] == ["import", None]


def test_overlapping_classes_are_not_flattened_into_a_label_image(tmp_path, slide_path):
    features = [
        make_feature(shapely.box(0, 0, side, side), classification={"name": f"c{side}"})
        for side in (50, 90)
    ]
    with pytest.raises(DelineoError, match="overlap"):
        convert_labels(
            write_json(tmp_path / "a.geojson", features), tmp_path / "a.png", open_slide(slide_path)
        )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.geojson", '{"type": "FeatureCollection", "features": [{"type": "Fea', "cut off"),
        ("a.geojson", '{"settings": 1}', "no GeoJSON"),
        ("a.geojson", '{"type": "Point", "coordinates": [5000, 5000]}', "outside this image"),
        ("a.geojson", '{"type": "Point", "coordinates": [1e30, 5]}', "beyond any slide"),
        (
            "a.geojson",
            '{"type": "Polygon", "coordinates": [[[0,0],[9,NaN],[9,9],[0,9]]]}',
            "number",
        ),
        ("a.xml", "<Annotations><Annot", "cut off"),
        ("a.xml", "<html/>", "not ImageScope's"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>', "entities"),
        (
            "a.xml",
            '<Annotations><Annotation><Region><Vertex X="left"/></Region>'
            "</Annotation></Annotations>",
            "number",
        ),
        ("a.png", "text", "Expected GeoJSON, XML or a label image"),
        ("a.docx", "text", "none of them"),
    ],
)
def test_invalid_file_is_rejected_and_changes_nothing(annotation, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(DelineoError, match=message):
        import_file(annotation, tmp_path / name)
    assert annotation.history.undo() is None


def test_label_image_of_another_size_or_a_photograph_is_rejected(annotation, slide_path, tmp_path):
    Image.new("L", (300, 200), 1).save(tmp_path / "a.png")
    with pytest.raises(DelineoError, match="300 x 200"):
        import_file(annotation, tmp_path / "a.png")
    with pytest.raises(DelineoError, match="colour image"):
        import_file(annotation, slide_path)
