"""The Raters menu."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from delineo_app import dialogs
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.services.raters import (
    ASSIGNMENT_SUFFIX,
    CONSENSUS,
    SUBMISSION_SUFFIX,
    Rater,
    import_patient_table,
)
from delineo_plugins.actions import ALWAYS_ENABLED, ActionSpec
from delineo_plugins.workers import JobRole

if TYPE_CHECKING:
    from delineo_app.window import MainWindow
    from delineo_engine.services.adjudication import ProjectMergeResult
    from delineo_engine.services.agreement import AgreementResult
    from delineo_engine.services.review import AssignmentResult, ExternalMask

_TEAM, _SUBMIT, _MERGE = "Raters/1_team", "Raters/2_submit", "Raters/3_merge"
_DISPUTES, _COHORT = "Raters/4_disputes", "Raters/5_cohort"


class RaterActions:
    def __init__(self, window: MainWindow) -> None:
        self._window, self._session, self._adjudicator = window, window.session, window.adjudicator
        self._project, self._jobs = window.session.project, window.workspace.jobs
        self._show_message, self._file_chooser = (
            window.central_widget.show_message,
            window.file_chooser,
        )
        self._last_mask_names: tuple[str, dict[str, str]] = "", {}
        """The last rater and class names. They are the defaults for the next imported mask."""
        window.action_registry.register_handlers(self)
        for number in range(1, 10):
            spec = ActionSpec(
                f"take_{number}",
                f"Take rater {number}'s version",
                keys=f"F{number + 1} Alt+{number}",
                category="Raters",
                tooltip="Take that rater's version there",
            )
            window.action_registry.register_action(
                spec, partial(self._adjudicator.settle_dispute, number - 1)
            )

    def open_exchange_files(self, paths: Sequence[Path]) -> bool:
        """Open the assignments and submissions in `paths`. Return False if there are none."""
        assignment_paths, submission_paths = (
            [path for path in paths if path.suffix.lower() == suffix]
            for suffix in (ASSIGNMENT_SUFFIX, SUBMISSION_SUFFIX)
        )
        for path in assignment_paths:
            self._jobs.run_guarded(partial(self._open_assignment, path))
        self._import_submissions(submission_paths)
        return bool(assignment_paths or submission_paths)

    @ActionSpec(
        "raters",
        "Raters, queues and assignments…",
        _TEAM,
        enablement=ALWAYS_ENABLED,
        short_title="Raters…",
    )
    def _show_team_dialog(self) -> None:
        from delineo_plugins.panels.team_dialog import TeamDialog

        TeamDialog(self._window, self._session, self._write_assignment).exec()
        raters = (*self._project.raters.list_raters(), CONSENSUS)
        self._session.switch_rater(next(r for r in raters if r.id == self._project.rater.id))

    @ActionSpec("open_assignment", "Open an assignment…", _TEAM, enablement=ALWAYS_ENABLED)
    def _choose_assignment(self) -> None:
        self.open_exchange_files(self._choose_files("Assignment", ASSIGNMENT_SUFFIX)[:1])

    @ActionSpec(
        "reviewed",
        "Mark the selection as reviewed",
        _SUBMIT,
        "V",
        short_title="Reviewed",
        tooltip="Then only marked parts count",
    )
    def _mark_reviewed(self) -> None:
        self._session.require_editor().mark_reviewed()

    @ActionSpec(
        "ambiguous",
        "Mark the selection as ambiguous",
        _SUBMIT,
        "Shift+V",
        short_title="Ambiguous",
        tooltip="It counts in no merge or training. Mark it again to clear it",
    )
    def _mark_ambiguous(self) -> None:
        self._session.require_editor().mark_ambiguous()

    @ActionSpec(
        "submit",
        "Submit my reviewed cases",
        _SUBMIT,
        enablement=ALWAYS_ENABLED,
        short_title="Submit",
        tooltip="For a lead who uses this project",
        args=(False,),
    )
    @ActionSpec(
        "submit_file",
        "Submit as a file…",
        _SUBMIT,
        enablement=ALWAYS_ENABLED,
        tooltip="To send to a lead on another computer",
        args=(True,),
    )
    def _submit_cases(self, as_file: bool) -> None:
        from delineo_engine.services.review import SubmissionRequest, submit_cases

        if self._session.editor:
            self._session.editor.require_saved()
        project, rater = self._project, self._project.rater
        path = (
            self._file_chooser.choose_output_file(
                "Submission", rater.name, {"Submission": SUBMISSION_SUFFIX}
            )
            if as_file
            else None
        )
        if as_file and path is None:
            return

        request = SubmissionRequest(project, rater, path, overwrite=True, case=self._session.case)

        def run_submission(progress: ProgressCallback) -> str:
            result = submit_cases(request, progress)
            scope = f" of {result.assignment_name}" if result.assignment_name else ""
            text = (
                f"Submitted {result.submitted_count} of "
                f"{_format_case_count(result.case_count)}{scope}."
            )
            if result.changed_count != result.submitted_count:
                text += f" New or changed: {result.changed_count}."
            return f"{text} Send {path.name} to the lead." if path else text

        self._jobs.start_job("Submitting", run_submission, self._report_result)

    @ActionSpec(
        "import_submission",
        "Import submissions…",
        _MERGE,
        enablement=ALWAYS_ENABLED,
        short_title="Submissions…",
    )
    def _choose_submissions(self) -> None:
        self._import_submissions(self._choose_files("Submissions", SUBMISSION_SUFFIX))

    @ActionSpec(
        "import_rater",
        "Import a mask as a rater…",
        _MERGE,
        short_title="A mask…",
        tooltip="Another tool's file for this image",
    )
    def _import_mask(self) -> None:
        from delineo_engine.services.review import ExternalMask

        image = self._session.require_editor().image
        if paths := self._file_chooser.choose_input_files("A rater's mask"):
            self._jobs.start_job(
                "Reading the mask", lambda _: ExternalMask(image, paths[0]), self._ask_mask_names
            )

    @ActionSpec("merge", "Merge the raters of this case", _MERGE, "Ctrl+M", short_title="This case")
    def _merge_case(self) -> None:
        from delineo_engine.services.adjudication import describe_unsubmitted_work, plan_case_merge

        self._require_lead()
        if (case := self._session.case) is None:
            return
        plan = plan_case_merge(self._project, case, self._adjudicator.method)
        question = "Merge again, in place of what was settled by hand? Undo brings that back."
        warning = describe_unsubmitted_work(self._project, case)
        if plan.is_up_to_date:
            self._show_message(warning or "The consensus already has every rater's latest version.")
        elif warning and not dialogs.ask_confirmation(self._window, f"{warning} Merge anyway?"):
            return
        should_merge = not plan.is_up_to_date and (
            not plan.replaces_edits or dialogs.ask_confirmation(self._window, question)
        )

        def start_merge() -> None:
            if should_merge:
                self._adjudicator.merge_raters(plan.sources)

        self._window.show_tab("Raters")
        if self._project.rater == CONSENSUS:
            start_merge()
        else:
            self._session.switch_rater(CONSENSUS, start_merge)

    @ActionSpec(
        "merge_all",
        "Merge the raters of every case",
        _MERGE,
        enablement=ALWAYS_ENABLED,
        short_title="All cases",
        tooltip="Leaves any consensus that someone has worked on",
    )
    def _merge_all_cases(self) -> None:
        from delineo_engine.services.adjudication import merge_project

        self._require_lead()

        def show_result(result: ProjectMergeResult) -> None:
            self._project.database.invalidate_caches()  # The merge bypassed the open editor.
            self._session.switch_rater(CONSENSUS)
            self._window.show_tab("Raters")
            self._report_result(str(result), result.warnings)

        self._jobs.start_job(
            "Merging", partial(merge_project, self._project, self._adjudicator.method), show_result
        )

    @ActionSpec("next_dispute", "Next disagreement", _DISPUTES, "N", short_title="Next", args=(1,))
    @ActionSpec(
        "previous_dispute",
        "Previous disagreement",
        _DISPUTES,
        "Shift+N",
        short_title="Back",
        args=(-1,),
    )
    def _select_adjacent_dispute(self, offset: int) -> None:
        self._adjudicator.step_dispute(offset)

    @ActionSpec("keep_consensus", "Keep the consensus there", _DISPUTES, "O", short_title="Keep")
    def _keep_consensus(self) -> None:
        self._adjudicator.settle_dispute(None)

    @ActionSpec(
        "agreement",
        "Agreement between raters…",
        _COHORT,
        enablement=ALWAYS_ENABLED,
        short_title="Agreement…",
    )
    def _show_agreement(self) -> None:
        from delineo_engine.services.agreement import compute_project_agreement, write_agreement
        from delineo_plugins.panels.agreement import AgreementDialog

        self._require_lead()

        def save_agreement(result: AgreementResult) -> None:
            if path := self._file_chooser.choose_output_file(
                "Agreement", "agreement", {"Table": ".csv", "Plot": ".svg"}
            ):
                self._jobs.run_guarded(lambda: write_agreement(result, path, overwrite=True))

        self._jobs.start_job(
            "Comparing the raters",
            partial(compute_project_agreement, self._project),
            lambda result: AgreementDialog(
                self._window, result, self._adjudicator.scores, save_agreement
            ).show(),
        )

    @ActionSpec(
        "patients",
        "Import a table of patients…",
        _COHORT,
        enablement=ALWAYS_ENABLED,
        tooltip="A CSV with the columns file and patient",
    )
    def _import_patients(self) -> None:
        for path in self._file_chooser.choose_input_files("Patients", "Tables (*.csv *.tsv *.txt)")[
            :1
        ]:
            result = import_patient_table(self._project, path)
            self._report_result(
                " ".join(
                    [
                        f"Set the patient of {_format_case_count(result.case_count)}.",
                        *result.warnings,
                    ]
                )
            )

    def _choose_files(self, title: str, suffix: str) -> list[Path]:
        return self._file_chooser.choose_input_files(title, f"{title} (*{suffix})")

    def _require_lead(self) -> None:
        self._project.raters.require_lead(self._project.rater)

    def _write_assignment(self, rater: Rater) -> None:
        from delineo_engine.services.review import AssignmentRequest, assign_cases

        if path := self._file_chooser.choose_output_file(
            "Assignment", rater.name, {"Assignment": ASSIGNMENT_SUFFIX}
        ):
            request = AssignmentRequest(self._project, rater.name, output_path=path, overwrite=True)
            count = assign_cases(request).case_count
            self._show_message(
                f"{path.name} lists {_format_case_count(count)}. Send it with their images."
            )

    def _open_assignment(self, path: Path) -> None:
        from delineo_engine.services.review import locate_assigned_images, open_assignment

        def switch_rater(result: AssignmentResult) -> None:
            self._session.switch_rater(result.rater)
            text = (
                f"You are working as {result.rater.name}, on "
                f"{_format_case_count(result.case_count)}."
            )
            if result.missing_image_count:
                raise DelineoError(
                    f"{text} No image was found for {result.missing_image_count} of them. "
                    "Drop the images' folder on the window."
                )
            self._show_message(text)

        assignment = open_assignment(self._project, path)
        self._file_chooser.directory = path.parent
        title = "Where are the assignment's images?"
        if assignment.missing_image_count and (
            directory := self._file_chooser.choose_directory(title)
        ):
            locate = partial(locate_assigned_images, self._project, assignment.rater, directory)
            self._jobs.start_job("Looking for images", lambda _: locate(), switch_rater)
        else:
            switch_rater(assignment)

    def _import_submissions(self, paths: Sequence[Path]) -> None:
        def run_import(progress: ProgressCallback) -> tuple[str, list[str]]:
            from delineo_engine.services.review import import_submissions

            result = import_submissions(self._project, paths, progress)
            problems = [problem for each in result.received for problem in each.problems]
            return " ".join(map(str, result.received)), [*map(str, result.errors), *problems]

        if paths:
            self._jobs.start_job(
                "Importing submissions", run_import, lambda result: self._report_result(*result)
            )

    def _ask_mask_names(self, mask: ExternalMask) -> None:
        from delineo_plugins.panels.external_mask_dialog import ExternalMaskDialog

        raters = [each.name for each in self._project.raters.list_raters()]
        classes = [each.name for each in self._project.label_sets.list_known_classes(mask.kind)]
        dialog = ExternalMaskDialog(self._window, raters, classes, mask.unnamed_classes)
        dialog.set_defaults(*self._last_mask_names)
        accepted, rater, names = dialog.exec(), dialog.rater.currentText(), dialog.class_names
        dialog.deleteLater()

        def add_mask(_: ProgressCallback) -> str:
            added = mask.add_as_version(self._project, rater, names, is_reviewed=True)
            outcome = f"Imported as {rater}'s version." if added else "It was already imported."
            return " ".join([outcome, *mask.warnings])

        question = f"This file is marked as unreviewed model output. Did {rater} review it?"
        if accepted and (
            not mask.has_unreviewed_output or dialogs.ask_confirmation(self._window, question)
        ):
            self._last_mask_names = rater, names
            self._jobs.start_job("Importing", add_mask, self._report_result, role=JobRole.WRITING)

    def _report_result(self, text: str, problems: Sequence[str] = ()) -> None:
        self._window.workspace.classes_changed.emit()
        self._session.cases_changed.emit()
        if problems:
            more = f" And {len(problems) - 1} more." * (len(problems) > 1)
            raise DelineoError(f"{text} {problems[0]}{more}".strip())
        self._show_message(text)


def _format_case_count(count: int) -> str:
    return f"{count:,} case{'s' * (count != 1)}"
