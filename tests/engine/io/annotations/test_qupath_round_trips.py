"""QuPath GeoJSON attributes round-trip through `convert`, and through import and export."""

import gzip
import json
import uuid
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import shapely
from shapely.geometry import mapping, shape

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.editing import slide_nuclei_edits, slide_region_edits
from delineo_engine.editing.exchange import export_file, import_file
from delineo_engine.io.annotations.slides.files import read_slide_labels, write_slide_labels
from delineo_engine.io.annotations.slides.registry import is_outline_file
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.measurement.file_grading import read_cores


def make_feature(geometry, object_type="annotation", *, z=0, **properties):
    members = {"plane": {"c": -1, "z": z, "t": 0}} if z else {}
    return {
        "type": "Feature",
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{geometry.wkt} {z} {object_type}")),
        "geometry": json.loads(json.dumps(mapping(geometry))) | members,
        "properties": {"objectType": object_type, **properties},
    }


def make_cell(rng, x, y, z=0):
    nucleus = shapely.set_precision(shapely.Point(x, y).buffer(rng.uniform(3, 5), 3), 0.25)
    cell = make_feature(
        shapely.box(x - 9, y - 9, x + 9, y + 9),
        "cell",
        z=z,
        name=f'Cell "{x}"\né',
        classification={"name": str(rng.choice(["Tumor: Positive", "Immune"])), "color": [9, 9, 9]},
        measurements={"Area µm^2": rng.uniform(), "Zero": 0, "Undefined": "NaN"},
    )
    return cell | {"nucleusGeometry": make_feature(nucleus, z=z)["geometry"]}


def make_hierarchy(rng):
    cells = [make_cell(rng, x, int(rng.integers(30, 600))) for x in range(30, 700, 25)]
    spot = make_feature(shapely.box(1, 1, 3, 3), "detection", color=[1, 2, 3])
    cells[0]["properties"]["childObjects"] = [spot]
    region = make_feature(
        shapely.box(10, 10, 700, 650) - shapely.box(300, 300, 320, 320),
        name="Région",
        classification={"name": "Tumor", "color": [200, 0, 0]},
        isLocked=True,
        metadata={"ANNOTATION_DESCRIPTION": "NaN and Infinity"},
        childObjects=[*cells[:20], make_cell(rng, 50, 50, z=2)],
    )
    core = make_feature(shapely.Point(400, 350).buffer(340), "tmaCore", name="A-1", isMissing=False)
    core["geometry"]["isEllipse"] = True
    core["properties"] |= {"measurements": {"Count": 20}, "childObjects": [region]}
    parts = [
        shapely.box(750, 5, 800, 50),
        shapely.LineString([(5, 5), (9, 9)]),
        shapely.Point(1, 2),
    ]
    return [
        core,
        *cells[20:],
        make_feature(shapely.GeometryCollection(parts), name="Collection"),
        make_feature(shapely.MultiPoint([(5, 6), (7, 8)])),
        make_feature(shapely.box(0, 0, 64, 64), "tile", measurements={"Mean": 0.5}),
        make_feature(shapely.box(0, 0, 64, 64), z=1, childObjects=[make_cell(rng, 20, 20, z=1)]),
    ]


def index_features(features, parent_id=None):
    """Flatten a hierarchy by id, without the source that Delineo adds."""
    indexed = {}
    for feature in features:
        properties = dict(feature["properties"])
        indexed |= index_features(properties.pop("childObjects", []), feature["id"])
        metadata = {k: v for k, v in properties.pop("metadata", {}).items() if k != "source"}
        assert feature["id"] not in indexed
        indexed[feature["id"]] = {**feature, "properties": properties}, metadata, parent_id
    return indexed


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


def read_features(path):
    return json.loads(path.read_text())["features"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("route", ["convert", "project"])
def test_every_attribute_round_trips(delineo, annotation, tmp_path, seed, route):
    features = make_hierarchy(np.random.default_rng(seed))
    if seed == 2:
        root = {"objectType": "root", "childObjects": features}
        features = [{"type": "Feature", "id": "root", "geometry": None, "properties": root}]
    source, output = write_json(tmp_path / "a.geojson", features), tmp_path / "b.geojson"
    if route == "convert":
        warnings = delineo("convert", source, "--out", output, "--json").json["warnings"]
    else:
        warnings = import_file(annotation, source)
        assert "already has: 33." in import_file(annotation, source)[-1]
        export_file(annotation, output, False)
        assert [annotation.history.undo() for _ in range(2)] == ["import", None]
    assert index_features(read_features(output)) == index_features(features)
    assert len(warnings) == 2
    assert warnings[0].endswith("not shown: 1.") and warnings[1].endswith("keep: 3.")


def test_bounds_offset_round_trips_for_cell_and_nucleus(tmp_path, slide_path):
    slide = replace(open_slide(slide_path), bounds_origin_xy=(100, 50))
    features = make_hierarchy(np.random.default_rng(0))[1:]
    labels, _ = read_slide_labels(write_json(tmp_path / "a.json", features), slide)
    write_slide_labels(tmp_path / "b.json", labels, slide, overwrite=False)
    assert index_features(read_features(tmp_path / "b.json")) == index_features(features)


def test_one_plane_is_read_and_xml_export_counts_omitted_objects(tmp_path):
    features = [make_feature(shapely.box(0, 0, 10 * z, 10), z=z) for z in (4, 3, 5)]
    labels, warnings = read_slide_labels(write_json(tmp_path / "a.json", features), None)
    assert [item.geometry.area for item in labels.shapes] == [300]
    assert "z=3" in warnings[0]
    attributes, hidden = write_slide_labels(tmp_path / "a.xml", labels, None, overwrite=False)
    assert attributes.endswith("without them: 1.") and hidden.endswith("Omitted: 2.")


def test_shapes_added_to_an_imported_plane_stay_visible_after_export(annotation, tmp_path):
    feature = make_feature(shapely.box(0, 0, 50, 50), z=3)
    assert import_file(annotation, write_json(tmp_path / "a.json", [feature])) == []
    class_id = annotation.classes.get_or_create_class("region", "Stroma").id
    slide_region_edits.paint_region(annotation, shapely.box(100, 100, 150, 150), class_id)
    export_file(annotation, tmp_path / "b.json", False)
    labels, warnings = read_slide_labels(tmp_path / "b.json", None)
    assert (len(labels.shapes), warnings) == (2, [])


def test_reclassified_cell_keeps_its_attributes_and_a_reshaped_one_does_not(annotation, tmp_path):
    rng = np.random.default_rng(0)
    cells = [make_cell(rng, x, 50) for x in (50, 100, 150)]
    parent = make_feature(shapely.box(0, 0, 200, 100), childObjects=cells)
    import_file(annotation, write_json(tmp_path / "a.json", [parent]))
    first, third = (annotation.nuclei.query_bounds((x, 50, x, 50)) for x in (50, 150))
    slide_nuclei_edits.reclassify_nuclei(
        annotation, first, annotation.classes.get_or_create_class("nucleus", "B").id
    )
    slide_nuclei_edits.erase_nuclei(annotation, shapely.box(100, 0, 110, 100))
    slide_nuclei_edits.delete_nuclei(annotation, third)
    export_file(annotation, tmp_path / "b.json", False)
    reshaped, parent = read_features(tmp_path / "b.json")
    (reclassified,) = parent["properties"]["childObjects"]
    assert reclassified["id"] == cells[0]["id"]
    assert reclassified["properties"]["classification"]["name"] == "B"
    assert reclassified["properties"]["measurements"] == cells[0]["properties"]["measurements"]
    assert "measurements" not in reshaped["properties"] and "id" not in reshaped


def test_split_region_keeps_one_id_and_its_plane_and_loses_its_measurements(annotation, tmp_path):
    feature = make_feature(shapely.box(0, 0, 90, 50), z=2, measurements={"Area": 4500})
    import_file(annotation, write_json(tmp_path / "a.json", [feature]))
    slide_region_edits.erase_regions(annotation, shapely.box(40, -5, 50, 60))
    export_file(annotation, tmp_path / "b.json", False)
    parts = read_features(tmp_path / "b.json")
    assert [item.get("id") for item in parts] == [feature["id"], None]
    assert [item["geometry"]["plane"]["z"] for item in parts] == [2, 2]
    assert not any("measurements" in item["properties"] for item in parts)


def test_refine_keeps_ids_names_and_classes_and_drops_measurements(delineo, slide_path, tmp_path):
    rng = np.random.default_rng(0)
    cells = [make_cell(rng, x, 50) for x in (50, 100)]
    parent = make_feature(
        shapely.box(10, 10, 200, 100),
        classification={"name": "Tumor", "color": [200, 0, 0]},
        measurements={"Area": 1},
        childObjects=cells,
    )
    source, output = write_json(tmp_path / "a.json", [parent]), tmp_path / "b.json"
    assert delineo("refine", slide_path, source, "--out", output).exit_code == 0
    expected, actual = index_features([parent]), index_features(read_features(output))
    assert actual.keys() == expected.keys()
    for key, (feature, _, parent_id) in expected.items():
        del feature["properties"]["measurements"]
        assert (actual[key][0]["properties"], actual[key][2]) == (feature["properties"], parent_id)


def test_legacy_types_and_non_finite_measurements_are_converted(delineo, tmp_path):
    core = make_feature(shapely.box(0, 0, 900, 900)) | {"id": "TMACoreObject"}
    core["properties"] = {"measurements": {"a": float("nan"), "b": -float("inf")}}
    delineo("convert", write_json(tmp_path / "a.json", core), "--out", tmp_path / "b.json")
    (actual,) = read_features(tmp_path / "b.json")
    assert "id" not in actual
    assert actual["properties"] == {
        "objectType": "tmaCore",
        "measurements": {"a": "NaN", "b": "-Infinity"},
    }


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", ["a.geojson.gz", "a.gz", "a.zip", "a.txt", "a.xml", "a"])
def test_content_selects_the_reader(delineo, tmp_path, name):
    content = json.dumps([make_feature(shapely.box(10, 10, 50, 40))]).encode()
    if (path := tmp_path / name).suffix == ".zip":
        write_zip(path, {"export/a.geojson": content, "__MACOSX/._a.geojson": b"\0"})
    else:
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    compressed, merged = tmp_path / "b.geojson.gz", tmp_path / "c.geojson"
    assert delineo("convert", path, "--out", compressed, "--json").json["warnings"] == []
    (actual,) = json.loads(gzip.decompress(compressed.read_bytes()))["features"]
    assert shape(actual["geometry"]).area == 1200
    assert delineo("merge", path, compressed, "--out", merged).exit_code == 0
    assert [shape(item["geometry"]).area for item in read_features(merged)] == [1200]


def test_zip_reports_skipped_members_and_is_rejected_if_ambiguous(tmp_path):
    content = json.dumps([make_feature(shapely.box(10, 10, 50, 40))])
    path = write_zip(tmp_path / "a.zip", {"a.geojson": content, "notes.txt": ""})
    assert read_slide_labels(path, None)[1] == ["Read a.geojson, and skipped notes.txt."]
    with pytest.raises(DelineoError, match=r"contains a\.geojson, b\.geojson"):
        read_slide_labels(write_zip(path, {"a.geojson": content, "b.geojson": content}), None)
    assert not is_outline_file(write_zip(path, {"IM1": bytes(200), "series.xml": "<a/>"}))


def test_truncated_gzip_file_is_rejected(tmp_path):
    content = json.dumps(make_hierarchy(np.random.default_rng(0))).encode()
    (path := tmp_path / "a.geojson.gz").write_bytes(gzip.compress(content)[:-4])
    with pytest.raises(DelineoError, match="cut off"):
        read_slide_labels(path, None)


def test_skipped_items_are_counted(tmp_path):
    valid = make_feature(shapely.box(0, 0, 9, 9))
    flat = {**valid, "geometry": {"type": "Polygon", "coordinates": [[[0, 0], [5, 5]]]}}
    features = [valid, {**valid, "geometry": None}, flat, flat, None]
    labels, warnings = read_slide_labels(write_json(tmp_path / "a.json", features), None)
    assert len(labels.shapes) == 1
    assert warnings == [
        "Skipped features with no geometry: 1.",
        "Skipped polygons with no area: 2.",
        "Skipped items that are not GeoJSON features: 1.",
    ]
    assert "no outlines" in read_slide_labels(write_json(tmp_path / "a.json", []), None)[1][0]


def test_header_is_found_after_the_features(tmp_path):
    header = {"models": ["nuclei 1"], "review": "not reviewed"}
    document = {"features": [make_feature(shapely.box(0, 0, 9, 9))], "delineo": header}
    labels, _ = read_slide_labels(write_json(tmp_path / "a.json", document), None)
    assert labels.provenance.has_unreviewed_output


def test_holds_nuclei_applies_to_annotations_only_if_there_is_no_detection(tmp_path):
    features = [make_feature(shapely.box(x, 0, x + 9, 9)) for x in (0, 20)]
    labels, _ = read_slide_labels(write_json(tmp_path / "a.json", features), None, "nuclei")
    assert (len(Nuclei.concatenate_batches(labels.nuclei)), labels.shapes) == (2, [])
    features.append(make_feature(shapely.box(1, 1, 3, 3), "detection"))
    labels, _ = read_slide_labels(write_json(tmp_path / "a.json", features), None, "nuclei")
    assert (len(Nuclei.concatenate_batches(labels.nuclei)), len(labels.shapes)) == (1, 2)


def test_size_of_a_file_is_not_limited(tmp_path, slide_path):
    slide = open_slide(slide_path)
    source = write_json(tmp_path / "a.json", [make_feature(shapely.box(0, 0, 9, 9))])
    path = tmp_path / "a.tif"
    write_slide_labels(path, read_slide_labels(source, slide)[0], slide, overwrite=False)
    with path.open("rb+") as file:
        file.truncate(3 << 30)  # Sparse.
    assert [item.geometry.area for item in read_slide_labels(path, slide)[0].shapes] == [81]
    path.unlink()


def test_only_tma_cores_are_cores_for_grading(tmp_path):
    path = write_json(tmp_path / "a.json", make_hierarchy(np.random.default_rng(0)))
    cores, warnings = read_cores(path, None)
    assert [core.name for core in cores] == ["A-1"]
    assert any("other planes" in warning for warning in warnings)
