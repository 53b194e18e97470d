import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from shapely import box
from shapely.geometry import mapping

from shared_data import DATA, needs_shared


def write_mask(path, percentages):
    """Write 20 rows of stroma, then one 100-pixel row per percent of patterns 3, 4 and 5."""
    rows = np.repeat(np.uint8([1, 3, 4, 5]), [20, *percentages])
    Image.fromarray(rows[:, None].repeat(100, axis=1)).save(path)
    return path


def write_regions(path, *regions):
    features = [
        {"type": "Feature", "geometry": mapping(area), "properties": {"classification": name}}
        for name, area in regions
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


@pytest.mark.parametrize(
    ("specimen", "expected"),
    [("biopsy", [3, 5, 4, None]), ("prostatectomy", [3, 4, 2, 5]), ("tma", [3, 4, 2, None])],
)
def test_a_mask_is_graded_by_the_specimens_rule(delineo, tmp_path, specimen, expected):
    mask = write_mask(tmp_path / "mask.png", (60, 37, 3))
    result = delineo("grade", mask, "--specimen", specimen, "--json").json
    assert [result[key] for key in ("primary", "secondary", "grade_group", "minor")] == expected
    assert (result["shares"], result["percent_pattern_4"]) == ({"3": 0.6, "4": 0.37, "5": 0.03}, 37)
    assert result["warnings"] == ["Taken as not tumour: 'Label 1'."]


def test_a_focus_is_measured_across_tiles_at_the_files_own_pixel_size(delineo, tmp_path):
    mask = np.zeros((400, 2300), np.uint8)
    mask[:, :500], mask[:100, 1998:2098] = 3, 5
    path = tmp_path / "mask.tif"
    tifffile.imwrite(path, mask, tile=(256, 256), resolution=(1e4, 1e4), resolutionunit=3)
    command = "grade", path, "--specimen", "biopsy", "--json"
    result = delineo(*command).json
    assert (result["secondary"], result["warnings"]) == (5, [])
    assert result["deciding_focus"]["bounds"] == [1998, 0, 2098, 100]
    assert delineo(*command, "--mpp", 0.9).json["secondary"] == 5
    as_model = delineo(*command, "--mpp", 0.9, "--least-focus", 0.01).json
    assert as_model["too_small"][0]["pattern"] == 5
    assert delineo(*command, "--least-focus", 0.02).json["secondary"] == 3


def test_no_tumour_is_benign(delineo, tmp_path):
    Image.new("L", (50, 50)).save(tmp_path / "m.png")
    benign = write_regions(tmp_path / "r.json", ("Benign", box(0, 0, 600, 600)))
    for path in (tmp_path / "m.png", benign):
        result = delineo("grade", path, "--specimen", "tma", "--json").json
        assert (result["benign"], result["primary"], result["grade_group"]) == (True, None, None)


def test_contours_are_graded_per_core_in_geojson_and_xml(delineo, tmp_path):
    glands = [("GP4", box(20 * n, 500, 20 * n + 10, 510)) for n in range(60)]
    regions = write_regions(tmp_path / "r.geojson", ("G3", box(0, 0, 400, 400)), *glands)
    cores = write_regions(
        tmp_path / "cores.geojson",
        ("Apex", box(0, 0, 200, 450)),
        ("Apex", box(0, 450, 2000, 600)),
        ("Base", box(200, 0, 400, 450)),
        ("Core", box(0, 900, 400, 1000)),
    )
    assert delineo("convert", regions, "--out", tmp_path / "r.xml").exit_code == 0
    for path in (regions, tmp_path / "r.xml"):
        result = delineo("grade", path, "--specimen", "biopsy", "--cores", cores, "--json").json
        scores = {core["name"]: core["score"] for core in result["cores"]}
        assert (scores, result["name"]) == ({"Apex": 7, "Base": 6, "Outline 4": None}, "Apex")
        assert result["percent_pattern_4"] == pytest.approx(100 * 6 / 86, abs=0.01)


def test_nuclei_in_the_file_change_no_grade(delineo, tmp_path):
    path = write_regions(
        tmp_path / "r.geojson", ("G3", box(0, 0, 1000, 940)), ("G4", box(0, 940, 1000, 1000))
    )
    arguments = "grade", path, "--specimen", "tma", "--mpp", 1, "--json"
    expected, document = delineo(*arguments).json, json.loads(path.read_text())
    properties = {"objectType": "detection", "classification": "Stroma"}
    document["features"] += [
        {"type": "Feature", "geometry": mapping(box(x, 950, x + 20, 980)), "properties": properties}
        for x in range(0, 1000, 40)
    ]
    path.write_text(json.dumps(document))
    assert expected["secondary"] == 4 and delineo(*arguments).json == expected


def test_grade_rejects_masks_without_valid_patterns(delineo, tmp_path):
    pixels = np.arange(64 * 64).reshape(64, 64)
    Image.fromarray(np.uint8(pixels > 99) * 255).save(tmp_path / "binary.png")
    Image.fromarray(np.uint16(pixels // 64)).save(tmp_path / "objects.png")
    write_regions(tmp_path / "mixed.geojson", ("Gleason 3+4", box(0, 0, 600, 600)))
    for value in (1, 2, 6):
        Image.fromarray(np.uint8(pixels > 99) * value).save(tmp_path / f"only{value}.png")
    Image.fromarray(np.where(pixels > 99, 7, 3).astype(np.uint8)).save(tmp_path / "seven.png")
    write_mask(tmp_path / "fine.png", (9, 9, 9))
    tifffile.imwrite(
        tmp_path / "n.tif", np.uint32(pixels // 900), description='{"delineo": "nuclei"}'
    )
    for name, options, message in [
        ("binary.png", (), "no Gleason pattern, but has 'Label 255'"),
        *((f"only{value}.png", (), f"but has 'Label {value}'") for value in (1, 2, 6)),
        ("seven.png", (), "'Label 7', which is no Gleason pattern"),
        ("objects.png", (), "63 values"),
        ("mixed.geojson", (), "'Gleason 3+4'"),
        ("n.tif", (), "numbers nuclei"),
        ("absent.png", (), "Cannot find"),
        ("fine.png", ("--mpp", 0), "not plausible"),
        ("fine.png", ("--least-focus", "nan"), "least focus"),
    ]:
        assert (
            message
            in delineo("grade", tmp_path / name, "--specimen", "tma", *options).error_message
        )
    assert "--specimen" in delineo("grade", tmp_path / "fine.png").error_message


@needs_shared
def test_a_real_biopsy_gets_its_published_score(delineo):
    (path,) = (DATA / "prostate/panda-one-slide/original").glob("*_mask.tiff")
    result = delineo("grade", path, "--specimen", "biopsy", "--json").json
    assert (result["primary"], result["secondary"], result["grade_group"]) == (4, 3, 3)
    image = path.with_name(path.name.replace("_mask", ""))
    on_tissue = delineo("grade", path, "--specimen", "biopsy", "--image", image, "--json").json
    assert (on_tissue["grade_group"], on_tissue["shares_of"]) == (3, "tissue")
    assert 0.9 < on_tissue["deciding_focus"]["area_px"] / result["deciding_focus"]["area_px"] <= 1
    mask = tifffile.imread(path)[..., 0]
    foci = np.bincount(ndimage.label(mask == 4)[0][mask == 4])
    assert result["deciding_focus"]["area_px"] == foci.max()
    assert result["shares"]["4"] == pytest.approx(foci.sum() / (mask >= 3).sum(), abs=1e-6)
