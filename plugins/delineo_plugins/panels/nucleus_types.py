"""Classifies a slide's nuclei from the user's examples, or with a saved classifier."""

from typing import TYPE_CHECKING

import shapely
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QInputDialog, QSizePolicy, QVBoxLayout, QWidget

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.progress import ProgressCallback
from delineo_plugins.panels import widgets
from delineo_plugins.panels.widgets import create_button, create_label, create_row
from delineo_plugins.session import AnyEditor, Session
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.workers import LatestRequestWorker

if TYPE_CHECKING:
    from delineo_engine.services.nucleus_types import Classifier

_TRAIN_FROM_EXAMPLES = "Learn from my examples"


class NucleusTypesPanel(QWidget):
    def __init__(self, session: Session, actions: widgets.Actions) -> None:
        super().__init__()
        self._session, self._workspace = session, session.workspace
        self._count_worker = LatestRequestWorker(self._workspace.jobs)
        self._listed_classes: list[LabelClass] = []
        self._trained_classifier: Classifier | None = None
        self.list, self.source, self.outcome = (
            widgets.create_short_list(),
            widgets.create_combo_box(),
            create_label(),
        )
        self.list.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.list.setFixedHeight(96)
        self.list.clicked.connect(
            lambda index: self._editor.choose_class(self._listed_classes[index.row()])
        )
        self.source.addItem(_TRAIN_FROM_EXAMPLES)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for widget in (
            create_label("Nucleus types", "heading"),
            create_label(
                "Click or lasso some nuclei, then click their type. A dozen of each will do."
            ),
            self.list,
            create_row(
                create_button(actions["new_type"]), create_button(actions["keep_classifier"])
            ),
            self.source,
            create_row(
                create_button(actions["type_view"], "primary"), create_button(actions["type_all"])
            ),
            self.outcome,
        ):
            layout.addWidget(widget)
        session.opened.connect(self._on_case_opened)
        session.closing.connect(self._count_worker.discard_requests)
        self._workspace.classes_changed.connect(self._request_counts)

    def showEvent(self, event: QShowEvent) -> None:
        self._list_saved_classifiers()
        self._request_counts()

    def start_classification(self, whole_image: bool) -> None:
        editor, name = self._editor, self.source.currentText()
        annotation, is_own = editor.annotation, self.source.currentIndex() == 0
        area = (
            None
            if whole_image
            else editor.selection.get_area(annotation) or shapely.box(*editor.view_bounds)
        )

        def run_classifier(progress: ProgressCallback) -> str:
            from delineo_engine.services.nucleus_types import ClassifyRequest, classify_nuclei

            request = ClassifyRequest(annotation, None if is_own else name, area)
            result = classify_nuclei(request, progress)
            self._workspace.jobs.call_on_gui_thread(
                lambda: self._on_classified(result.classifier, is_own)
            )
            count_text = ", ".join(f"{count:,} {kind}" for kind, count in result.counts.items())
            return (
                f"Proposed {count_text}."
                if count_text
                else "Every nucleus here has its type already."
            )

        editor.require_saved()
        editor.start_model_run("Typing nuclei", run_classifier)
        editor.clear_selection()

    def prompt_save_classifier(self) -> None:
        from delineo_engine.services.nucleus_types import save_classifier

        if self._trained_classifier is None:
            raise InvalidStateError(
                "Type some nuclei from your examples first. Then it can be kept."
            )
        name, ok = QInputDialog.getText(self, "Keep for other slides", "Name of the classifier:")
        if ok:
            save_classifier(self._trained_classifier, name.strip())
            self._list_saved_classifiers()
            self._workspace.message.emit(f"'{name.strip()}' is in the list, for any slide.")

    @property
    def _editor(self) -> SlideEditor:
        if not isinstance(editor := self._session.editor, SlideEditor):
            raise InvalidStateError("Open a slide first.")
        return editor

    def _on_case_opened(self, editor: AnyEditor) -> None:
        self.setVisible(isinstance(editor, SlideEditor))
        editor.saved.connect(self._request_counts)
        self._request_counts()

    def _on_classified(self, classifier: Classifier, is_newly_trained: bool) -> None:
        self._trained_classifier = classifier if is_newly_trained else self._trained_classifier
        self.outcome.setText(
            ""
            if classifier.accuracy is None
            else f"On examples that it had not seen, it got {classifier.accuracy:.0%} right. "
            "Correct its mistakes and type again."
        )

    def _list_saved_classifiers(self) -> None:
        from delineo_engine.services.nucleus_types import list_classifier_names

        selected_name = self.source.currentText()
        self.source.clear()
        self.source.addItems([_TRAIN_FROM_EXAMPLES, *list_classifier_names()])
        self.source.setCurrentText(selected_name)

    def _request_counts(self) -> None:
        if self.isVisible() and isinstance(editor := self._session.editor, SlideEditor):

            def compute_counts() -> dict[int, int]:
                from delineo_engine.services.nucleus_types import count_examples

                return count_examples(editor.annotation)

            self._count_worker.submit_request(compute_counts, self._show_counts)

    def _show_counts(self, counts: dict[int, int]) -> None:
        classes = self._workspace.list_available_classes("nucleus", "region")
        self._listed_classes = [
            c for c in classes if c.kind == "nucleus" and c.name.casefold() != "nucleus"
        ]
        self.list.clear()
        self.list.setVisible(bool(self._listed_classes))
        for index, label_class in enumerate(self._listed_classes):
            key, count = classes.index(label_class) + 1, counts.get(label_class.id, 0)
            examples = f"{count:,} example{'s' * (count != 1)}"
            self.list.addItem(f"{key}  " * (key < 10) + f"{label_class.name}   {examples}")
            self.list.item(index).setIcon(widgets.create_swatch_icon(label_class.colour))
