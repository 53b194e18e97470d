import importlib.util
import json
import os
import shutil
import sys
from importlib.resources import files

import pytest

import delineo_resources
from delineo_app import display_check as display
from delineo_engine.services.diagnostics import installation


def index_by_name(findings):
    return {each["name"]: each for each in findings}


def test_valid_installation_passes_and_writes_no_file(delineo, isolated_home):
    report = delineo("doctor", "--json").json
    assert report["ok"] and not list(isolated_home.iterdir())
    assert len(report["decoders"]) > 10
    assert {each["detail"] for each in report["decoders"]} == {"decodes"}
    assert index_by_name(report["models"])["nuclei"]["detail"] == "runs"
    assert index_by_name(report["extras"])["sam2.1-tiny"]["fix"].endswith("models add sam2.1-tiny")
    assert "OpenGL" in report["display"][0]["detail"] or not os.environ.get("DISPLAY")


def test_each_broken_or_missing_component_has_a_fix(delineo, monkeypatch, tmp_path):
    shipped = files(delineo_resources)
    for name in ("nuclei", "gleason-demo"):
        shutil.copytree(shipped / "models" / name, tmp_path / "models" / name)
    (tmp_path / "models/nuclei/model.onnx").write_bytes(b"cut off")
    (tmp_path / "file").touch()
    monkeypatch.setattr(delineo_resources, "__file__", str(tmp_path / "__init__.py"))
    monkeypatch.setenv("DELINEO_HOME", str(tmp_path / "file" / "home"))
    monkeypatch.setitem(sys.modules, "nibabel", None)
    monkeypatch.setattr(
        installation, "find_spec", lambda name: name != "timm" and importlib.util.find_spec(name)
    )
    monkeypatch.setattr(display, "has_screen", lambda: False)
    result = delineo("doctor", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and not report["ok"]
    assert index_by_name(report["decoders"])["NIfTI"]["fix"].endswith("--no-deps nibabel")
    assert index_by_name(report["decoders"])["NRRD"]["status"] == "ok"
    assert "damaged" in index_by_name(report["models"])["nuclei"]["detail"]
    assert "[torch]" in index_by_name(report["models"])["gleason-demo"]["fix"]
    assert "DELINEO_HOME" in report["data"][0]["fix"]
    assert report["display"][0]["status"] == "missing"
    assert "Broken: NIfTI; nuclei; Data folder." in delineo("doctor").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="the advice is Linux's")
def test_qt_startup_failure_is_reported_without_a_crash(monkeypatch):
    monkeypatch.setattr(display, "has_screen", lambda: True)
    monkeypatch.setenv("QT_QPA_PLATFORM", "absent")
    finding = display.check_display()
    assert finding.status == "broken" and "absent" in finding.detail
    assert "apt-get install" in finding.fix and "libxcb-cursor0" in finding.fix
