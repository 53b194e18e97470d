import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile

from delineo_engine.cohort.local_executor import LocalExecutor
from delineo_engine.cohort.run import run_batch
from delineo_engine.core.errors import Cancelled
from delineo_engine.io.images.opening import open_image
from delineo_engine.io.images.synthetic_slide import write_pyramid
from delineo_engine.models.registry import load_model
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from phantoms import make_geometry, make_noise, write_dicom_series
from shared_data import FORMATS, needs_shared


@pytest.fixture(scope="module")
def long_slide(tissue, tmp_path_factory):
    """A slide that is six model tiles wide."""
    path = tmp_path_factory.mktemp("long") / "long.tif"
    write_pyramid(path, np.tile(tissue[0][:160], (1, 4, 1)), 0.66)
    return path


@pytest.fixture
def cohort(tmp_path, slide_path):
    directory = tmp_path / "cohorte é"
    write_dicom_series(
        directory / "ct", make_noise((6, 32, 32)), make_geometry(6, spacing_xyz=(4, 4, 5))
    )
    shutil.copy(slide_path, directory / "=a.tif")
    (directory / "cut.tif").write_bytes(slide_path.read_bytes()[:300])
    return directory


def read_nuclei(directory, path):
    with Project(directory) as project:
        annotation = create_annotation(project, open_image(path))
        return [(n.records.tobytes(), n.xy.tobytes()) for n in annotation.nuclei.iter_batches()]


def test_invalid_file_fails_only_its_row_and_rerun_keeps_verdicts(tmp_path, delineo, cohort):
    arguments = (
        "batch",
        cohort,
        "-m",
        "nuclei",
        "--project",
        tmp_path / "p",
        "--out",
        tmp_path / "o",
    )
    first = delineo(*arguments)
    assert (first.exit_code, first.stderr.splitlines()[-1]) == (1, "Error: 1 of 3 images failed.")
    rows = list(csv.DictReader((tmp_path / "o/summary.csv").read_text("utf-8-sig").splitlines()))
    slide, scan, cut = rows
    assert [row["status"] for row in rows] == ["segmented", "skipped", "failed"]
    assert ("volume" in scan["problem"], "cut off" in cut["problem"]) == (True, True)
    assert (slide["name"], slide["review"]) == ("'=a.tif", "not reviewed")
    features = json.loads((tmp_path / "o/=a-labels.geojson").read_bytes())["features"]
    assert len(features) == int(slide["nuclei"]) > 100
    with Project(tmp_path / "p") as project:
        assert [case.status for case in project.list_cases()] == ["in progress"]
        create_annotation(project, open_image(cohort / "=a.tif")).apply_verdict(Verdict.ACCEPTED)
    assert "exists" in delineo(*arguments).error_message
    repeated = json.loads(delineo(*arguments, "--overwrite", "--json").stdout)["cases"][0]
    assert (repeated["status"], repeated["review"]) == ("already done", "accepted")


@needs_shared
def test_real_archive_gives_one_named_output_per_series(tmp_path, delineo):
    directory, out = tmp_path / "archive", tmp_path / "out"
    for name in ("ct_gantry_tilt", "ct_missing_slice", "ct_study_with_localizer", "mr_4d"):
        shutil.copytree(FORMATS / "dicom" / name, directory / name)
    named = delineo("batch", directory, "-m", "liver-ct", "--project", tmp_path / "p", "--json")
    problems = [row["problem"] or "" for row in json.loads(named.stdout)["cases"]]
    assert sum("name the head" in problem for problem in problems) >= 2
    model = shutil.copytree(load_model("liver-ct").directory, tmp_path / "any part")
    card = load_model("liver-ct").card.remove_input_constraints()
    (model / "card.json").write_text(card.model_dump_json())
    cases = delineo("batch", directory, "-m", model, "--out", out, "--json").json["cases"]
    done = {Path(row["output"]).name: row for row in cases if row["status"] == "segmented"}
    names = ["S2010-labels.nii.gz", "ct_gantry_tilt-labels.nrrd", "ct_missing_slice-labels.dcm"]
    assert sorted(done) == sorted(path.name for path in out.glob("*-labels*")) == names
    assert "some may be missing" in done[names[2]]["warnings"]
    assert done[names[2]]["path"] == str(directory / "ct_missing_slice")
    assert [row["status"] for row in cases[3:]] == ["skipped"] * 4


def test_colliding_output_names_get_a_directory_prefix(tmp_path, delineo):
    for number, patient in enumerate(("a", "b")):
        voxels = make_noise((6, 32, 32)) + number
        write_dicom_series(
            tmp_path / "in" / patient / "ct", voxels, make_geometry(6, spacing_xyz=(4, 4, 5))
        )
    assert delineo("batch", tmp_path / "in", "-m", "liver-ct", "-o", tmp_path / "o").exit_code == 0
    names = sorted(path.name for path in (tmp_path / "o").glob("*.gz"))
    assert names == ["a_ct-labels.nii.gz", "b_ct-labels.nii.gz"]


def test_arguments_are_validated_before_segmentation(tmp_path, delineo, cohort):
    out = tmp_path / "o"
    assert "seg.nrrd" in delineo("batch", cohort, "-m", "liver-ct", "--format", "xml").error_message
    assert (
        "Cannot find"
        in delineo("batch", tmp_path / "gone", "-m", "nuclei", "-o", out).error_message
    )
    assert not out.exists()
    result = delineo("batch", cohort / "ct", "-m", "glioma-mri")
    assert (result.exit_code, "is for MR, and this is CT" in result.stdout) == (1, True)


def test_mpp_that_contradicts_the_file_gives_a_warning(delineo, slide_path):
    assert "but 0.79 was used" in delineo("batch", slide_path, "-m", "nuclei", "--mpp", 0.79).stderr


def test_manifest_accepts_spreadsheet_csv_dialect(tmp_path, delineo, cohort):
    table = tmp_path / "list.csv"
    lines = ["My cohort;;", "Patient;PATH;mpp", "P1;cohorte é\\ct;", ";;", "P2;gone.nii;0,5"]
    table.write_text("\r\n".join(lines), "utf-8-sig")
    done, missing = json.loads(delineo("batch", table, "-m", "liver-ct", "--json").stdout)["cases"]
    assert (done["status"], done["volume_ml"]) == ("segmented", 0)
    assert "Cannot find" in missing["problem"]


def test_cancelled_slide_resumes_with_only_missing_tiles(tmp_path, long_slide, nuclei_model):
    tile_counts = []

    class CountingExecutor(LocalExecutor):
        def segment_tiles(self, slide, tiles):
            tile_counts.append(len(tiles))
            return super().segment_tiles(slide, tiles)

    def cancel_midway(done):
        if done > 0.4:
            raise Cancelled

    executor = CountingExecutor(nuclei_model[0], "cpu", crf=False)
    with Project(tmp_path / "a") as project:
        with pytest.raises(Cancelled):
            run_batch(project, long_slide, executor, on_progress=cancel_midway)
        assert run_batch(project, long_slide, executor)[0].status == "segmented"
    with Project(tmp_path / "b") as project:
        run_batch(project, long_slide, executor)
    assert tile_counts == [6, 3, 6]
    assert read_nuclei(tmp_path / "a", long_slide) == read_nuclei(tmp_path / "b", long_slide)


def test_damage_is_reported_and_left_out_of_the_analysed_area(
    tmp_path, project, long_slide, nuclei_model
):
    with tifffile.TiffFile(long_slide) as tiff:
        start, size = tiff.pages[0].dataoffsets[1], tiff.pages[0].databytecounts[1]
    data = bytearray(long_slide.read_bytes())
    data[start : start + size] = bytes(size)
    (path := tmp_path / "damaged.tif").write_bytes(data)
    (row,) = run_batch(project, path, LocalExecutor(nuclei_model[0], "cpu", crf=False))
    assert (row.status, "damaged near x=256" in row.problem) == ("failed", True)
    annotation = create_annotation(project, open_image(path))
    assert annotation.has_unfinished_run()
    assert (
        512 < annotation.nuclei.compute_analysed_area().bounds[0] < annotation.slide.size_wh[0] / 2
    )
    assert annotation.nuclei.compute_density().sum() > 50


def test_a_cluster_that_loses_a_worker_gives_the_local_result(
    tmp_path, delineo, long_slide, cohort, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    from delineo_engine.cohort import dask_executor as cluster

    monkeypatch.setattr(cluster, "BLOCK_TILES", 1)
    scheduler = distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None)
    address, killed = scheduler.scheduler_address, []
    start = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
    start += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--local-directory", tmp_path]
    workers = {name: subprocess.Popen([*start, "--name", name]) for name in "ab"}
    get_result = cluster._unwrap_result

    def kill_busy_worker_after_first_result(wait):
        result = get_result(wait)
        busy = [w.name for w in list(scheduler.scheduler.workers.values()) if w.processing]
        if busy and not killed:
            killed.append(busy[0])
            os.kill(workers[busy[0]].pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        return result

    monkeypatch.setattr(cluster, "_unwrap_result", kill_busy_worker_after_first_result)
    try:
        while len(scheduler.scheduler.workers) < 2:
            assert [worker.poll() for worker in workers.values()] == [None, None]
            time.sleep(0.1)
        for image, model in ((long_slide, "nuclei"), (cohort / "ct", "liver-ct")):
            arguments = "batch", image, "-m", model, "--json", "--project"
            local = delineo(*arguments, tmp_path / "local").json
            assert delineo(*arguments, tmp_path / "dask", "--scheduler", address).json == local
    finally:
        for worker in workers.values():
            worker.kill()
            worker.wait()
        scheduler.close()
    assert killed
    assert read_nuclei(tmp_path / "dask", long_slide) == read_nuclei(tmp_path / "local", long_slide)


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes its certificates with openssl")
def test_tls_cluster_rejects_client_of_another_authority(tmp_path, delineo, cohort):
    distributed, dask = pytest.importorskip("distributed"), pytest.importorskip("dask")

    def configure_tls(name):
        cert, key = str(tmp_path / f"{name}.pem"), str(tmp_path / f"{name}.key")
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        subprocess.run(["openssl", *request, "-out", cert, "-keyout", key], check=True)
        tls = {"ca-file": cert}
        for role in ("scheduler", "worker", "client"):
            tls |= {f"{role}.cert": cert, f"{role}.key": key}
        named = {f"distributed.comm.tls.{name}": value for name, value in tls.items()}
        return dask.config.set({"distributed.comm.require-encryption": True, **named})

    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": tmp_path,
    }
    with (
        configure_tls("lab"),
        distributed.LocalCluster(
            n_workers=1, processes=False, protocol="tls", **cluster_options
        ) as cluster,
    ):
        arguments = (
            "batch",
            cohort / "ct",
            "-m",
            "liver-ct",
            "--scheduler",
            cluster.scheduler_address,
        )
        assert delineo(*arguments, "--json").json["cases"][0]["status"] == "segmented"
        with configure_tls("stranger"):
            refused = delineo(*arguments)
        assert (refused.exit_code, "certificate does not match" in refused.stderr) == (1, True)
