"""Annotation files that are dropped on the window."""

import json
import zipfile

import shapely


def make_feature(geometry, z=0, **properties):
    plane = {"plane": {"c": -1, "z": z, "t": 0}}
    geometry = shapely.geometry.mapping(geometry) | plane
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def test_a_zipped_export_is_imported_and_what_is_not_shown_is_reported(user, slide_path, tmp_path):
    cell = make_feature(shapely.box(280, 280, 340, 340), objectType="cell", classification="Immune")
    cell["nucleusGeometry"] = make_feature(shapely.Point(310, 310).buffer(15))["geometry"]
    features = [
        make_feature(shapely.box(100, 100, 500, 450), classification="Tumour", childObjects=[cell]),
        make_feature(shapely.box(550, 100, 800, 450), z=1, classification="Tumour"),
    ]
    with zipfile.ZipFile(path := tmp_path / "objects.zip", "w") as archive:
        archive.writestr("objects.geojson", json.dumps(features))
    user.open_paths(slide_path, path)
    annotation = user.editor.annotation
    assert [shape.geometry.area for shape in annotation.shapes.list_shapes()] == [400 * 350]
    assert len(annotation.nuclei.query_bounds(annotation.slide.bounds)) == 1
    assert (
        "Objects on other planes, which GeoJSON exports keep: 1."
        in user.window.central_widget.message.text()
    )
