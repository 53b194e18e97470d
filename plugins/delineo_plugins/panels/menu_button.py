"""A tool button with a drop-down menu."""

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QToolButton

from delineo_plugins.panels.widgets import create_button


def create_menu_button(text: str, menu: QMenu, tooltip: str) -> QToolButton:
    widget = create_button(QAction(f"{text} ▾", menu, toolTip=tooltip))
    widget.setMenu(menu)
    widget.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
    return widget
