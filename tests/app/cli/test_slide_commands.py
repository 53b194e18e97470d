import numpy as np
import tifffile

from delineo_engine.io.images.synthetic_slide import generate_tissue

MPP = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}


def test_info_lists_every_image_and_batch_skips_the_overview(delineo, tmp_path):
    (directory := tmp_path / "cohort").mkdir()
    tissue = generate_tissue((200, 160))[0]
    with tifffile.TiffWriter(directory / "a.ome.tif") as writer:
        writer.write(tissue[::4, ::4], metadata={"Name": "macro"} | MPP)
        writer.write(tissue, metadata={"Name": "scan"} | MPP)
    images = delineo("info", directory, "--json").json["images"]
    assert [(image["name"], image["auxiliary"]) for image in images] == [
        ("a.ome.tif (macro)", True),
        ("a.ome.tif (scan)", False),
    ]
    delineo("batch", directory, "--model", "nuclei", "--out", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").glob("*.geojson")] == ["a.ome-labels.geojson"]


def test_fluorescence_is_described_refused_by_the_model_and_measured(delineo, tmp_path):
    planes = np.random.default_rng(0).integers(0, 4000, (2, 70, 90), np.uint16)
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD8"]}} | MPP
    tifffile.imwrite(path := tmp_path / "a.ome.tif", planes, metadata=metadata)
    tifffile.imwrite(mask := tmp_path / "mask.tif", np.pad(np.ones((30, 50), np.uint8), 20))
    assert "channels DAPI, CD8" in delineo("info", path).stdout
    outcome = delineo("segment", path, "--model", "nuclei", "--out", tmp_path / "a.geojson")
    assert outcome.exit_code and "fluorescence channels (DAPI, CD8)" in outcome.stderr
    assert delineo("measure", path, mask, "--json").json
    assert delineo("report", path, mask, "--out", tmp_path / "report.html").exit_code == 0
    result = delineo("features", path, mask, "--out", tmp_path / "a.csv", "--json").json
    assert "Features are of the first channel only, DAPI." in result["warnings"]
