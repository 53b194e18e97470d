"""The command line and the window export the same data set from one project."""

from reviewed_cases import create_nuclei_case


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_window_matches_command(front_ends, tmp_path):
    user = front_ends.user
    for seed in range(2):
        create_nuclei_case(user.window.session.project, tmp_path, seed)
    user.open_paths()
    user.window.show_tab("Train")
    user.qtbot.waitUntil(user.window.finetuning_panel.export.isEnabled, timeout=60_000)
    user.answer_dialog(tmp_path / "window")
    user.window.finetuning_panel.export.click()
    user.wait_until_idle()
    front_ends.run_command(
        "export-dataset", "--project", user.directory, "-o", tmp_path / "command"
    )
    expected = read_files(tmp_path / "command")
    assert sum(path.parent.name == "images" for path in expected) == 2
    assert read_files(tmp_path / "window") == expected
