"""A repeated batch never reports a stale result, drops a row or hangs."""

import json
import shutil

import pytest

from delineo_engine.io.images.synthetic_slide import MPP, write_pyramid
from phantoms import make_geometry, make_noise, write_dicom_series


@pytest.fixture
def small_slide(tissue, tmp_path):
    write_pyramid(tmp_path / "a.tif", tissue[0][200:400, 300:500].copy(), MPP)
    return tmp_path / "a.tif"


@pytest.fixture
def series(tmp_path):
    write_dicom_series(
        tmp_path / "ct", make_noise((6, 32, 32)), make_geometry(6, spacing_xyz=(4, 4, 5))
    )
    return tmp_path / "ct"


def run_batch_command(delineo, *arguments):
    return json.loads(delineo("batch", *arguments, "--json").stdout)["cases"]


def test_restoring_settings_reproduces_the_first_result(delineo, small_slide):
    first, second, third, fourth = (
        run_batch_command(delineo, small_slide, "-m", "nuclei", *options)[0]
        for options in ([], ["--mpp", 0.2], [], [])
    )
    assert first["nuclei"] != second["nuclei"]
    assert third == first
    assert fourth == first | {"status": "already done"}


def test_restoring_settings_reruns_a_volume(delineo, series):
    statuses = [
        run_batch_command(delineo, series, "-m", "liver-ct", *options)[0]["status"]
        for options in ([], ["--crf"], [], [])
    ]
    assert statuses == ["segmented"] * 3 + ["already done"]


def test_a_resumed_batch_keeps_only_its_own_result_file(delineo, small_slide, tmp_path):
    command, summary = (small_slide, "-m", "nuclei"), tmp_path / "out" / "summary.csv"
    (first,) = run_batch_command(delineo, *command, "-o", summary.parent)
    summary.unlink()
    (resumed,) = run_batch_command(delineo, *command, "-o", summary.parent)
    assert resumed == first | {"status": "already done"}
    assert "not reviewed" in resumed["warnings"]
    summary.unlink()
    run_batch_command(delineo, *command, "--mpp", 0.2)
    (stale,) = run_batch_command(delineo, *command, "--mpp", 0.2, "-o", summary.parent)
    assert (stale["status"], "is not this result" in stale["problem"]) == ("failed", True)


def test_every_manifest_row_has_a_summary_row(delineo, small_slide, tmp_path):
    shutil.copy(small_slide, tmp_path / "copy.tif")
    lines = [
        "a.tif,,P1",
        "a.tif,,P1",
        "copy.tif,,",
        "a.tif,0.2,P1",
        "a.tif,,P2",
        ",,P3",
        "x.tif,,P4",
    ]
    (tmp_path / "list.csv").write_text("\n".join(["path,mpp,patient", *lines]))
    rows = run_batch_command(delineo, tmp_path / "list.csv", "-m", "nuclei")
    assert [row["status"] for row in rows] == ["segmented"] + ["already done"] * 2 + ["failed"] * 4
    assert [row["patient"] for row in rows] == ["P1", "P1", None, "P1", "P2", "P3", "P4"]
    assert rows[0]["nuclei"] == rows[1]["nuclei"] == rows[2]["nuclei"] > 0
    assert (rows[0]["warnings"], rows[2]["name"]) == (None, "copy.tif")
    assert f"same image as {small_slide}" in rows[2]["warnings"]
    causes = ("another pixel size", "another patient", "no path", "Cannot find")
    assert all(cause in row["problem"] for cause, row in zip(causes, rows[3:], strict=True))


def test_the_printed_table_has_each_case_s_warnings(delineo, small_slide):
    assert "but 0.2 was used" in delineo("batch", small_slide, "-m", "nuclei", "--mpp", 0.2).stdout


@pytest.mark.parametrize(("image", "model"), [("small_slide", "nuclei"), ("series", "liver-ct")])
def test_losing_the_last_worker_ends_the_batch(
    request, delineo, monkeypatch, tmp_path, image, model
):
    distributed = pytest.importorskip("distributed")
    from delineo_engine.cohort import dask_executor as cluster

    address = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(
        n_workers=1, processes=False, local_directory=tmp_path, **address
    ) as local_cluster:
        submit = cluster.DaskExecutor._submit_task

        def remove_worker_and_submit(*arguments):
            for worker in list(local_cluster.workers.values()):
                local_cluster.sync(worker.close)
            monkeypatch.setattr(cluster, "_TIMEOUT_S", 2)
            return submit(*arguments)

        monkeypatch.setattr(cluster.DaskExecutor, "_submit_task", remove_worker_and_submit)
        command = "batch", request.getfixturevalue(image), "-m", model
        outcome = delineo(*command, "--scheduler", local_cluster.scheduler_address)
    assert (outcome.exit_code, "has had no worker" in outcome.stderr) == (1, True)
    assert run_batch_command(delineo, *command[1:])[0]["status"] == "segmented"
