import csv
import json

import dask.array
import numpy as np
import openslide
import pytest
import shapely
import tifffile

import delineo
from shared_data import FORMATS, needs_shared


@pytest.fixture(scope="module")
def segmented(slide_path):
    return delineo.segment(delineo.open(slide_path), "nuclei")


def blank(shape=(60, 80), **size):
    return delineo.slide_from_array(np.zeros(shape, np.uint8), **size)


def test_lazy_array_and_file_yield_equal_nuclei(segmented):
    pixels = dask.array.from_array(segmented.image.to_array(), chunks=(200, 300, 3))
    again = delineo.segment(delineo.slide_from_array([pixels, pixels[::2, ::2]], mpp=0.5), "nuclei")
    assert len(segmented) > 100
    assert np.array_equal(again.to_array(), segmented.to_array())


def test_array_file_and_table_use_equal_nucleus_ids(segmented, tmp_path):
    refined = delineo.refine(segmented)
    refined.save(tmp_path / "nuclei.tif")
    labels, measured = refined.to_array(), delineo.measure(refined)
    assert np.array_equal(tifffile.imread(tmp_path / "nuclei.tif"), labels)
    areas = np.bincount(labels.ravel()) * 0.25
    assert all(areas[each["id"]] == pytest.approx(each["area_um2"]) for each in measured.objects)
    measured.save(tmp_path / "nuclei.csv")
    with (tmp_path / "nuclei.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == len(segmented)
    assert "nobody has reviewed" in str(measured)


def test_density_uses_analysed_area(segmented):
    part = delineo.segment(segmented.image, "nuclei", region=(300, 200, 600, 500))
    assert 0.5 < delineo.measure(part).groups[0]["analysed_tissue_mm2"] / 0.15**2 <= 1.01
    assert "Imported" not in str(delineo.measure(part))


def test_edit_modifies_only_changed_nuclei(segmented, tmp_path):
    labels = segmented.to_array()
    assert segmented.edited(labels) is segmented
    labels[labels == 5] = 0
    labels[2:12, 2:12] = 9000
    edited = segmented.edited(labels)
    assert np.array_equal(edited.to_array(), labels)
    before, after = ({o["id"]: o for o in delineo.measure(e).objects} for e in (segmented, edited))
    new = after.pop(9000)
    assert (new["area_um2"], new["source"]) == (25, "drawn or corrected by hand")
    assert after == {number: each for number, each in before.items() if number != 5}
    labels[-5:, -5:] = labels[-5:, :5] = 7
    strokes = {o["id"]: o for o in delineo.measure(segmented.edited(labels)).objects}
    assert strokes[7] == before[7] and strokes[9001]["area_px"] == strokes[9002]["area_px"] == 25
    labels[2:4] = 9000
    with pytest.raises(delineo.DelineoError, match="Nucleus 9000 is over 512"):
        segmented.edited(labels)


def test_classes_keep_their_values_through_a_merge_and_an_edit():
    image, masks = blank(), np.zeros((3, 60, 80), np.uint8)
    for shift, mask in enumerate(masks):
        mask[10:30, 10 + 2 * shift : 40 + 2 * shift], mask[40:50, 5:25] = 7, 3
    names = {7: "Tumour", 3: "Stroma"}
    raters = {
        n: delineo.outlines_from_array(m, image, names=names)
        for n, m in zip("abc", masks, strict=True)
    }
    merged = delineo.merge(raters, method="majority")
    assert merged.outlines.names == names
    assert np.array_equal(merged.outlines.to_array(), np.median(masks, axis=0))
    assert [each["name"] for each in merged.scores[0]["raters"]] == ["a", "b", "c"]
    masks[1, 55:, 70:] = 9
    edited = merged.outlines.edited(masks[1])
    assert edited.names == names | {9: "Label 9"}
    assert np.array_equal(edited.to_array(), masks[1])


def test_overlapping_outlines_split_into_layers(segmented, tmp_path):
    shapes = [(shapely.box(0, 0, 450, 700), "Left"), (shapely.box(400, 0, 500, 50), "Top")]
    both = delineo.combine([segmented, delineo.outlines_from_shapes(shapes, segmented.image)])
    with pytest.raises(delineo.DelineoError, match=r"layers\(\)"):
        both.to_array()
    nuclei, left, top = (np.count_nonzero(each.to_array()) for each in both.layers())
    assert (nuclei, left, top) == (np.count_nonzero(segmented.to_array()), 450 * 700, 100 * 50)
    in_left = sum(each["x_px"] < 450 for each in delineo.measure(segmented).objects)
    counts = {g["region_class"]: g["count"] for g in delineo.measure(both).groups if not g["class"]}
    assert counts["Left"] == in_left


def test_model_regions_remain_unreviewed_after_crf(segmented, tmp_path):
    feature = {
        "type": "Feature",
        "geometry": shapely.box(200, 200, 320, 320).__geo_interface__,
        "properties": {"metadata": {"source": "model, not reviewed"}},
    }
    (tmp_path / "region.geojson").write_text(json.dumps(feature))
    assert delineo.refine(delineo.load(tmp_path / "region.geojson", segmented.image)).is_unreviewed


def test_gigapixel_outlines_are_rasterized_per_chunk():
    image = delineo.slide_from_array(np.broadcast_to(np.uint8(0), (70_000, 90_001)))
    square = shapely.box(80_000, 60_000, 81_280, 61_280)
    outlines = delineo.outlines_from_shapes([(square, "Tumour")], image)
    levels = outlines.pyramid()
    assert levels[0][59_990:60_010, 79_995:80_010].compute().sum() == 100
    assert levels[-1].compute().sum() == (1280 // 128) ** 2
    with pytest.raises(delineo.DelineoError, match="pyramid"):
        outlines.to_array()


@needs_shared
def test_pyramid_matches_openslide_pixels():
    path = FORMATS / "slides/svs_jpeg/cmu-1-small-region.svs"
    image = delineo.open(str(path))
    reference = openslide.OpenSlide(path).read_region((900, 1000), 0, (300, 200)).convert("RGB")
    levels = image.pyramid()
    assert abs(levels[0][1000:1200, 900:1200].compute() - np.asarray(reference, int)).mean() < 1
    assert max(levels[-1].shape) <= 1024
    assert image.spacing == (0.499, 0.499)


def test_missing_pixel_size_omits_microns_and_rejects_segmentation(tissue):
    image = delineo.slide_from_array(tissue[0])
    with pytest.raises(delineo.DelineoError, match="pixel size is unknown"):
        delineo.segment(image, "nuclei")
    first = delineo.measure(delineo.outlines_from_array(tissue[1], image)).objects[0]
    assert (first["area_um2"], first["area_px"]) == (None, (tissue[1] == first["id"]).sum())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: delineo.slide_from_array(np.zeros((5, 6, 7))), "RGB last"),
        (lambda f: blank(mpp=50_000), "not plausible"),
        (lambda f: delineo.outlines_from_array(np.zeros((60, 80)), blank()), "whole numbers"),
        (lambda f: delineo.outlines_from_array(np.zeros((80, 60), int), blank()), "shape"),
        (lambda f: delineo.outlines_from_shapes([(shapely.Point(99, 9), "")], blank()), "outside"),
        (lambda f: delineo.segment(f.image, "nuclei", region=(9, 9, 1, 1)), "lower corner"),
        (lambda f: delineo.segment(f.image, "nuclei", region=(-9, -9, -1, -1)), "outside"),
        (lambda f: delineo.segment(f.image, "liver-ct"), "this is a slide"),
        (lambda f: delineo.segment(blank(), "nuclei", project="p"), "an array"),
        (lambda f: delineo.outlines_from_project(f.image), "no project"),
        (lambda f: delineo.merge([]), "1 to 64"),
        (lambda f: delineo.merge([f, f], method="mean"), "'staple' or 'majority'"),
        (lambda f: delineo.merge([f, f], ignore=0), "Give ignore= another"),
        (lambda f: delineo.segment(delineo.slide_from_array(f.image.to_array()), "nuclei"), "mpp="),
        (lambda f: f.on(blank()), "another image"),
        (lambda f: f.save(f.image.path, overwrite=True), "the image itself"),
        (lambda f: f.save("nuclei.nii.gz"), "must end with"),
        (lambda f: delineo.measure(f).save("nuclei.xlsx"), r"\.csv"),
    ],
)
def test_invalid_input_raises_and_writes_no_file(segmented, call, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(delineo.DelineoError, match=words):
        call(segmented)
    assert not list(tmp_path.iterdir())


def test_replacing_a_file_requires_overwrite_argument(segmented, tmp_path):
    (path := tmp_path / "a.xml").touch()
    with pytest.raises(delineo.DelineoError, match="pass overwrite=True"):
        segmented.save(path)
    segmented.save(path, overwrite=True)
    assert len(delineo.load(path, segmented.image)) == len(segmented)
