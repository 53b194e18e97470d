"""The menu that selects a recent project, or a new or existing project directory."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QWidget

from delineo_app import dialogs
from delineo_app.file_chooser import FileChooser
from delineo_app.preferences import Preferences
from delineo_engine.core.directories import get_default_project_directory
from delineo_engine.services.projects import is_project_directory

DEFAULT_PROJECT_TITLE = "My default project"


class ProjectsMenu(QMenu):
    project_selected = Signal(Path)

    def __init__(
        self, parent: QWidget, file_chooser: FileChooser, preferences: Preferences
    ) -> None:
        super().__init__("Recent projects", parent)
        self._file_chooser, self._preferences = file_chooser, preferences
        self.aboutToShow.connect(self._populate_menu)

    def ask_project_directory(self) -> None:
        if directory := self._file_chooser.choose_directory(
            "Choose a project's folder, or make a new one"
        ):
            self._select_project(directory)

    def _populate_menu(self) -> None:
        self.clear()
        default_directory = get_default_project_directory().absolute()
        self.addAction(
            DEFAULT_PROJECT_TITLE, partial(self.project_selected.emit, default_directory)
        )
        for directory in self._preferences.list_recent_projects():
            if directory != default_directory:
                text = f"{directory.name}  ({directory.parent})".replace("&", "&&")
                self.addAction(text, partial(self._select_project, directory))

    def _select_project(self, directory: Path) -> None:
        question = f"There is no project in {directory}. Start a new one there?"
        if is_project_directory(directory) or dialogs.ask_confirmation(
            self.parentWidget() or self, question
        ):
            self.project_selected.emit(directory)
