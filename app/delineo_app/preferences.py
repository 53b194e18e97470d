"""Per-user window settings, shared by all projects."""

from pathlib import Path
from typing import Any

from PySide6.QtCore import QSettings

from delineo_engine.core.directories import get_home_directory

_MAX_RECENT_PROJECT_COUNT = 8


class Preferences:
    def __init__(self) -> None:
        self._settings = QSettings(
            str(get_home_directory() / "window.ini"), QSettings.Format.IniFormat
        )

    def get_value(self, key: str, default: Any) -> Any:
        """Return the value of `key`, converted to the type of `default`."""
        return self._settings.value(key, default, type(default))

    def set_value(self, key: str, value: object) -> None:
        self._settings.setValue(key, value)
        self._settings.sync()

    def list_recent_projects(self) -> list[Path]:
        return [Path(path) for path in self.get_value("recent", [])]

    def add_recent_project(self, directory: Path) -> None:
        directories = dict.fromkeys([directory.absolute(), *self.list_recent_projects()])
        self.set_value("recent", [str(path) for path in directories][:_MAX_RECENT_PROJECT_COUNT])
