"""The docks, on layers that Delineo did not create."""

import csv
import threading

import dask.array
import grimp
import numpy as np
import pytest
from magicgui import widgets
from qtpy.QtWidgets import QToolButton

from phantoms import SHAPE, make_noise


def click_action_button(dock):
    buttons = dock.native.findChildren(QToolButton)
    next(button for button in buttons if button.defaultAction() is dock.action).click()


@pytest.fixture
def create_dock(qtbot, viewer, plugins):
    def create(name):
        contribution = next(w for w in plugins.iter_widgets() if w.command == f"delineo.{name}")
        dock = contribution.get_callable()(viewer)
        qtbot.addWidget(dock.native)
        return dock

    return create


@pytest.fixture
def run_dock(qtbot):
    def run(dock):
        click_action_button(dock)
        qtbot.waitUntil(lambda: dock.jobs.is_idle, timeout=120_000)
        return dock.status.text()

    return run


@pytest.mark.parametrize("placement", [{}, {"scale": (0.5, 0.5)}, {"units": "um"}])
def test_segment_requires_pixel_size_unless_scale_and_unit_are_set(
    viewer, create_dock, run_dock, tissue, placement
):
    viewer.add_image(tissue[0], **placement)
    assert "unknown" in run_dock(create_dock("segment"))
    assert len(viewer.layers) == 1


def test_segment_refine_and_measure_on_lazy_pyramid(
    viewer, create_dock, run_dock, qtbot, tissue, tmp_path, monkeypatch
):
    segment, refine, measure = map(create_dock, ("segment", "refine", "measure"))
    assert "Open an image" in run_dock(segment)
    pixels = dask.array.from_array(tissue[0], chunks=256)
    image = viewer.add_image([pixels, pixels[::2, ::2]], translate=(40, -7))
    segment.spacing_field.value = "half"
    assert "such as 0.25" in run_dock(segment)
    segment.spacing_field.value = "0,5"
    assert measure.spacing_field.value == "0,5"
    assert "Nobody has reviewed" in run_dock(segment)
    predicted = viewer.layers[-1]
    intersection, union = (
        (predicted.data > 0) & (tissue[1] > 0),
        (predicted.data > 0) | (tissue[1] > 0),
    )
    assert intersection.sum() / union.sum() > 0.7
    assert np.array_equal(predicted.translate, image.translate)

    run_dock(refine)
    refined = viewer.layers["nuclei refined (not reviewed)"]
    assert measure.outlines.value is refined and refined.visible and not predicted.visible
    assert not np.array_equal(refined.data > 0, predicted.data > 0)
    run_dock(measure)
    assert "per mm²" in measure.panel.text.text()
    monkeypatch.setattr(widgets, "show_file_dialog", lambda *_: str(tmp_path / "nuclei.csv"))
    measure.export_button.click()
    qtbot.waitUntil(lambda: "Wrote" in measure.status.text())
    with (tmp_path / "nuclei.csv").open(encoding="utf-8-sig") as file:
        areas = [float(row["area_um2"]) for row in csv.DictReader(file)]
    assert sum(areas) == pytest.approx(np.count_nonzero(refined.data) / 4)


def test_dock_selects_added_or_active_image(viewer, create_dock, tissue):
    first, segment = viewer.add_image(tissue[0]), create_dock("segment")
    assert viewer.add_image(tissue[0]) is segment.image.value
    viewer.layers.selection.active = first
    assert segment.image.value is first
    viewer.layers.clear()
    assert segment.image.value is None


def test_region_and_scale_units_are_converted(viewer, create_dock, run_dock, tissue):
    viewer.add_image(tissue[0], scale=(500, 500), units="nm")
    viewer.add_shapes([np.array([[100, 150], [200, 300]])], shape_type="rectangle", units="um")
    segment = create_dock("segment")
    segment.region.value = viewer.layers[-1]
    run_dock(segment)
    rows, columns = np.nonzero(viewer.layers[-1].data)
    assert [rows.min(), rows.max()] == pytest.approx([200, 400], abs=25)
    assert [columns.min(), columns.max()] == pytest.approx([300, 600], abs=25)


def test_segmentation_runs_off_gui_thread_and_is_cancellable(viewer, create_dock, qtbot, tissue):
    block_event, read_event, release_event = (threading.Event() for _ in range(3))

    def read_block(block):
        if block_event.is_set():
            read_event.set()
            release_event.wait(60)
        return block

    slow = dask.array.from_array(tissue[0], chunks=-1).map_blocks(read_block, meta=tissue[0][:0])
    viewer.add_image(slow, scale=(0.5, 0.5), units="um")
    segment = create_dock("segment")
    block_event.set()
    click_action_button(segment)
    qtbot.waitUntil(read_event.is_set, timeout=60_000)
    assert not segment.jobs.is_idle and not segment.action.isEnabled()
    segment.cancel_button.click()
    release_event.set()
    qtbot.waitUntil(lambda: segment.jobs.is_idle, timeout=60_000)
    assert "Cancelled" in segment.status.text() and len(viewer.layers) == 1


def test_plain_volumes_are_merged_and_measured(viewer, create_dock, run_dock):
    viewer.add_image(make_noise())
    masks = np.zeros((3, *SHAPE), np.uint8)
    for shift, mask in enumerate(masks):
        mask[1:5, 2 + shift : 9 + shift, 1:6] = 1
        viewer.add_labels(dask.array.from_array(mask), name=f"Rater {shift}")
    consensus, measure = create_dock("consensus"), create_dock("measure")
    assert "CT or MRI" in run_dock(create_dock("segment"))
    assert "two or more" in run_dock(consensus)
    consensus.raters.value = list(viewer.layers[1:])
    run_dock(consensus)
    assert np.array_equal(viewer.layers["Consensus"].data, masks[1])
    assert consensus.scores.item(1).text() == "Rater 1\nLabel 1: sens. 1.00, spec. 1.00"

    viewer.layers.move(1, len(viewer.layers))
    assert consensus.raters.choices[0].name == "Rater 0" and len(consensus.raters.value) == 3
    consensus.raters.value = [viewer.layers["Rater 2"], viewer.layers["Rater 0"]]
    assert "the higher layer won: 80 voxels" in run_dock(consensus)
    assert measure.outlines.value is viewer.layers[-2]
    assert np.array_equal(viewer.layers[-2].data, masks[0])
    assert np.array_equal(viewer.layers["For review"].data, masks[0] ^ masks[2])

    measure.outlines.value = viewer.layers["Consensus"]
    assert "sizes are in voxels" in run_dock(measure)
    measure.spacing_field.value = "5 2 1"
    run_dock(measure)
    assert measure.measurements.objects[0]["volume_ml"] == pytest.approx(4 * 7 * 5 * 10 / 1000)

    measure.outlines.value = viewer.add_labels(masks[0], translate=(0, 3, 0))
    assert "pixel for pixel" in run_dock(measure)


def test_the_sample_opens_with_its_scale(viewer):
    (layer,) = viewer.open_sample("delineo", "slide")
    assert "Synthetic" in layer.name and list(layer.scale) == [0.5, 0.5]


def test_model_selection_persists_across_images(viewer, create_dock, tissue):
    viewer.add_image(tissue[0])
    chooser = (dock := create_dock("segment")).panel.model_combo
    assert dock.panel.model.card.name == "nuclei"
    chooser.setCurrentIndex(1)
    chooser.activated.emit(1)
    expected_name = dock.panel.model.card.name
    viewer.add_image(make_noise())
    assert chooser.currentIndex() == -1
    viewer.add_image(tissue[0])
    assert dock.panel.model.card.name == expected_name != "nuclei"


def test_deleting_a_dock_cancels_its_job(viewer, plugins, qtbot):
    contribution = next(w for w in plugins.iter_widgets() if w.command == "delineo.refine")
    dock, release_event, results = contribution.get_callable()(viewer), threading.Event(), []
    job = dock.jobs.start_job("", lambda _: release_event.wait(60), results.append)
    dock.native.deleteLater()
    qtbot.waitUntil(lambda: job.is_cancelled)
    release_event.set()
    job.thread.join()
    qtbot.wait(20)
    assert job.is_cancelled and not results


def test_the_shared_panels_do_not_import_a_qt_binding_by_name():
    """A plain napari may run on PyQt, and a second binding in the process crashes it."""
    graph = grimp.build_graph("delineo_plugins", include_external_packages=True, cache_dir=None)
    assert graph.find_shortest_chain("delineo_plugins.napari_plugin.docks", "PySide6") is None
