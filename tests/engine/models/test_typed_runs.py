"""A model that types the nuclei that it outlines."""

import json
from collections import Counter

from shared_data import DATA, needs_shared


@needs_shared
def test_segment_gives_nuclei_with_types_and_the_project_keeps_them(delineo, tmp_path):
    def types_in(path):
        features = json.loads(path.read_text("utf-8"))["features"]
        return Counter(each["properties"]["classification"]["name"] for each in features)

    image = DATA / "nuclei/consep/images/train_13.jpg"  # 721 of its 749 nuclei are epithelial.
    actual, stored = tmp_path / "found.geojson", tmp_path / "kept.geojson"
    delineo("segment", image, "--model", "nuclei-types", "--mpp", 0.25, "--out", actual)
    delineo("export", image, "--out", stored)
    types = types_in(actual)
    assert types["Epithelial"] > 0.8 * types.total() > 200
    assert types_in(stored) == types
