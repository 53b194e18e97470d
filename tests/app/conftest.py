import os
import sys

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt, QTimer
from PySide6.QtGui import QImage, QKeySequence, QMouseEvent, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QInputDialog, QLineEdit, QMessageBox

from delineo_app.launch import configure_application
from delineo_engine.storage.project import Project

LEFT_BUTTON, NO_MODIFIER = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


class WindowDriver:
    """Sends key and mouse events to the real window, and waits until its jobs are idle."""

    def __init__(self, qtbot, directory):
        self.qtbot, self.directory = qtbot, directory
        self.errors = []
        self.start_window()

    def start_window(self):
        from delineo_app.window import MainWindow

        self.window = MainWindow(Project(self.directory))
        self.window.workspace.jobs.failed.connect(self.errors.append)
        self.window.resize(1366, 740)
        self.window.show()
        self.qtbot.waitExposed(self.window)

    def close_window(self):
        self.window.close()
        self.window.session.project.database.close()
        self.window.deleteLater()

    def restart_window(self):
        self.close_window()
        self.start_window()
        self.open_paths()

    @property
    def editor(self):
        return self.window.session.editor

    @property
    def view(self):
        return self.window.central_widget.view

    def open_paths(self, *paths):
        self.window.open_paths(paths)
        self.wait_until_idle()

    def wait_until_idle(self):
        for _ in range(2):
            self.qtbot.waitUntil(lambda: self.window.workspace.jobs.is_idle, timeout=120_000)
            self.qtbot.wait(30)

    def pop_error(self):
        (message,) = self.errors
        self.errors.clear()
        return message

    def press_keys(self, *keys):
        for key in keys:
            self.window.activateWindow()
            self.qtbot.waitUntil(self.window.isActiveWindow)
            self.qtbot.waitUntil(lambda: not self.window.central_widget.verdict_guard.is_delaying)
            QTest.keySequence(self.window, QKeySequence(key))
            self.wait_until_idle()

    def drag_mouse(self, canvas, *world_xy, button=LEFT_BUTTON, keys=NO_MODIFIER):
        points = [QPointF(*xy) for xy in canvas.viewport.to_screen(np.array(world_xy, float))]
        event_types, no_button = QMouseEvent.Type, Qt.MouseButton.NoButton
        for kind, point, changed, held in [
            (event_types.MouseMove, points[0], no_button, no_button),
            (event_types.MouseButtonPress, points[0], button, button),
            *((event_types.MouseMove, point, no_button, button) for point in points[1:]),
            (event_types.MouseButtonRelease, points[-1], button, no_button),
        ]:
            global_position = canvas.overlay.mapToGlobal(point)
            QApplication.sendEvent(
                canvas.overlay, QMouseEvent(kind, point, global_position, changed, held, keys)
            )
        self.wait_until_idle()

    def scroll_wheel(self, canvas, notches):
        position, angle_delta = QPointF(canvas.rect().center()), QPoint(0, 120 * notches)
        no_button, phase = Qt.MouseButton.NoButton, Qt.ScrollPhase.NoScrollPhase
        QApplication.sendEvent(
            canvas.overlay,
            QWheelEvent(
                position, position, QPoint(), angle_delta, no_button, NO_MODIFIER, phase, False
            ),
        )
        self.wait_until_idle()

    def click_row(self, items, row, keys=NO_MODIFIER):
        QTest.mouseClick(
            items.viewport(), LEFT_BUTTON, keys, items.visualItemRect(items.item(row)).center()
        )
        self.wait_until_idle()

    def answer_dialog(self, text):
        """Schedule `text` as the next modal dialog's input: a path, a value, 'Yes' or 'No'."""

        def enter_text():
            dialog = QApplication.activeModalWidget()
            if isinstance(dialog, QMessageBox):
                dialog.button(getattr(QMessageBox.StandardButton, text)).click()
            elif isinstance(dialog, QFileDialog | QInputDialog):
                dialog.findChild(QLineEdit).setText(str(text))
                dialog.accept()
            else:
                QTimer.singleShot(20, enter_text)

        QTimer.singleShot(20, enter_text)

    def grab_canvas(self, canvas):
        """Return the canvas's rendered OpenGL output as a (y, x, RGB) array."""
        image = canvas.grab().toImage().convertToFormat(QImage.Format.Format_RGB32)
        bgrx = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), -1, 4)
        return bgrx[..., 2::-1].astype(int)


@pytest.fixture
def user(request, tmp_path):
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("the window needs a screen, or Xvfb")
    qtbot = request.getfixturevalue("qtbot")
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    configure_application(QApplication.instance())
    driver = WindowDriver(qtbot, tmp_path / "window project")
    yield driver
    driver.close_window()
    assert driver.errors == []
