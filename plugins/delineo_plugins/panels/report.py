"""The rater's comment, and writing the case's report."""

from pathlib import Path

from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QPlainTextEdit, QSizePolicy, QVBoxLayout, QWidget

from delineo_engine.core.progress import ProgressCallback
from delineo_engine.services import reporting
from delineo_plugins.panels import widgets
from delineo_plugins.session import AnyEditor, Session
from delineo_plugins.tools.volume_editor import VolumeEditor

_SAVE_DELAY_MS = 1500


class ReportPanel(QWidget):
    def __init__(self, session: Session, actions: widgets.Actions) -> None:
        super().__init__()
        self._session, self._jobs = session, session.workspace.jobs
        self.comment = QPlainTextEdit(placeholderText="A comment for the report")
        self.comment.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.comment.setFixedHeight(50)
        self.comment.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.comment.installEventFilter(self)
        self._save_timer = QTimer(self, singleShot=True, interval=_SAVE_DELAY_MS)
        self._save_timer.timeout.connect(self._save_comment)
        self.comment.textChanged.connect(self._save_timer.start)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        write = widgets.create_button(actions["report"], "primary")
        for widget in (widgets.create_label("Report", "heading"), self.comment, write):
            layout.addWidget(widget)
        session.opened.connect(self._on_case_opened)
        session.closing.connect(self._on_case_closing)
        self.setEnabled(False)

    @property
    def formats(self) -> dict[str, str]:
        """The file suffixes by format name. A structured report requires a DICOM series."""
        case = self._session.case
        return reporting.list_report_formats(bool(case and case.frame))

    def write_report(self, path: Path) -> None:
        """Write the report to `path`. The caller has confirmed overwriting it."""
        editor, project = self._session.require_editor(), self._session.project
        self._save_pending()
        editor.require_saved()
        voxels = None
        if isinstance(editor, VolumeEditor) and editor.display.is_loaded:
            voxels = editor.display.require_voxels()
        annotation, emit_message = editor.annotation, self._session.workspace.message.emit

        def write_file(progress: ProgressCallback) -> list[str]:
            from delineo_plugins.pdf import write_pdf

            output = reporting.ReportOutput(path, write_pdf, overwrite=True)
            request = reporting.ReportRequest(project, annotation, output, voxels)
            return [f"Wrote {path.name}.", *reporting.write_report(request, progress).warnings]

        self._jobs.start_job(
            "Writing the report",
            write_file,
            lambda messages: emit_message(" ".join(messages)),
            annotation,
        )

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Save the comment on focus loss. Esc releases the keyboard focus."""
        if event.type() == QEvent.Type.FocusOut:
            self._save_pending()
        elif isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape:
            self.comment.clearFocus()
        return False

    def _on_case_opened(self, editor: AnyEditor) -> None:
        editor.saved.connect(self._load_comment)
        self._load_comment()
        self.setEnabled(True)

    def _on_case_closing(self) -> None:
        self._save_pending()
        self._set_comment_text("")
        self.setEnabled(False)

    def _load_comment(self) -> None:
        """Reload the stored comment, as after an undo, unless there is unsaved input."""
        if (editor := self._session.editor) and not self._save_timer.isActive():
            stored = reporting.read_comment(editor.annotation)
            if stored != self.comment.toPlainText().strip():
                self._set_comment_text(stored)

    def _set_comment_text(self, text: str) -> None:
        self.comment.setPlainText(text)
        self._save_timer.stop()

    def _save_pending(self) -> None:
        if self._save_timer.isActive():
            self._save_comment()

    def _save_comment(self) -> None:
        self._save_timer.stop()
        if editor := self._session.editor:
            annotation, text = editor.annotation, self.comment.toPlainText()
            self._jobs.run_guarded(lambda: reporting.write_comment(annotation, text))
