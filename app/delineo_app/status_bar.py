"""The status bar: cursor readout, job progress, compute device and save state."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QProgressBar, QStatusBar

from delineo_engine.services.segmentation import describe_default_device
from delineo_plugins.panels import widgets
from delineo_plugins.workspace import Workspace


class StatusBar(QStatusBar):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._jobs, self._show_message = workspace.jobs, workspace.message.emit
        self.readout, self.job_label, self.device_label, self.saved_label = (
            widgets.create_label(wrap=False) for _ in range(4)
        )
        self.device_label.setText(describe_default_device())
        self.progress_bar = QProgressBar(textVisible=False)
        self.progress_bar.setMaximumWidth(160)
        cancel = QAction("Cancel", self)
        cancel.triggered.connect(self.cancel_latest_job)
        self.cancel_button = widgets.create_button(cancel)
        self.cancel_button.setFixedSize(56, 20)
        self.setSizeGripEnabled(False)
        self.setFixedHeight(26)
        self.addWidget(self.readout, 1)
        for widget in (
            self.job_label,
            self.progress_bar,
            self.cancel_button,
            self.device_label,
            self.saved_label,
        ):
            self.addPermanentWidget(widget)
        self._refresh_timer = QTimer(self, interval=200)
        self._refresh_timer.timeout.connect(self._show_jobs)
        self._jobs.changed.connect(self._on_jobs_changed)
        workspace.readout.connect(self.readout.setText)
        workspace.device_used.connect(self.device_label.setText)
        self._show_jobs()

    def _on_jobs_changed(self) -> None:
        """Defer showing a job until the next timer tick, so that short jobs cause no flicker."""
        if not self._jobs.running_jobs:
            self._refresh_timer.stop()
            self._show_jobs()
        elif not self._refresh_timer.isActive():
            self._refresh_timer.start()

    def _show_jobs(self) -> None:
        jobs = self._jobs.running_jobs
        self.saved_label.setText("Saving…" if any(job.owner for job in jobs) else "✓ Saved")
        for widget in (self.job_label, self.progress_bar):
            widget.setVisible(bool(jobs))
        self.cancel_button.setVisible(bool(jobs) and jobs[-1].can_cancel)
        if jobs:
            more = f" (and {len(jobs) - 1} more)" if len(jobs) > 1 else ""
            self.job_label.setText(("Stopping" if jobs[-1].is_cancelled else jobs[-1].title) + more)
            self.progress_bar.setMaximum(100 if jobs[-1].completed_fraction else 0)
            self.progress_bar.setValue(round(100 * jobs[-1].completed_fraction))

    def cancel_latest_job(self) -> None:
        if not (jobs := self._jobs.running_jobs):
            self._show_message("No task is running.")
        elif not (job := jobs[-1]).can_cancel:
            self._show_message(f"'{job.title}' cannot be cancelled.")
        else:
            job.cancel()
            self._show_message(f"Cancelled: {job.title}.")
