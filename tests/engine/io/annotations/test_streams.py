"""Streaming readers give the same result for any chunk or block size."""

import json

import numpy as np
import pytest
import shapely
import tifffile

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.labels import ClassTable, SlideLabels
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.io.annotations.slides import (
    json_stream,
    label_image_reader,
    nuclei_builder,
    xml_outline,
)
from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.images.open_slide import open_slide


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK_SIZE", 7)
    monkeypatch.setattr(label_image_reader, "_BLOCK_PX", 16)
    for module in (nuclei_builder, xml_outline):
        monkeypatch.setattr(module, "NUCLEI_BATCH_SIZE", 3)


def make_random_value(rng, depth):
    kind = rng.integers(5 if depth else 3)
    if kind < 3:
        text = "".join(rng.choice([*'a"\\é]},\n\U0001f52c ', "NaN"], rng.choice([2, 300])))
        return [text, rng.choice([rng.normal(), np.nan, np.inf, -np.inf]), None][kind]
    members = [make_random_value(rng, depth - 1) for _ in range(rng.integers(6))]
    return members if kind == 3 else {f"k{n}": member for n, member in enumerate(members)}


@pytest.mark.parametrize("seed", range(12))
def test_json_stream_matches_json_loads_and_rejects_truncation(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "a.json"
    document = [{"value": make_random_value(rng, 4)} for _ in range(9)]
    text = json.dumps(document, indent=[None, 90][seed % 2], ensure_ascii=seed > 5)
    path.write_text(text, ["utf-8", "utf-8-sig", "utf-16"][seed % 3])
    assert read_items(path) == json.loads(text, parse_constant=str)
    path.write_text(text[: rng.integers(len(text))], "utf-8")
    with pytest.raises(DelineoError, match="cut off"):
        read_items(path)


def read_items(path):
    return list(json_stream.FeatureStream(AnnotationSource.from_path(path), "delineo"))


def make_detection(points, **properties):
    geometry = {"type": "Polygon", "coordinates": [points]}
    stated = {"objectType": "detection", **properties}
    return {"type": "Feature", "geometry": geometry, "properties": stated}


def make_square(x, side=10):
    return [[x, 0], [x + side, 0], [x + side, side], [x, side], [x, 0]]


def read_features(tmp_path, features, **options):
    (tmp_path / "a.geojson").write_text(json.dumps({"features": features}))
    labels, warnings = read_slide_labels(tmp_path / "a.geojson", None, **options)
    return Nuclei.concatenate_batches(labels.nuclei), labels.shapes, warnings


def test_invalid_detection_rings_are_repaired_in_order(tmp_path):
    rings = [
        make_square(0),
        make_square(20)[:-1],
        [[*point, 7] for point in make_square(40)],
        [[60, 0], [70, 10], [70, 0], [60, 10], [60, 0]],
        [[80, 0], [85, 0], [90, 0], [80, 0]],
        make_square(100, side=600),
    ]
    children = [make_detection(make_square(x)) for x in range(200, 400, 20)]
    parent = make_detection(
        make_square(0, side=900), objectType="annotation", childObjects=children
    )
    nuclei, shapes, warnings = read_features(tmp_path, [*map(make_detection, rings), parent])
    assert warnings == [
        "Skipped polygons with no area: 1.",
        "Outlines whose third coordinate was dropped: 1.",
    ]
    assert nuclei.boxes[:, 0].tolist() == [0, 20, 40, 60, *range(200, 400, 20)]
    assert nuclei.areas.tolist() == [100, 100, 100, 50, *[100] * 10]
    assert [shape.geometry.area for shape in shapes] == [600**2, 900**2]


@pytest.mark.parametrize("x, cause", [(float("inf"), "infinite"), (2**32 / 100, "beyond")])
def test_nucleus_with_out_of_range_coordinate_is_rejected(tmp_path, x, cause):
    with pytest.raises(DelineoError, match=cause):
        read_features(tmp_path, [make_detection(make_square(0)), make_detection(make_square(x))])


def test_cells_are_read_as_nuclei_with_optional_attributes(tmp_path):
    cell = make_detection(make_square(0, side=30), objectType="cell", measurements={"Area": 900})
    cell["nucleusGeometry"] = make_detection(make_square(5))["geometry"]
    nuclei, shapes, warnings = read_features(tmp_path, [cell] * 5)
    assert (nuclei.areas.tolist(), shapes, warnings) == ([100] * 5, [], [])
    assert json.loads(nuclei.attributes[4])["measurements"] == {"Area": 900}
    nuclei, _, _ = read_features(tmp_path, [cell] * 5, keep_attributes=False)
    assert (nuclei.areas.tolist(), nuclei.attributes) == ([100] * 5, None)


@pytest.mark.parametrize("suffix", [".geojson", ".xml"])
def test_nuclei_with_and_without_holes_round_trip(tmp_path, suffix):
    classes, path = ClassTable(), tmp_path / f"a{suffix}"
    centres = shapely.points(np.arange(20) * 30.25, 15)
    expected = shapely.set_precision(shapely.buffer(centres, 9, quad_segs=2), 0.25)
    expected[::3] = shapely.difference(
        expected[::3], shapely.buffer(centres[::3], 2, cap_style="square")
    )
    class_ids = np.resize([classes.get_or_create_id("nucleus", name) for name in "ab"], 20)
    labels = SlideLabels(classes.by_id, [], [Nuclei.from_geometries(expected, class_id=class_ids)])
    write_slide_labels(path, labels, None, overwrite=False)
    actual = Nuclei.concatenate_batches(read_slide_labels(path, None)[0].nuclei)
    actual = actual.select_by_index(np.argsort(actual.centres[:, 0]))
    assert shapely.equals(actual.to_geometries(), expected).all()
    assert actual.areas == pytest.approx(shapely.area(expected))
    assert actual.records["class_id"].tolist() == class_ids.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_nuclei_spanning_label_image_blocks_are_merged(tmp_path, seed):
    rng, instances = np.random.default_rng(seed), np.zeros((70, 90), np.uint32)
    for value, (y, x, height, width) in enumerate(rng.integers(1, (70, 90, 25, 25), (60, 4))):
        instances[y : y + height, x : x + width] = 1000 * value
    tifffile.imwrite(tmp_path / "a.tif", instances)
    slide = open_slide(tmp_path / "a.tif")
    labels, _ = read_slide_labels(tmp_path / "a.tif", slide, "nuclei")
    assert (
        sorted(Nuclei.concatenate_batches(labels.nuclei).records["id"])
        == np.unique(instances)[1:].tolist()
    )
    write_slide_labels(tmp_path / "b.tif", labels, slide, overwrite=False)
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif"), instances)
