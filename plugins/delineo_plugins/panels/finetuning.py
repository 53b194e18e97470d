"""The Train tab: fine-tunes a model on reviewed cases, or exports them as a data set."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QAction, QShowEvent
from PySide6.QtWidgets import QFileDialog, QProgressBar, QToolButton, QVBoxLayout, QWidget

from delineo_engine.core.directories import get_home_directory
from delineo_engine.core.errors import Cancelled, InvalidStateError, OutputExistsError
from delineo_engine.core.progress import ProgressCallback
from delineo_plugins.panels import widgets
from delineo_plugins.panels.model_comparison import ComparisonView
from delineo_plugins.session import Session
from delineo_plugins.workers import Job, JobRole, LatestRequestWorker
from delineo_training.services import finetuning as service
from delineo_training.services.finetuning import (
    DEFAULT_MINUTES,
    FinetuningJob,
    TrainableSubject,
    TrainingSurvey,
)

if TYPE_CHECKING:
    from delineo_training.services.finetuning import Comparison, Model

_TIME_LIMITS_MINUTES = (1, 2, DEFAULT_MINUTES, 15, 60)
_NO_REVIEW_HINT = (
    "Nothing is reviewed yet. On the Outline tab, correct a case and press Accept. "
    "Two patients are the least to train with, and five are a good start."
)
_UNKNOWN_PATIENT_WARNING = (
    "An image that names no patient counts as one. If some share a patient, import a table of "
    "patients first, or the scores will flatter."
)


class FinetuningPanel(QWidget):
    model_added = Signal(object)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._workspace = session, session.workspace
        self._jobs = session.workspace.jobs
        self._candidate_directory = (
            session.project.directory or get_home_directory()
        ) / "improved model"
        """Holds the trained model until it is installed or discarded, across restarts."""
        self._survey_worker = LatestRequestWorker(self._jobs)
        self._survey_job = Job("Surveying")
        """Cancelled when the window closes, so that a running survey does not block the exit."""
        self._subjects: tuple[TrainableSubject, ...] = ()
        self._training_job: Job | None = None
        self._has_candidate = False
        self.summary, self.notes, self.advice = (
            widgets.create_label(role=r) for r in ("", "quiet", "quiet")
        )
        self.subject, self.start, self.minutes_combo = (
            widgets.create_combo_box() for _ in range(3)
        )
        for minutes in _TIME_LIMITS_MINUTES:
            self.minutes_combo.addItem(f"Up to {minutes:g} minute{'s' * (minutes != 1)}", minutes)
        self.minutes_combo.setCurrentIndex(_TIME_LIMITS_MINUTES.index(DEFAULT_MINUTES))
        self.improve = self._create_button("Improve model", self._start_training, "primary")
        self.cancel = self._create_button("Cancel", self._cancel_training)
        self.keep = self._create_button("Keep the new model", self._install_candidate)
        self.discard = self._create_button("Discard it", self._discard_candidate)
        self.export = self._create_button("Export training data…", self._prompt_export)
        self.progress_bar = QProgressBar(textVisible=False)
        self.comparison = ComparisonView()
        self._options_section = widgets.create_column(
            *(
                widgets.create_label("Teach"),
                self.subject,
                widgets.create_label("Start from"),
                self.start,
            ),
            *(self.advice, widgets.create_row(self.minutes_combo, self.improve)),
        )
        self._progress_section = widgets.create_column(
            widgets.create_label(
                "Training. You can go on working; closing the window stops it.", ""
            ),
            self.progress_bar,
            self.cancel,
        )
        self._result_section = widgets.create_column(
            self.comparison, widgets.create_row(self.keep, self.discard)
        )
        self._build_layout()
        self._progress_timer = QTimer(self, interval=500)
        self._progress_timer.timeout.connect(self._show_state)
        self._refresh_timer = QTimer(self, interval=300, singleShot=True)
        self._refresh_timer.timeout.connect(self._request_survey)
        self.subject.activated.connect(self._show_initial_models)
        self.start.activated.connect(self._show_state)
        self._jobs.changed.connect(self._show_state)
        for signal in (session.cases_changed, session.case_changed):
            signal.connect(lambda *_: self._refresh_timer.start())
        session.opened.connect(lambda editor, _: editor.saved.connect(self._refresh_timer.start))
        self._show_state()

    @property
    def is_busy(self) -> bool:
        return self._survey_worker.is_busy or self._refresh_timer.isActive()

    def showEvent(self, event: QShowEvent) -> None:
        self._request_survey()

    def stop_survey(self) -> None:
        self._refresh_timer.stop()
        self._survey_job.cancel()

    def _build_layout(self) -> None:
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        privacy = (
            "Images and masks of what was reviewed, with no names, IDs or dates. "
            "Faces, and text in the pixels, are not removed."
        )
        for widget in (
            *(
                widgets.create_label("Improve a model", "heading"),
                self.summary,
                self.notes,
                self._options_section,
            ),
            *(self._progress_section, self._result_section),
            *(
                widgets.create_label("Train elsewhere", "heading"),
                widgets.create_label(privacy),
                self.export,
            ),
        ):
            layout.addWidget(widget)
        self.summary.setText("Looking…")

    def _create_button(
        self, text: str, command: Callable[[], object], role: str = ""
    ) -> QToolButton:
        action = QAction(text, self)
        action.triggered.connect(lambda: self._jobs.run_guarded(command))
        return widgets.create_button(action, role)

    def _request_survey(self) -> None:
        if self.isVisible():
            self._survey_worker.submit_request(self._run_survey, self._show_survey)

    def _run_survey(self) -> tuple[TrainingSurvey, Comparison | None]:
        project, open_image = self._session.project, self._session.open_image
        try:
            survey = service.survey_training_data(
                project, open_image, self._survey_job.report_progress
            )
        except Cancelled:
            return TrainingSurvey(), None
        return survey, service.read_candidate(self._candidate_directory)

    def _show_survey(self, result: tuple[TrainingSurvey, Comparison | None]) -> None:
        selected, (survey, candidate) = self.subject.currentData(), result
        self._subjects = survey.subjects
        self.subject.clear()
        lines = []
        for subject in self._subjects:
            cases, patients = subject.case_count, subject.patient_count
            lines.append(
                f"{subject.subject.title}: {cases} case{'s' * (cases != 1)}, "
                f"{patients} patient{'s' * (patients != 1)}"
            )
            self.subject.addItem(subject.subject.title, subject.subject.name)
        self.subject.setCurrentIndex(max(self.subject.findData(selected), 0))
        self.summary.setText("\n".join(lines) or _NO_REVIEW_HINT)
        advice = [_UNKNOWN_PATIENT_WARNING] * (survey.unnamed_case_count > 1)
        self.notes.setText("\n".join([*survey.warnings, *advice]))
        self._show_initial_models()
        self._show_comparison(candidate)

    def _show_initial_models(self) -> None:
        selected, previous_subject = self.start.currentData(), self.start.property("subject")
        self.start.clear()
        self.start.setProperty("subject", self.subject.currentData())
        index = self.subject.currentIndex()
        for model in self._subjects[index].initial_models if self._subjects else ():
            self.start.addItem(model.card.title, str(model.directory))
            tooltip = widgets.escape_tooltip(f"{model.card.description} {model.card.licence}")
            self.start.setItemData(self.start.count() - 1, tooltip, Qt.ItemDataRole.ToolTipRole)
        is_same = previous_subject == self.subject.currentData()
        self.start.setCurrentIndex(max(self.start.findData(selected), 0) if is_same else 0)
        self._show_state()

    def _show_comparison(self, comparison: Comparison | None) -> None:
        self._has_candidate = comparison is not None
        if comparison:
            self.comparison.show_scores(comparison)
        self._show_state()

    def _show_state(self) -> None:
        if self._training_job and self._training_job not in self._jobs.running_jobs:
            self._training_job = None
            self._progress_timer.stop()
        self._progress_section.setVisible(self._training_job is not None)
        self._result_section.setVisible(self._has_candidate and not self._training_job)
        self._options_section.setVisible(
            bool(self._subjects) and not (self._training_job or self._has_candidate)
        )
        self.notes.setVisible(bool(self.notes.text()))
        self.export.setEnabled(bool(self._subjects))
        self.progress_bar.setValue(
            round(100 * self._training_job.completed_fraction) if self._training_job else 0
        )
        can_train, advice = self._check_readiness()
        self.improve.setEnabled(can_train)
        self.advice.setText(advice)

    def _check_readiness(self) -> tuple[bool, str]:
        if not self._subjects:
            return False, ""
        subject = self._subjects[self.subject.currentIndex()]
        if not subject.initial_models:
            return False, "No model that can be trained is for this kind of image."
        if subject.patient_count < 2:
            return False, "Review one more patient, so that the result can be checked on them."
        held_out = "Some patients are held out, to check the result."
        if subject.is_known[self.start.currentIndex()]:
            return True, f"{held_out} The old model stays."
        return True, f"This is new to that model, so it makes a separate one. {held_out}"

    def _start_training(self) -> None:
        service.require_training()
        if (project_directory := self._session.project.directory) is None:
            raise InvalidStateError("Training needs a project that is kept in a folder.")
        request = FinetuningJob(
            model=self.start.currentData(),
            source=project_directory,
            learn=self.subject.currentData(),
            minutes=self.minutes_combo.currentData(),
        )

        def on_trained(comparison: Comparison) -> None:
            self._survey_worker.discard_requests()  # An earlier survey would report no candidate.
            self._show_comparison(comparison)
            self._workspace.message.emit(f"{comparison.verdict} Choose on the Train tab.")

        train = partial(service.train_candidate, request, self._candidate_directory)
        self._training_job = self._jobs.start_job(
            "Improving the model", train, on_trained, role=JobRole.INDEPENDENT
        )
        self._progress_timer.start()
        self._show_state()

    def _cancel_training(self) -> None:
        if self._training_job:
            self._training_job.cancel()

    def _install_candidate(self) -> None:
        def on_installed(model: Model) -> None:
            self._discard_candidate()
            self.model_added.emit(model)
            self._workspace.message.emit(f"“{model.card.title}” is now among the models to run.")

        self._jobs.start_job(
            "Adding the model",
            lambda _: service.install_candidate(self._candidate_directory),
            on_installed,
            role=JobRole.WRITING,
        )

    def _discard_candidate(self) -> None:
        service.discard_candidate(self._candidate_directory)
        self._survey_worker.discard_requests()
        self._show_comparison(None)
        self._request_survey()

    def _prompt_export(self) -> None:
        suggestion = str(Path.home() / "Delineo training data")
        if name := QFileDialog.getSaveFileName(self, "Name a new folder", suggestion)[0]:
            self._jobs.start_job(
                "Exporting", partial(self._export_dataset, Path(name)), self._workspace.message.emit
            )

    def _export_dataset(self, output_directory: Path, progress: ProgressCallback) -> str:
        if output_directory.exists():
            raise OutputExistsError(
                f"There is already a {output_directory.name}. Choose a new name.", output_directory
            )
        request = service.DatasetExportRequest(self._session.project, output_directory)
        result = service.export_dataset(request, progress)
        count, notes = result.case_count, result.warnings
        return " ".join(
            [f"Exported {count} case{'s' * (count != 1)} to {output_directory.name}.", *notes]
        )
