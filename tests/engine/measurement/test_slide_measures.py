from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage
from shapely import affinity
from skimage.measure import regionprops

from delineo_engine.algorithms.shape_features import measure_outlines
from delineo_engine.algorithms.stains.tissue import find_tissue
from delineo_engine.algorithms.tracing import trace_pixel_outlines
from delineo_engine.core.slides.nuclei import Nuclei
from delineo_engine.editing import slide_nuclei_edits as nuclei
from delineo_engine.editing import slide_region_edits as regions
from delineo_engine.io.images.opening import open_image
from delineo_engine.measurement import records
from delineo_engine.measurement.heat_map import compute_heat_map
from delineo_engine.measurement.slide import SlideMeasurer, measure_labels, measure_slide
from delineo_engine.storage.runs import Verdict
from measured_shapes import create_half_glass_slide, run_lattice
from shared_data import DATA, FORMATS, needs_shared

LATTICE_PER_MM2 = 2500


@pytest.fixture
def slide(project, tmp_path):
    return create_half_glass_slide(project, tmp_path / "half.tif")


def test_an_ellipse_has_its_true_shape_with_unequal_pixels():
    true = affinity.rotate(affinity.scale(shapely.Point(90_000, 50).buffer(1, 64), 9, 4), 30)
    in_pixels = affinity.scale(true, 1 / 0.25, 1 / 0.4, origin=(0, 0))
    (row,) = measure_outlines(Nuclei.from_geometries([in_pixels]), (0.25, 0.4))
    assert row[["area", "perimeter", "major_axis", "minor_axis", "eccentricity"]].item() == (
        pytest.approx((36 * np.pi, true.length, 18, 8, np.sqrt(1 - 16 / 81)), rel=1e-3)
    )


def test_holes_parts_and_islands_count_as_in_shapely():
    disc = shapely.Point(40, 40).buffer
    shapes = [
        disc(20) - disc(9),
        (disc(20) - disc(9)) | disc(3),
        disc(5) | shapely.box(0, 0, 3.5, 4),
    ]
    for each in (shapes, shapely.reverse(shapes)):
        rows = measure_outlines(Nuclei.from_geometries(each))
        assert rows["area"] == pytest.approx(shapely.area(shapes), rel=1e-3)
        assert rows["perimeter"] == pytest.approx(shapely.length(shapes), rel=1e-3)


@needs_shared
def test_real_nuclei_agree_with_scikit_image():
    labels = np.array(Image.open(DATA / "nuclei/consep/instances/test_1.png")).astype(np.int64)
    rows = np.sort(measure_outlines(trace_pixel_outlines(labels)), order="id")
    reference = regionprops(labels)
    assert rows["area"].tolist() == [each.area for each in reference]
    large = rows["area"] > 100
    for column, name, tolerance in [
        ("major_axis", "axis_major_length", 0.01),
        ("minor_axis", "axis_minor_length", 0.05),
        ("perimeter", "perimeter_crofton", 0.16),
    ]:
        expected = np.array([each[name] for each in reference])
        assert rows[column][large] == pytest.approx(expected[large], rel=tolerance)
    assert 0.6 < np.median(rows["circularity"]) < 0.9


def test_density_divides_by_analysed_tissue_area(slide):
    run_lattice(slide, shapely.box(400, 0, 1600, 400))
    nuclei.add_nucleus(slide, shapely.Point(100, 700).buffer(6), 1)
    measures = measure_slide(slide)
    whole = measures.whole_slide
    assert (whole.total.count, whole.total.analysed_count, whole.total.unreviewed_count) == (
        101,
        100,
        100,
    )
    assert whole.tissue_mm2 == pytest.approx(0.04, rel=0.03)
    assert whole.compute_density(whole.total) == pytest.approx(LATTICE_PER_MM2, rel=0.03)
    assert whole.total.means["area"] == pytest.approx(9 * np.pi, rel=0.01)
    assert measures.warnings == ["100 of 101 nuclei are model output that nobody has reviewed."]
    heat = compute_heat_map(measures)
    assert np.nanmean(heat.per_mm2) == pytest.approx(LATTICE_PER_MM2, rel=0.05)
    assert heat.bounds[:2] == (400, 0) and heat.bounds[2] <= 900


def test_incomplete_run_counts_finished_tiles_and_warns(slide):
    measurer = SlideMeasurer(slide)
    for tiles, mm2 in ((1, 0.04), (4, 0.08)):
        run_lattice(slide, slide.whole_area, max_tile_count=tiles)
        measures = measurer.measure()
        assert measures.whole_slide.tissue_mm2 == pytest.approx(mm2, rel=0.03)
        assert "has not finished" in measures.warnings[0]
    run_lattice(slide, slide.whole_area)
    slide.apply_verdict(Verdict.ACCEPTED)
    measures = measurer.measure()
    assert (measures.whole_slide.total.analysed_count, measures.warnings) == (400, [])


def test_regions_hold_each_nucleus_once_and_classes_add_up(slide):
    run_lattice(slide, slide.whole_area)
    tumour, stroma, round_cell = (
        slide.classes.get_or_create_class(*each).id
        for each in (("region", "Tumour"), ("region", "Stroma"), ("nucleus", "Lymphocyte"))
    )
    regions.paint_region(slide, shapely.box(0, 0, 220, 400), tumour)
    regions.paint_region(slide, shapely.box(600, 400, 1000, 800), tumour)
    regions.paint_region(slide, shapely.box(220, 0, 400, 400), stroma)
    nuclei.reclassify_nuclei(slide, slide.nuclei.query_bounds((0, 0, 800, 30)), round_cell)
    measures = measure_slide(slide)
    groups = {group.name: group for group in measures.groups}
    assert {name: group.total.count for name, group in groups.items()} == {
        **{"Whole slide": 400, "Tumour (2 areas)": 100, "Stroma": 50},
        **{"Tumour 1": 50, "Tumour 2": 50},
    }
    assert groups["Tumour 1"].by_class[round_cell].count == 5
    on_the_edge = groups["Tumour 2"]
    assert on_the_edge.region.area == 200 * 200
    assert on_the_edge.compute_density(on_the_edge.total) == pytest.approx(
        LATTICE_PER_MM2, rel=0.05
    )
    assert (
        len(measures.sort_row_indices("area", class_id=round_cell, region=groups["Stroma"].region))
        == 5
    )
    assert measures.rows["class_id"][measures.sort_row_indices("class_id")[0]] == round_cell
    assert compute_heat_map(measures, round_cell).peak_xy[1] < 100


@pytest.mark.parametrize("seed", range(3))
def test_incremental_measurement_equals_full_recomputation(slide, seed):
    rng, measurer = np.random.default_rng(seed), SlideMeasurer(slide)
    edits = [
        lambda area: nuclei.add_nucleus(slide, area.centroid.buffer(9), 1),
        lambda area: nuclei.delete_nuclei(slide, slide.nuclei.query_bounds(area.bounds)),
        lambda area: regions.paint_region(slide, area, 2),
        lambda area: run_lattice(slide, area.envelope),
        lambda area: slide.apply_verdict(Verdict.ACCEPTED, area),
        lambda area: slide.history.undo(),
    ]
    for choice in rng.permutation(18) % len(edits):
        edits[choice](shapely.Point(rng.uniform(210, 590, 2)).buffer(rng.uniform(40, 200)))
        incremental, fresh = measurer.measure(), measure_slide(slide)
        assert list(records.iter_slide_groups(incremental)) == list(
            records.iter_slide_groups(fresh)
        )
        assert incremental.whole_slide.total.count == sum(map(len, slide.nuclei.iter_batches()))


def test_an_edit_measures_only_the_tiles_near_it(slide):
    run_lattice(slide, slide.whole_area)
    measurer = SlideMeasurer(slide)
    before = measurer.measure().tiles
    nuclei.add_nucleus(slide, shapely.Point(1500, 700).buffer(6), 1)
    assert sum(part in before for part in measurer.measure().tiles) >= 2
    watchers = len(slide.nuclei.tile_listeners)
    measurer.close()
    assert len(slide.nuclei.tile_listeners) == watchers - 1


def test_a_files_nuclei_cover_only_the_area_that_they_span(slide):
    run_lattice(slide, shapely.box(0, 0, 400, 800))
    measures = measure_labels(slide.slide, slide.read_labels())
    assert measures.whole_slide.compute_density(measures.whole_slide.total) == pytest.approx(
        LATTICE_PER_MM2, rel=0.06
    )
    assert "the area that they span" in measures.notes[0]


def test_csv_has_union_of_streamed_record_keys(tmp_path):
    rows = ({"a": n} if n < 30_000 else {"b": "last"} for n in range(30_001))
    records.write_records(tmp_path / "a.csv", rows, ["Mind."], overwrite=False)
    lines = (tmp_path / "a.csv").read_text("utf-8-sig").splitlines()
    assert (lines[0], lines[1], lines[-1]) == ("a,b,caution", "0,,Mind.", ",last,Mind.")


def test_no_density_without_a_model_and_no_microns_without_a_pixel_size(slide):
    nuclei.add_nucleus(slide, shapely.box(10, 10, 30, 20), 1)
    assert records.summarise_slide(measure_slide(slide))["density_per_mm2"] is None
    slide.slide = replace(slide.slide, stated_mpp_xy=None)
    run_lattice(slide, shapely.box(400, 0, 800, 400))
    measures = measure_slide(slide)
    first = next(records.iter_slide_objects(measures))
    assert (first["area_px"], first["area_um2"]) == (200, None)
    assert measures.whole_slide.tissue_mm2 is None and compute_heat_map(measures) is None


@needs_shared
def test_tissue_on_real_slides():
    def compute_tissue_fraction(path):
        tissue = find_tissue(open_image(path))
        return tissue and ndimage.binary_fill_holes(tissue.mask).mean()

    # A round core across 97% of its picture, and a field with no glass.
    assert compute_tissue_fraction(FORMATS / "slides/ome_tiff_he/HE_example.tif") == pytest.approx(
        np.pi / 4 * 0.97**2, abs=0.03
    )
    assert compute_tissue_fraction(DATA / "nuclei/tnbc/images/01_1.jpg") > 0.98
    assert (
        compute_tissue_fraction(FORMATS / "slides/ndpi_fluorescence/test3-DAPI-2-(387).ndpi")
        is None
    )
