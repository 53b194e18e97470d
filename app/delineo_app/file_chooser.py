"""File dialogs that restore the last directory and the last selected format."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from delineo_app import dialogs

_INVALID_FILENAME_CHARACTERS = re.compile(r'[/\\:*?"<>|]')
"""The Windows save dialog fails to open if the default filename contains one of these."""


class FileChooser:
    def __init__(self, parent: QWidget) -> None:
        self._parent = parent
        self.directory = Path.home()
        self.last_formats: dict[str, str] = {}
        """Map from a save dialog's title to the label of its last selected format."""
        self._last_filters: dict[tuple[str, ...], str] = {}
        """Map from each list of offered filters to its last selected filter."""

    def choose_input_files(self, title: str, filters: str = "") -> list[Path]:
        names, _ = QFileDialog.getOpenFileNames(self._parent, title, str(self.directory), filters)
        return [self._record_path(name) for name in names]

    def choose_directory(self, title: str) -> Path | None:
        name = QFileDialog.getExistingDirectory(self._parent, title, str(self.directory))
        return self._record_path(name) if name else None

    def choose_output_file(
        self, title: str, name: str, suffixes: Mapping[str, str], extra_suffixes: Sequence[str] = ()
    ) -> Path | None:
        """Return the output path, or None if cancelled. The user has confirmed any overwrite.

        `suffixes` maps each format's label to its suffix. The suffixes in `extra_suffixes` are
        accepted when typed, but have no filter.
        """
        filters = {label: f"{label} (*{suffix})" for label, suffix in suffixes.items()}
        filename, selected_filter = QFileDialog.getSaveFileName(
            self._parent,
            title,
            str(self.directory / _INVALID_FILENAME_CHARACTERS.sub(" ", name)),
            ";;".join(filters.values()),
            self._last_filters.get(tuple(filters.values()), ""),
        )
        if not filename:
            return None
        self._last_filters[tuple(filters.values())] = selected_filter
        label = self.last_formats[title] = next(
            w for w, each in filters.items() if each == selected_filter
        )
        path = self._record_path(
            complete_suffix(filename, suffixes[label], (*suffixes.values(), *extra_suffixes))
        )
        # The dialog confirmed overwriting only the typed name, before its suffix was completed.
        if path != Path(filename) and path.exists():
            return (
                path
                if dialogs.ask_confirmation(self._parent, f"{path.name} exists. Replace it?")
                else None
            )
        return path

    def _record_path(self, name: str) -> Path:
        self.directory = Path(name).parent
        return Path(name)


def complete_suffix(filename: str, suffix: str, known_suffixes: tuple[str, ...]) -> str:
    """Append `suffix` unless a `known_suffixes` one is present.

    A partial one (.dcm) becomes `suffix`.
    """
    lower, last_suffix = filename.lower(), Path(f"a{suffix}").suffix
    if lower.endswith(last_suffix) and not lower.endswith(suffix):
        return filename[: -len(last_suffix)] + suffix
    return filename if lower.endswith(known_suffixes) else filename + suffix
