"""The Train tab."""

import importlib.util
import multiprocessing

import pytest

from delineo_engine.models.registry import list_models
from delineo_plugins.panels import finetuning as improve
from reviewed_cases import create_nuclei_case


def show_train_tab(user):
    tabs, panel = user.window.tabs, user.window.finetuning_panel
    tabs.setCurrentIndex([tabs.tabText(i) for i in range(tabs.count())].index("Train"))
    user.wait_until_idle()
    user.qtbot.waitUntil(lambda: not panel.is_busy, timeout=120_000)
    return panel


def test_train_tab_shows_prerequisites_and_exports_a_dataset(user, tmp_path, monkeypatch):
    monkeypatch.setattr("delineo_app.verdict_guard.MIN_DISPLAY_SECONDS", 0)
    for seed in range(2):
        create_nuclei_case(user.window.session.project, tmp_path, seed, accept=False)
    user.open_paths()
    panel = show_train_tab(user)
    assert "press Accept" in panel.summary.text()
    assert not (panel.improve.isEnabled() or panel.export.isEnabled())
    user.window.action_registry["accept"].trigger()
    show_train_tab(user)
    assert panel.summary.text() == "Nuclei: 1 case, 1 patient"
    assert "one more patient" in panel.advice.text()
    assert not panel.improve.isEnabled()
    user.window.action_registry["accept"].trigger()
    show_train_tab(user)
    user.answer_dialog(tmp_path / "for a colleague")
    panel.export.click()
    user.wait_until_idle()
    assert len(list(tmp_path.glob("for a colleague/nuclei/images/*"))) == 2
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    panel.improve.click()
    assert '[torch]"' in user.pop_error()


def test_finetuning_runs_in_a_subprocess_and_its_result_survives_restart(
    user, tmp_path, monkeypatch
):
    pytest.importorskip("torch")
    request = improve.FinetuningJob
    monkeypatch.setattr(
        improve, "FinetuningJob", lambda **k: request(**k, changes={"schedule.steps": 2})
    )
    for seed in range(2):
        create_nuclei_case(user.window.session.project, tmp_path, seed)
    user.open_paths()
    panel, before = show_train_tab(user), sorted(user.directory.iterdir())
    for stop in (panel.cancel.click, user.window.close):
        panel.improve.click()
        user.qtbot.waitUntil(lambda: bool(multiprocessing.active_children()), timeout=60_000)
        stop()
        user.wait_until_idle()
        assert multiprocessing.active_children() == []
        assert sorted(user.directory.iterdir()) == before

    user.restart_window()
    panel = show_train_tab(user)
    assert panel.start.currentText() == "Nuclei (H&E and IHC)"
    panel.improve.click()
    user.wait_until_idle()
    assert "1 held-out patient" in panel.comparison.verdict.text()
    assert "your-nuclei" not in [model.card.name for model in list_models()]
    user.restart_window()
    panel = show_train_tab(user)
    assert panel.keep.isVisible()
    panel.keep.click()
    show_train_tab(user)
    assert user.window.segment_panel.model.card.name == "your-nuclei"
    assert user.window.segment_panel.model_combo.findText("Nuclei (H&E and IHC)") >= 0
    assert sorted(user.directory.iterdir()) == before
