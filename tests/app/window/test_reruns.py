"""A model run removes neither a verdict nor nucleus types unless the user agrees."""

import numpy as np

from delineo_engine.io.images.synthetic_slide import MPP, generate_tissue, write_pyramid


def write_slide(path, seed=0):
    write_pyramid(path, generate_tissue((320, 320), seed)[0], MPP)
    return path


def select_model(user, name):
    panel = user.window.segment_panel
    for index in range(panel.model_combo.count()):
        panel.model_combo.setCurrentIndex(index)
        if panel.model.card.name == name:
            panel.model_combo.activated.emit(index)
            return
    raise AssertionError(f"The chooser has no model {name!r}.")


def get_class_names(user):
    annotation = user.editor.annotation
    class_ids = annotation.nuclei.query_bounds(annotation.slide.bounds).records["class_id"]
    return {
        annotation.classes.get_classes_by_id()[class_id].name
        for class_id in np.unique(class_ids).tolist()
    }


def test_a_rerun_asks_before_it_removes_a_verdict(user, tmp_path):
    user.open_paths(write_slide(tmp_path / "a.tif"))
    user.press_keys("Shift+R", "Ctrl+Return")
    select_model(user, "nuclei-types")
    runs = user.editor.annotation.runs
    for reply, expected in [("No", ("accepted", 1)), ("Yes", (None, 2))]:
        user.answer_dialog(reply)
        user.press_keys("Shift+R")
        assert (runs.get_verdict(), len(runs.list_runs())) == expected
    user.press_keys("Ctrl+Z")
    assert runs.get_verdict() == "accepted"


def test_the_model_choice_and_the_types_survive_a_restart(user, tmp_path):
    user.open_paths(write_slide(tmp_path / "a.tif"))
    select_model(user, "nuclei-types")
    user.press_keys("Shift+R")
    type_names = get_class_names(user)
    assert type_names and "Nucleus" not in type_names
    user.restart_window()
    user.press_keys("R")
    assert get_class_names(user) == type_names
    user.open_paths(write_slide(tmp_path / "b.tif", seed=1))
    assert user.window.segment_panel.model.card.name == "nuclei-types"

    select_model(user, "nuclei")
    user.press_keys("PgUp")
    user.answer_dialog("No")
    user.press_keys("R")
    assert get_class_names(user) == type_names
    user.restart_window()
    assert user.window.segment_panel.model.card.name == "nuclei-types"  # The case's own last run.
