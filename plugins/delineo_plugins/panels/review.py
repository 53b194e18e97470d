"""Step 3: the summary of the annotation, and the review verdict."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QListWidget, QVBoxLayout, QWidget

from delineo_engine.services.viewing import SlideSummary, list_lesion_entries, summarise_slide
from delineo_plugins.panels import widgets
from delineo_plugins.panels.widgets import create_button, create_row
from delineo_plugins.session import AnyEditor, Session
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.workers import LatestRequestWorker

_MAX_LISTED_LESIONS = 300


class ReviewPanel(QWidget):
    def __init__(self, session: Session, actions: widgets.Actions) -> None:
        super().__init__()
        self._session = session
        self._summary_worker = LatestRequestWorker(session.workspace.jobs)
        self.summary = widgets.create_label(role="")
        self.status = widgets.create_label()
        self.lesions = widgets.create_short_list()
        self.lesions.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.lesions.setToolTip("A click goes to its largest slice. Ctrl-click chooses several.")
        self.lesions.clicked.connect(self._select_lesions)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for widget in (
            widgets.create_label("3  Review", "heading"),
            self.summary,
            self.lesions,
            create_row(
                create_button(actions["join_lesions"]), create_button(actions["delete_lesion"])
            ),
            self.status,
            create_row(
                create_button(actions["accept"], "primary"),
                *(create_button(actions[name]) for name in ("reject", "flag", "no_lesion")),
            ),
        ):
            layout.addWidget(widget, int(widget is self.lesions))
        session.opened.connect(self._on_case_opened)
        session.closing.connect(self._on_case_closing)
        session.workspace.classes_changed.connect(self._show_lesions)

    def _on_case_opened(self, editor: AnyEditor) -> None:
        self.lesions.setVisible(isinstance(editor, VolumeEditor))
        self.summary.setVisible(isinstance(editor, SlideEditor))
        editor.saved.connect(self._show_status)
        if isinstance(editor, VolumeEditor):
            editor.lesions_changed.connect(self._show_lesions)
            editor.changed.connect(self._show_selection)
        self._show_status()

    def _on_case_closing(self) -> None:
        self._summary_worker.discard_requests()
        self.lesions.clear()
        self.summary.clear()
        self.status.clear()

    def _show_status(self) -> None:
        if (editor := self._session.editor) is None:
            return
        annotation = editor.annotation
        verdict, proposed = annotation.runs.get_verdict(), annotation.runs.list_runs()
        if verdict:
            self.status.setText(f"Marked as {verdict}.")
        elif self._session.project.has_review(annotation.history):
            self.status.setText("Reviewed in part.")
        else:
            self.status.setText("Model output, not yet accepted." if proposed else "Not reviewed.")
        if isinstance(editor, SlideEditor):
            self._summary_worker.submit_request(
                partial(summarise_slide, editor.annotation), self._show_summary
            )

    def _show_summary(self, summary: SlideSummary) -> None:
        self.summary.setText(_format_slide_summary(summary))

    def _show_lesions(self) -> None:
        if not isinstance(editor := self._session.editor, VolumeEditor):
            return
        entries = list_lesion_entries(editor.annotation, editor.lesions)
        self.lesions.clear()
        for index, entry in enumerate(entries[:_MAX_LISTED_LESIONS]):
            size = _format_size(entry.volume_ml)
            self.lesions.addItem(f"{entry.name}{size}   slice {entry.slice_number}")
            item = self.lesions.item(index)
            item.setIcon(widgets.create_swatch_icon(entry.colour))
            if entry.is_speck:
                item.setForeground(QColor("#98a2b3"))
                item.setToolTip(
                    "Too small to count as lesions. They stay in the mask until deleted."
                )
            elif entry.subregion_names:
                item.setToolTip(
                    widgets.escape_tooltip(f"Sub-regions: {', '.join(entry.subregion_names)}")
                )
        if not editor.lesions:
            self.lesions.addItem(
                "Nothing is outlined yet.\nSegment (R), or draw with the Brush (B)."
            )
            self.lesions.item(0).setFlags(Qt.ItemFlag.NoItemFlags)
            self.lesions.item(0).setForeground(QColor("#98a2b3"))
        if (unlisted := len(editor.lesions) - _MAX_LISTED_LESIONS) > 0:
            self.lesions.addItem(f"and {unlisted:,} more")
        self._show_selection()

    def _show_selection(self) -> None:
        """Mirror the editor's selection, which the Measure tab also changes."""
        if isinstance(editor := self._session.editor, VolumeEditor):
            for index, lesion in enumerate(
                editor.lesions[: min(_MAX_LISTED_LESIONS, self.lesions.count())]
            ):
                self.lesions.item(index).setSelected(lesion in editor.selected_lesions)

    def _select_lesions(self) -> None:
        if isinstance(editor := self._session.editor, VolumeEditor):
            rows = (index.row() for index in self.lesions.selectedIndexes())
            listed = editor.lesions[:_MAX_LISTED_LESIONS]
            editor.select_lesions([listed[each] for each in rows if each < len(listed)])


def _format_size(volume_ml: float | None) -> str:
    if volume_ml is None:
        return ""
    return (
        "   <0.01 ml" if volume_ml < 0.01 else f"   {volume_ml:,.{2 if volume_ml < 1 else 1}f} ml"
    )


def _format_slide_summary(summary: SlideSummary) -> str:
    text = f"{summary.nucleus_count:,} {'nucleus' if summary.nucleus_count == 1 else 'nuclei'}, "
    text += f"{summary.region_count:,} region{'s' * (summary.region_count != 1)}"
    if summary.proposed_region_count:
        text += f", {summary.proposed_region_count:,} not accepted"
    if summary.analysed_fraction is None:
        return text
    percent = int(100 * summary.analysed_fraction + 1e-6)
    text += f"\nThe model has seen {percent or 'under 1'}% of the slide"
    return text + (", and has not finished." if summary.has_unfinished_run else ".")
