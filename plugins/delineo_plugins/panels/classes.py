"""The class list: what the tools paint with, and adding, renaming, recolouring and locking."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QColorDialog, QInputDialog, QMenu, QVBoxLayout, QWidget

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.label_class import PALETTE, LabelClass, LabelKind
from delineo_engine.services.cases import Classes
from delineo_plugins.actions import ActionRegistry, ActionSpec
from delineo_plugins.panels import widgets
from delineo_plugins.session import Session

_KIND_LABELS: dict[LabelKind, str] = {"nucleus": "nuclei", "region": "regions", "volume": "masks"}


class ClassPanel(QWidget):
    def __init__(self, session: Session, actions: ActionRegistry) -> None:
        super().__init__()
        self._actions = actions
        actions.register_handlers(self)
        for number in range(1, 10):
            spec = ActionSpec(
                f"class_{number}",
                f"Choose class {number}",
                keys=str(number),
                kind="slide",
                category="Tools",
                tooltip="Choose a class, and give it to the selected nuclei",
            )
            actions.register_action(spec, partial(self.select_class, number - 1))
        self._session, self._workspace = session, session.workspace
        self._label_sets = session.project.label_sets
        self._listed_classes: list[LabelClass] = []
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self._populate_menu)
        self._other_classes_menu = QMenu("Add from another case", self)
        self.list = widgets.create_short_list()
        self.list.setMinimumHeight(76)
        self.list.clicked.connect(
            lambda index: self._run_guarded(partial(self.select_class, index.row()))
        )
        self.list.doubleClicked.connect(lambda _: self._run_guarded(self.rename_class))
        self.list.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.list.customContextMenuRequested.connect(
            lambda position: self.menu.popup(self.list.mapToGlobal(position))
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.list)
        for signal in (
            session.opened,
            self._workspace.classes_changed,
            self._workspace.settings_changed,
        ):
            signal.connect(self._refresh_list)

    def select_class(self, index: int) -> None:
        if self._session.editor and index < len(self._listed_classes):
            self._session.editor.choose_class(self._listed_classes[index])

    @ActionSpec("next_class", "Next class", "Tools/2_classes", ".", kind="volume")
    def choose_next_class(self) -> None:
        """On a volume, the digit keys select window presets."""
        self.select_class((self.list.currentRow() + 1) % self.list.count())

    @ActionSpec(
        "add_nucleus_class",
        "New class of nuclei…",
        kind="slide",
        category="Classes",
        args=("nucleus",),
    )
    @ActionSpec(
        "add_region_class",
        "New class of regions…",
        kind="slide",
        category="Classes",
        args=("region",),
    )
    @ActionSpec(
        "add_volume_class",
        "New class of masks…",
        kind="volume",
        category="Classes",
        args=("volume",),
    )
    def prompt_add_class(self, kind: LabelKind) -> None:
        self._require_editable_classes()
        name, is_accepted = QInputDialog.getText(
            self, "New class", f"Name of the new class of {_KIND_LABELS[kind]}:"
        )
        if is_accepted:
            self._add_class(kind, name)

    @ActionSpec("rename_class", "Rename…", category="Classes")
    def rename_class(self) -> None:
        self._require_editable_classes()
        name, is_accepted = QInputDialog.getText(
            self, "Rename class", "Name, in this case:", text=self._current_class.name
        )
        if is_accepted:
            self._update_class(replace(self._current_class, name=name))

    @ActionSpec(
        "share_class",
        "Use in every case",
        category="Classes",
        enablement="has_case and can_share_classes",
    )
    def add_to_all_cases(self) -> None:
        self._require_editable_classes()
        self._label_sets.add_to_all_cases(label := self._current_class)
        self._workspace.message.emit(f"Every case now has '{label.name}', and so will new ones.")

    @ActionSpec(
        "rename_shared_class",
        "Rename in every case…",
        category="Classes",
        enablement="has_case and can_share_classes",
    )
    def rename_in_all_cases(self) -> None:
        self._require_editable_classes()
        name, is_accepted = QInputDialog.getText(
            self, "Rename class", "Name, in every case:", text=self._current_class.name
        )
        if is_accepted:
            self._label_sets.rename_in_all_cases(self._current_class, name)
            self._workspace.classes_changed.emit()

    @ActionSpec(
        "remove_shared_class",
        "Remove from every case",
        category="Classes",
        enablement="has_case and can_share_classes",
    )
    def remove_from_all_cases(self) -> None:
        self._require_editable_classes()
        retained_count = self._label_sets.remove_from_all_cases(label := self._current_class)
        self._workspace.classes_changed.emit()
        exception = ", except where it was used or is the last of its kind" * bool(retained_count)
        self._workspace.message.emit(f"'{label.name}' is removed from every case{exception}.")

    @ActionSpec("recolour_class", "Colour…", category="Classes")
    def recolour_class(self) -> None:
        for number, palette_colour in enumerate(PALETTE):
            QColorDialog.setCustomColor(
                2 * number, QColor(palette_colour)
            )  # Even indices are the top row.
        if (colour := QColorDialog.getColor(QColor(self._current_class.colour), self)).isValid():
            self._update_class(replace(self._current_class, colour=colour.name()))

    @ActionSpec(
        "lock",
        "Lock or unlock the class",
        "Edit/5_class",
        "L",
        tooltip="Against changes and overpainting",
    )
    def toggle_lock(self) -> None:
        self._update_class(replace(self._current_class, locked=not self._current_class.locked))

    @ActionSpec("remove_class", "Remove", category="Classes")
    def remove_class(self) -> None:
        self._require_editable_classes()
        self._classes.remove_class(self._current_class)
        self._workspace.classes_changed.emit()

    @property
    def _classes(self) -> Classes:
        return self._session.require_editor().annotation.classes

    @property
    def _current_class(self) -> LabelClass:
        return self._listed_classes[self.list.currentRow()]

    @property
    def _can_share_classes(self) -> bool:
        """A blind rater must not learn what others found from the names of their classes."""
        return not (self._workspace.fixed_class_ids or self._session.project.rater.blind)

    def _require_editable_classes(self) -> None:
        if self._workspace.fixed_class_ids:
            raise InvalidStateError(
                "Your assignment fixes the classes. Ask the lead to change them."
            )

    def _add_class(self, kind: LabelKind, name: str, colour: str | None = None) -> None:
        added = self._classes.get_or_create_class(kind, name, colour)
        self._workspace.classes_changed.emit()
        self.select_class(self._listed_classes.index(added))

    def _update_class(self, changed: LabelClass) -> None:
        self._classes.update_class(changed)
        self._workspace.classes_changed.emit()

    def _run_guarded(self, action: Callable[[], object]) -> None:
        self._workspace.jobs.run_guarded(action)

    def _populate_menu(self) -> None:
        self.menu.clear()
        kinds = self._session.editor.kinds if self._session.editor else ()
        action_ids = [f"add_{kind}_class" for kind in kinds]
        action_ids += "rename_class", "recolour_class", "lock", "remove_class"
        self.menu.addActions([self._actions[item] for item in action_ids])
        if not self._can_share_classes:
            return
        self.menu.addSeparator()
        self._other_classes_menu.clear()
        for item in self._label_sets.list_known_classes(*kinds):
            if not self._classes.find_by_name(item.kind, item.name):
                text = item.name + f"  ({_KIND_LABELS[item.kind]})" * (len(kinds) > 1)
                add = partial(self._add_class, item.kind, item.name, item.colour)
                self._other_classes_menu.addAction(
                    widgets.create_swatch_icon(item.colour),
                    text.replace("&", "&&"),
                    partial(self._run_guarded, add),
                )
        self.menu.addMenu(self._other_classes_menu).setEnabled(
            not self._other_classes_menu.isEmpty()
        )
        action_ids = ["share_class", "rename_shared_class", "remove_shared_class"]
        self.menu.addActions([self._actions[item] for item in action_ids])

    def _refresh_list(self) -> None:
        if (editor := self._session.editor) is None:
            return
        self._actions.update_context(can_share_classes=self._can_share_classes)
        if (
            classes := self._workspace.list_available_classes(*editor.kinds)
        ) != self._listed_classes:
            self._listed_classes = classes
            self.list.clear()
            for index, label_class in enumerate(classes):
                key = f"{index + 1}  " if label_class.kind != "volume" and index < 9 else ""
                notes = [_KIND_LABELS[label_class.kind]] if label_class.kind != "volume" else []
                if label_class.locked:
                    notes.append("locked")
                self.list.addItem(
                    key + label_class.name + (f"  ({', '.join(notes)})" if notes else "")
                )
                self.list.item(index).setIcon(widgets.create_swatch_icon(label_class.colour))
        if editor.label_class in classes:
            self.list.setCurrentRow(classes.index(editor.label_class))
