from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from delineo_app.project_switcher import ProjectSwitcher
from delineo_plugins.tools.settings import Tool


def test_palette_filters_and_runs_a_command(user, slide_path):
    user.open_paths(slide_path)
    user.press_keys("Ctrl+K")
    palette = QApplication.activeModalWidget()
    QTest.keyClicks(palette.search, "follows colour")
    assert palette.list.topLevelItemCount() == 1
    QTest.keyClicks(palette.search, "\r")
    assert user.window.workspace.settings.tool == Tool.WAND


def test_layout_and_recent_projects_persist(user, slide_path, tmp_path):
    switcher = ProjectSwitcher()
    first = switcher.open_window(tmp_path / "study one")
    first.open_paths([slide_path])
    user.qtbot.waitUntil(lambda: first.session.editor is not None, timeout=60_000)
    first.centralWidget().moveSplitter(310, 1)
    first.projects_menu.project_selected.emit(tmp_path / "study two")
    user.qtbot.waitUntil(lambda: switcher.window.windowTitle() == "Delineo – study two")
    assert switcher.window.session.project.list_cases() == []
    switcher.window.projects_menu.aboutToShow.emit()
    switcher.window.projects_menu.actions()[2].trigger()
    user.qtbot.waitUntil(lambda: switcher.window.session.editor is not None, timeout=60_000)
    assert abs(switcher.window.worklist.width() - 310) < 5
    switcher.window.close()


def test_every_tab_fits_a_laptop_screen(user, slide_path):
    user.open_paths(slide_path)
    tabs = user.window.tabs
    for index in range(tabs.count()):
        tabs.setCurrentIndex(index)
        user.wait_until_idle()
        page = tabs.currentWidget()
        assert page.widget().width() <= page.viewport().width(), tabs.tabText(index)


def test_viewport_is_saved_without_closing_the_window(user, slide_path):
    user.open_paths(slide_path)
    user.press_keys("+", "Right")
    session, centre_xy = user.window.session, list(user.view.canvas.viewport.centre_xy)
    user.qtbot.waitUntil(
        lambda: session.project.get_view(session.case).get("centre_xy") == centre_xy, timeout=60_000
    )
