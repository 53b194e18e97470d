"""A model's further MR sequences reach it from a case's links, or from explicit arguments."""

import numpy as np
import pytest

import delineo as api
from annotation_snapshots import snapshot_file, snapshot_outlines
from delineo_engine.core.volumes.protocol_terms import parse_input_sequence
from phantoms import make_geometry, write_dicom_series, write_nifti
from tiny_models import LESION_TASK, make_lesion_scan, make_scan_grid, make_tiny_card

onnx = pytest.importorskip("onnx")


@pytest.fixture
def model(tmp_path):
    """A model that thresholds the T1c channel, and ignores FLAIR and T1."""
    task = LESION_TASK | {"context_slices": 0, "sequences": ["FLAIR", "T1", "T1c"]}
    card = make_tiny_card("student", task, applies_to={"sequences": ["FLAIR"]})
    helper, directory = onnx.helper, tmp_path / "model"
    tensors = [
        onnx.numpy_helper.from_array(np.float32([0, 0, 10]).reshape(1, 3, 1, 1), "weights"),
        onnx.numpy_helper.from_array(np.float32([-8]), "bias"),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4)]
        for name in ("input", "output")
    )
    node = helper.make_node("Conv", ["input", "weights", "bias"], ["output"])
    graph = helper.make_graph([node], "test", inputs, outputs, tensors)
    directory.mkdir()
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]),
        directory / "model.onnx",
    )
    (directory / "card.json").write_text(card.model_copy(update={"network": {}}).model_dump_json())
    return directory


@pytest.fixture
def paths(tmp_path):
    (directory := tmp_path / "scans").mkdir()
    paths = {}
    for seed, name in enumerate(("flair", "t1", "t1c", "t2")):
        paths[name] = directory / f"p1_{name}.nii.gz"
        write_nifti(paths[name], make_lesion_scan(seed)[0], make_scan_grid())
    return paths


@pytest.fixture
def expected(model, paths):
    sequences = {"T1c": api.open(paths["t1c"])}
    outlines = api.segment(api.open(paths["flair"]), model, sequences=sequences)
    mask, truth = outlines.to_array() > 0, make_lesion_scan(2)[1]
    assert (mask & truth).sum() / (mask | truth).sum() > 0.9
    return snapshot_outlines(outlines)


def test_explicit_sequence_replaces_a_run_without_it(front_ends, model, paths, expected):
    out = front_ends.directory / "out.seg.nrrd"
    segment = "segment", paths["flair"], "-m", model, "-o", out, "--overwrite"
    assert front_ends.run_command(*segment)["volume_ml"] == 0
    result = front_ends.run_command(*segment, "--sequence", f"t1c={paths['t1c']}")
    assert result["sequences"] == ["T1c"]
    assert snapshot_file(out, paths["flair"]) == expected
    front_ends.run_command("export", paths["flair"], "-o", out, "--overwrite")
    assert snapshot_file(out, paths["flair"]) == expected


@pytest.mark.parametrize("on_cluster", [False, True])
def test_cohort_links_sequences_by_suffix(request, front_ends, model, paths, expected, on_cluster):
    batch = "batch", paths["flair"].parent, "-m", model, "-o", front_ends.directory / "results"
    batch += "--format", "seg.nrrd", "--overwrite"
    if on_cluster:
        cluster = pytest.importorskip("distributed").LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
        request.addfinalizer(cluster.close)
        batch += "--scheduler", cluster.scheduler_address
    for status in ("segmented", "already done"):
        first, *others = front_ends.run_command(*batch)["cases"]
        assert (first["name"], first["status"]) == (paths["flair"].name, status)
        assert [row["status"] for row in others] == ["skipped"] * 3
    assert snapshot_file(first["output"], paths["flair"]) == expected


def test_no_keep_reads_links_and_warns_of_a_missing_file(front_ends, model, paths, expected):
    front_ends.run_command("batch", paths["flair"].parent, "-m", model)
    paths["t1"].unlink()
    out = front_ends.directory / "out.seg.nrrd"
    result = front_ends.run_command("segment", paths["flair"], "-m", model, "-o", out, "--no-keep")
    assert result["sequences"] == ["T1c"]
    assert "ran without T1." in result["warnings"][0]
    assert snapshot_file(out, paths["flair"]) == expected


def test_window_reads_linked_sequences(front_ends, model, paths, expected):
    front_ends.run_command("models", "add", model)
    user, out = front_ends.user, front_ends.directory / "out.seg.nrrd"
    user.open_paths(*paths.values())
    chooser = user.window.segment_panel.model_combo
    chooser.setCurrentIndex(chooser.findText("For tests"))
    user.press_keys("R")
    front_ends.run_command("export", paths["flair"], "--project", user.directory, "-o", out)
    assert snapshot_file(out, paths["flair"]) == expected


@pytest.mark.parametrize("is_ambiguous", [False, True])
def test_cohort_links_series_by_description(front_ends, model, is_ambiguous):
    directory = front_ends.directory / "study"
    descriptions = ["AX FLAIR", "AX T1 pre gd", "AX T1 +C", *["COR T1 post"] * is_ambiguous]
    for seed, description in enumerate(descriptions):
        write_dicom_series(
            directory / str(seed),
            make_lesion_scan(seed)[0],
            make_scan_grid(),
            "MR",
            SeriesDescription=description,
            StudyInstanceUID="1.2.3",
            FrameOfReferenceUID="1.2.4",
        )
    row = front_ends.run_command("batch", directory, "-m", model)["cases"][0]
    expected_ml = 0 if is_ambiguous else make_lesion_scan(2)[1].sum() * 0.016
    assert row["volume_ml"] == pytest.approx(expected_ml, rel=0.1)
    assert ("ran without T1c: 2 series" in (row["warnings"] or "")) == is_ambiguous


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("T1c", "NAME=PATH"),
        ("T2={t2}", "reads the further sequences T1, T1c"),
        ("T1c={flair}", "is the image that the model runs on"),
        ("T1c={distant}", "wholly outside"),
    ],
)
def test_invalid_sequence_is_refused(delineo, model, paths, tmp_path, argument, message):
    distant, out = tmp_path / "distant.nii.gz", tmp_path / "out.nii.gz"
    write_nifti(distant, make_lesion_scan(9)[0], make_geometry(8, origin_lps=(0, 0, 900)))
    argument = argument.format(distant=distant, **paths)
    outcome = delineo("segment", paths["flair"], "-m", model, "-o", out, "--sequence", argument)
    assert message in outcome.error_message
    assert not out.exists()


@pytest.mark.parametrize(
    ("description", "name"),
    [
        ("T1c", "T1c"),
        ("t1_mprage_sag_KM", "T1c"),
        ("Ax T1 FLAIR +C", "T1c"),
        ("T1 w/o contrast", "T1"),
        ("T1 non-contrast", "T1"),
        ("T2 FLAIR post", "FLAIR"),
        ("T1 post SUB", None),
        ("t2_tirm", None),
        ("0001", None),
    ],
)
def test_description_names_an_input_sequence(description, name):
    assert parse_input_sequence(description) == name
