from PySide6.QtWidgets import QFileDialog

from delineo_app import dialogs
from delineo_app.file_chooser import FileChooser
from delineo_engine.models.registry import load_model
from phantoms import make_geometry, make_noise, write_nifti


def test_nifti_export_does_not_change_the_default_format_for_dicom(monkeypatch, tmp_path):
    selected_filters = []

    def accept_default(parent, title, path, filters, initial_filter):
        selected_filters.append(initial_filter or filters.split(";;")[0])
        return str(tmp_path / "mask"), selected_filters[-1]

    monkeypatch.setattr(QFileDialog, "getSaveFileName", accept_default)
    chooser = FileChooser(None)
    for is_dicom in (False, True):
        dialogs.ask_export_path(chooser, "volume", "mask", is_dicom)
    assert selected_filters[1].startswith("DICOM SEG")


def test_case_without_modality_selects_the_model_of_its_last_run(user, tmp_path):
    user.open_paths(write_nifti(tmp_path / "a.nii", make_noise((8, 40, 40)), make_geometry(8)))
    panel = user.window.segment_panel

    def select_model(name):
        panel.model_combo.setCurrentText(load_model(name).card.title)
        panel.model_combo.activated.emit(panel.model_combo.currentIndex())

    select_model("liver-ct")
    user.press_keys("R")
    select_model("sarcoma-mri")
    panel.refresh_models()
    assert panel.model.card.name == "liver-ct"
