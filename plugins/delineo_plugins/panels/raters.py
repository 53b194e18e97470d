"""The Raters tab: rater selection, submission, and the lead's merging and adjudication."""

from typing import cast

from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QVBoxLayout, QWidget

from delineo_engine.core.provenance import Provenance
from delineo_engine.services.raters import CONSENSUS, Rater
from delineo_plugins.panels import widgets
from delineo_plugins.panels.consensus import MergePanel, RaterScoreList
from delineo_plugins.panels.widgets import create_button, create_label, create_row
from delineo_plugins.session import Session
from delineo_plugins.session_host import SessionHost
from delineo_plugins.tools.adjudicator import Adjudicator


class RatersPanel(QWidget):
    def __init__(
        self, session: Session, adjudicator: Adjudicator, actions: widgets.Actions
    ) -> None:
        super().__init__()
        self._session, self._project, self._adjudicator = session, session.project, adjudicator
        self._raters: list[Rater] = []
        attempt = session.workspace.jobs.run_guarded
        self.rater_combo = widgets.create_combo_box()
        self.rater_combo.activated.connect(
            lambda n: attempt(lambda: session.switch_rater(self._raters[n]))
        )
        self.rater_combo.setToolTip("Whose outlines are shown and edited")
        self.merge = MergePanel(SessionHost(session, actions))
        self.merge.method_combo.activated.connect(
            lambda _: setattr(adjudicator, "method", self.merge.method)
        )
        self.submission_status, self.submitted, self.dispute = (
            create_label(),
            create_label(),
            create_label(role=""),
        )
        self.list = RaterScoreList()
        self.list.clicked.connect(
            lambda index: attempt(lambda: adjudicator.settle_dispute(index.row()))
        )
        self.outlines = QCheckBox("Show each rater's outlines")
        self.outlines.setChecked(True)
        self.outlines.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.outlines.toggled.connect(adjudicator.set_raters_visible)
        self._local_submit_row = create_row(
            create_button(actions["submit"], "primary"), create_button(actions["submit_file"])
        )
        self._file_submit_row = create_row(create_button(actions["submit_file"], "primary"))
        self._rater_section = widgets.create_column(
            create_label("Your work", "heading"),
            create_label("Accept a whole case (Ctrl+Enter), or lasso a part (Q) and mark it:"),
            create_row(create_button(actions["reviewed"]), create_button(actions["ambiguous"])),
            self.submission_status,
            self._local_submit_row,
            self._file_submit_row,
        )
        self._lead_section = widgets.create_column(
            create_label("Import from other raters", "heading"),
            create_row(
                create_button(actions["import_submission"]), create_button(actions["import_rater"])
            ),
            create_label("Merge", "heading"),
            self.submitted,
            self.merge,
            create_button(actions["agreement"]),
        )
        self._adjudication_section = widgets.create_column(
            create_label("Settle disagreements", "heading"),
            self.dispute,
            create_row(
                create_button(actions["previous_dispute"]),
                create_button(actions["keep_consensus"]),
                create_button(actions["next_dispute"], "primary"),
            ),
            self.list,
            self.outlines,
            create_row(create_button(actions["ambiguous"]), create_button(actions["accept"])),
        )
        cast(QVBoxLayout, self._adjudication_section.layout()).setStretchFactor(self.list, 1)
        self.rater_combo.setMinimumContentsLength(8)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for widget in (
            create_label("Working as", "heading"),
            create_row(self.rater_combo, create_button(actions["raters"])),
            self._rater_section,
            self._lead_section,
            self._adjudication_section,
        ):
            layout.addWidget(widget, 100 * (widget is self._adjudication_section))
        layout.addStretch(1)
        for signal in (
            session.cases_changed,
            session.case_changed,
            session.rater_changed,
            adjudicator.changed,
        ):
            signal.connect(self.refresh_state)
        session.opened.connect(lambda editor, _: editor.saved.connect(self.refresh_state))
        session.opened.connect(self.refresh_state)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh_state()

    def refresh_state(self) -> None:
        if not self.isVisible():
            return
        rater, case = self._project.rater, self._session.case
        is_lead = self._project.raters.can_view_other_raters(rater)
        self._raters = self._project.raters.list_raters() + [CONSENSUS] * is_lead
        if (names := [each.name for each in self._raters]) != [
            self.rater_combo.itemText(n) for n in range(self.rater_combo.count())
        ]:
            self.rater_combo.clear()
            self.rater_combo.addItems(names)
        self.rater_combo.setCurrentIndex([each.id for each in self._raters].index(rater.id))
        self.merge.select_method(self._adjudicator.method)
        latest = self._project.versions.list_latest(case.id) if case else []
        merged = self._adjudicator.adjudication
        merged_ids = {each.id for each in merged.versions} if merged else None
        listed = ", ".join(
            each.rater.name
            + f" (version {each.number})" * (each.number > 1)
            + " (not merged yet)" * bool(merged_ids and each.id not in merged_ids)
            for each in latest
        )
        status = f"Submitted by {listed}." if latest else "Nobody has submitted this case."
        unsubmitted = self._project.list_unsubmitted_raters(case) if case and latest else []
        if unsubmitted:
            status += f" Not yet submitted: {', '.join(each.name for each in unsubmitted)}."
        self.submitted.setText(status)
        self._rater_section.setVisible(rater != CONSENSUS)
        # On an assignment, the lead receives submissions only as files.
        self._file_submit_row.setVisible(bool(rater.class_ids))
        self._local_submit_row.setHidden(bool(rater.class_ids))
        self._lead_section.setVisible(is_lead and not rater.class_ids)
        self._adjudication_section.setVisible(merged is not None)
        if case and (editor := self._session.editor):
            is_submitted = self._project.versions.is_submitted(
                case.id, rater, editor.annotation.history
            )
            was_submitted = any(each.rater.id == rater.id for each in latest)
            self.submission_status.setText(
                "This case is submitted."
                if is_submitted
                else "This case has changed since you submitted it."
                if was_submitted
                else "Submit hands in every case that you reviewed."
            )
            self._show_disputes()

    def _show_disputes(self) -> None:
        judge = self._adjudicator
        if (merged := judge.adjudication) is None:
            return
        count, settled = len(merged.merge.disputes), judge.get_settled_disputes()
        text = f"{count:,} disagreement{'s' * (count != 1)}, {len(settled):,} settled."
        if judge.dispute_index is None:
            text += " N goes to the largest." * (len(settled) < count)
        else:
            winner_name = settled.get(judge.dispute_index)
            has_ranking = len({each.rater.seniority for each in merged.versions}) > 1
            tie = " Seniority broke a tie." if has_ranking else " List order broke a tie."
            tie *= merged.merge.disputes[judge.dispute_index].is_tied
            outcome_text = (
                f" Took {winner_name}'s version." if winner_name else " Kept the consensus."
            )
            detail = tie if winner_name is None else outcome_text
            text += f"\nThis is number {judge.dispute_index + 1}.{detail}"
        self.dispute.setText(text)
        headings = [
            f"F{index + 2}  " * (index < 9) + name + _describe_source(merged.provenances[index])
            for index, name in enumerate(merged.rater_names)
        ]
        tooltip_headings = [f"Take {name}'s version." for name in merged.rater_names]
        self.list.show_scores(judge.scores, headings, judge.rater_descriptions, tooltip_headings)


def _describe_source(provenance: Provenance) -> str:
    if not provenance.models:
        return ""
    names = ", ".join(dict.fromkeys(model.name for model in provenance.models))
    return f"\nProposed by {names}, {'edited' if provenance.is_edited else 'untouched'}"
