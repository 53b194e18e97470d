"""The File menu."""

from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from delineo_app import dialogs
from delineo_app.project_commands import ProjectCommands
from delineo_engine.core.errors import DelineoError
from delineo_engine.services.annotation_export import ExportRequest, ExportResult, export_annotation
from delineo_engine.services.annotation_import import ImportRequest, ImportResult, import_annotation
from delineo_engine.services.formats import list_image_suffixes
from delineo_engine.services.images import (
    create_demo_slide,
    download_sample_slide,
    format_output_stem,
)
from delineo_plugins.actions import ALWAYS_ENABLED, ActionSpec, require_editor
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.workers import JobRole

if TYPE_CHECKING:
    from delineo_app.window import MainWindow

_OPEN, _PROJECT, _SAMPLES = "File/1_open", "File/2_project", "File/3_samples"
_EXCHANGE, _CALIBRATION = "File/4_exchange", "File/5_calibration"


class FileActions:
    def __init__(self, window: MainWindow) -> None:
        self._window, self._session = window, window.session
        self._jobs, self._file_chooser = window.workspace.jobs, window.file_chooser
        window.action_registry.register_handlers(self)
        window.action_registry.register_handlers(ProjectCommands(window))

    @ActionSpec("open", "Open files…", _OPEN, "Ctrl+O", enablement=ALWAYS_ENABLED)
    def open_files(self) -> None:
        # All files come first, because DICOM files often have no extension.
        patterns = " ".join(f"*{suffix}" for suffix in list_image_suffixes())
        filters = f"All files (*);;Slides and scans ({patterns})"
        if paths := self._file_chooser.choose_input_files("Open slides or scans", filters):
            self._window.open_paths(paths)

    @ActionSpec("open_folder", "Open folder…", _OPEN, "Ctrl+Shift+O", enablement=ALWAYS_ENABLED)
    def open_directory(self) -> None:
        if directory := self._file_chooser.choose_directory("Open a folder"):
            self._window.open_paths([directory])

    @ActionSpec("project", "Open or start a project…", _PROJECT, enablement=ALWAYS_ENABLED)
    def choose_project(self) -> None:
        self._window.projects_menu.ask_project_directory()

    @ActionSpec("sample", "Open sample (2 MB download)", _SAMPLES, enablement=ALWAYS_ENABLED)
    def open_sample(self) -> None:
        self._jobs.start_job(
            "Downloading the sample",
            download_sample_slide,
            lambda path: self._session.add_paths([path]),
        )

    @ActionSpec("demo", "Open synthetic demo", _SAMPLES, enablement=ALWAYS_ENABLED)
    def open_demo(self) -> None:
        def show_slide(path: Path) -> None:
            self._session.add_paths(
                [path], on_opened=self._window.action_registry["run_all"].trigger
            )

        self._jobs.start_job("Making the demo slide", create_demo_slide, show_slide)

    @ActionSpec("import", "Import annotations…", _EXCHANGE, "Ctrl+I", short_title="Import…")
    def choose_import_files(self) -> None:
        for path in self._file_chooser.choose_input_files("Import annotations"):
            self.import_annotations(path)

    def import_annotations(self, path: Path) -> None:
        editor = self._session.require_editor()
        work = partial(import_annotation, ImportRequest(editor.annotation, path))

        def show_result(result: ImportResult) -> None:
            self._window.workspace.classes_changed.emit()
            if editor is self._session.editor:
                editor.activate_any_class(list(result.class_ids))
            self._window.central_widget.show_message(
                " ".join([f"Imported {path.name}.", *result.warnings])
            )

        self._jobs.start_job("Importing", work, show_result, editor.annotation, JobRole.EDIT)

    @ActionSpec("export", "Export annotations…", _EXCHANGE, "Ctrl+E", short_title="Export…")
    def export_annotations(self) -> None:
        editor, case = self._session.require_editor(), self._session.case
        assert case is not None
        editor.require_saved()
        name = f"{self._get_output_stem()} annotations"
        if not (
            selection := dialogs.ask_export_path(
                self._file_chooser, case.kind, name, bool(case.patient)
            )
        ):
            return
        path, only = selection
        self._reject_image_path(path)
        # The dialog confirmed replacing only `path`, and an export may write other files instead.
        request = ExportRequest(editor.annotation, path, overwrite=path.exists(), only=only)

        def show_result(result: ExportResult) -> None:
            summary = f"Exported {', '.join(each.name for each in result.paths)}."
            self._window.central_widget.show_message(" ".join([summary, *result.warnings]))

        work = partial(export_annotation, request)
        self._jobs.start_job("Exporting", work, show_result, editor.annotation, JobRole.WRITING)

    @ActionSpec("report", "Write the report…", _EXCHANGE, "Ctrl+P")
    def write_report(self) -> None:
        panel, name = self._window.report_panel, f"{self._get_output_stem()} report"
        if path := self._file_chooser.choose_output_file("Write the report", name, panel.formats):
            self._reject_image_path(path)
            panel.write_report(path)

    @ActionSpec("pixel_size", "Set pixel size…", _CALIBRATION, kind="slide")
    def ask_pixel_size(self, on_done: Callable[[], object] = lambda: None) -> None:
        mpp_xy = require_editor(self._session, SlideEditor).annotation.slide.mpp_xy
        if (mpp := dialogs.ask_pixel_size(self._window, mpp_xy[0] if mpp_xy else None)) is not None:
            self._session.set_pixel_size(mpp, on_done)

    @ActionSpec("reset_pixel_size", "Use the file's pixel size", _CALIBRATION, kind="slide")
    def reset_pixel_size(self) -> None:
        self._session.set_pixel_size(None)

    @ActionSpec("quit", "Quit", "File/9_quit", "Ctrl+Q", enablement=ALWAYS_ENABLED)
    def close_window(self) -> None:
        self._window.close()

    def _get_output_stem(self) -> str:
        """Include the directories that distinguish same-named files, so exports do not collide."""
        editor, case = self._session.require_editor(), self._session.case
        assert case is not None
        display_path = PurePosixPath(self._window.central_widget.get_display_name(case))
        directories = (
            () if case.patient else display_path.parent.parts[display_path.is_absolute() :]
        )
        return " ".join([*directories, format_output_stem(editor.image)])

    def _reject_image_path(self, path: Path) -> None:
        cases = self._session.project.list_all_cases() if path.exists() else []
        if any(path.resolve() == Path(case.path).resolve() for case in cases):
            raise DelineoError(f"{path.name} is one of your images. Choose another name.")
