"""The window and the command line propose the same nucleus types from the same examples."""

import delineo
from annotation_snapshots import snapshot_file, snapshot_outlines
from delineo_engine.services.annotation_import import ImportRequest, import_annotation
from delineo_engine.services.nucleus_types import ClassifyRequest, classify_nuclei, save_classifier
from engine.editing.test_nucleus_typing import COUNT, case  # noqa: F401


def test_window_and_command_propose_the_same_types(front_ends, case, tmp_path):  # noqa: F811
    save_classifier(classify_nuclei(ClassifyRequest(case)).classifier, "Discs")
    image_path, nuclei_path = case.slide.source, tmp_path / "nuclei1.png"
    arguments = "--classifier", "Discs", "--mpp", 0.5, "-o", tmp_path / "typed.geojson"
    result = front_ends.run_command("classify", image_path, nuclei_path, *arguments)
    assert sum(result["typed"].values()) == COUNT and len(result["typed"]) == 2

    user = front_ends.user
    user.window.open_paths([image_path], mpp=0.5)
    user.wait_until_idle()
    import_annotation(ImportRequest(user.editor.annotation, nuclei_path))
    panel = user.window.nucleus_types_panel
    panel.showEvent(None)
    panel.source.setCurrentText("Discs")
    panel.start_classification(whole_image=True)
    user.wait_until_idle()
    outlines = delineo.outlines_from_project(delineo.open(image_path), user.directory)
    expected = snapshot_file(tmp_path / "typed.geojson", image_path)
    assert snapshot_outlines(outlines) == expected
