"""Opening a project in a window, and switching to another project."""

from pathlib import Path

from PySide6.QtCore import QLockFile, Qt

from delineo_app import dialogs
from delineo_app.project_commands import format_recovery_report
from delineo_app.window import MainWindow
from delineo_engine.core.errors import DelineoError, InvalidStateError
from delineo_engine.services.integrity import plan_recovery, recover_project
from delineo_engine.services.projects import DamagedProjectError, open_project
from delineo_plugins.advice import format_error


class ProjectSwitcher:
    """Owns the main window, and the lock file that limits its project to one window."""

    window: MainWindow | None = None
    _lock: QLockFile | None = None

    def open_window(self, directory: Path) -> MainWindow:
        """Open the project in `directory`. The previous window closes only if that succeeds."""
        try:
            project, notices = open_project(directory, create=True), []
        except DamagedProjectError as error:
            directory, report = self._offer_recovery(directory, error)
            project, notices = open_project(directory, create=True), [report]
        lock = QLockFile(str(directory / "window.lock"))
        lock.setStaleLockTime(0)
        if not lock.tryLock(0) and lock.error() == QLockFile.LockError.LockFailedError:
            project.database.close()
            raise InvalidStateError(
                f"The project in {directory} is open in another Delineo window. Use that one."
            )
        previous_window, self.window, self._lock = self.window, MainWindow(project), lock
        self.window.projects_menu.project_selected.connect(
            self._switch_project, Qt.ConnectionType.QueuedConnection
        )
        self.window.show_restored()
        if previous_window:
            previous_window.close()
            previous_window.deleteLater()
        if notices := notices + project.database.notices:
            dialogs.show_notice(self.window, "\n\n".join(notices))
        return self.window

    def show_error(self, message: str) -> None:
        if self.window:
            self.window.workspace.jobs.failed.emit(message)

    def _offer_recovery(self, directory: Path, error: DamagedProjectError) -> tuple[Path, str]:
        """Return the recovered project's directory and a report. Raises `error` if declined."""
        request = plan_recovery(directory)
        question = (
            f"The project in {directory} is damaged: {error.cause}.\n\n"
            f"Copy what is intact to {request.output_directory}, and go on there?"
        )
        if not dialogs.ask_confirmation(self.window, question):
            raise error
        return request.output_directory, format_recovery_report(recover_project(request).problems)

    def _switch_project(self, directory: Path) -> None:
        current = self.window.session.project.directory if self.window else None
        try:
            if current is None or directory.resolve() != current.resolve():
                self.open_window(directory).open_paths([])
        except DelineoError as error:
            self.show_error(format_error(error))
