"""The worklist: a tree of cases, grouped by patient and study where those are known."""

from functools import partial

from PySide6.QtCore import QItemSelectionModel, QPoint, QSize, Qt
from PySide6.QtGui import QColor, QIcon, QMouseEvent, QPainter, QPixmap
from PySide6.QtWidgets import (
    QInputDialog,
    QMenu,
    QTreeWidget,
    QTreeWidgetItem,
    QTreeWidgetItemIterator,
)

from delineo_engine.core.errors import DelineoError
from delineo_engine.services.cases import (
    Case,
    PatientRequest,
    WorklistEntry,
    assign_patient,
    list_worklist,
)
from delineo_engine.services.viewing import THUMBNAIL_SIZE_PX, render_thumbnail_png
from delineo_plugins.actions import ActionSpec
from delineo_plugins.panels.widgets import escape_tooltip
from delineo_plugins.session import Session
from delineo_plugins.workers import LatestRequestWorker

_STATUS_LABELS = {
    "accepted": "✓ Accepted",
    "rejected": "✗ Rejected",
    "flagged": "⚑ Flagged",
    "no lesion": "✓ No lesion",
}
_NO_PATIENT_HEADING = "No patient stated"
_CASE_ID_ROLE = Qt.ItemDataRole.UserRole
_SELECT_ONLY = QItemSelectionModel.SelectionFlag.ClearAndSelect


class Worklist(QTreeWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._project = session, session.project
        self._cases: dict[int, Case] = {}
        self._items: dict[int, QTreeWidgetItem] = {}
        self._groups: dict[tuple[str, ...], QTreeWidgetItem] = {}
        self._headings: dict[int, tuple[str, ...]] = {}
        self._display_names: dict[int, str] = {}
        self._thumbnail_case_ids: set[int] = set()
        self._placeholder_icon = _create_icon(b"")
        self._thumbnail_worker = LatestRequestWorker(session.workspace.jobs)
        self.setHeaderHidden(True)
        self.setIconSize(QSize(THUMBNAIL_SIZE_PX // 2, THUMBNAIL_SIZE_PX // 2))
        self.setIndentation(8)
        self.setRootIsDecorated(False)
        self.setItemsExpandable(False)  # Key navigation would skip collapsed cases.
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setWordWrap(True)  # Two echoes differ only at the end of a long name.
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.customContextMenuRequested.connect(self._show_context_menu)
        self.itemClicked.connect(self._open_item)
        self.verticalScrollBar().valueChanged.connect(self._request_next_thumbnail)
        session.cases_changed.connect(self.refresh_cases)
        session.case_changed.connect(self._refresh_case)
        session.opened.connect(lambda editor, _: editor.saved.connect(self._refresh_open_case))
        self.refresh_cases()

    def list_cases(self) -> list[Case]:
        """Return the cases in display order."""
        case_ids = (each.value().data(0, _CASE_ID_ROLE) for each in QTreeWidgetItemIterator(self))  # type: ignore[attr-defined]
        return [self._cases[case_id] for case_id in case_ids if case_id is not None]

    def open_adjacent_case(self, offset: int) -> bool:
        """Open the next case if `offset` > 0, else the previous one.

        Return False if there is none.
        """
        item = self._items.get(self._session.case.id) if self._session.case else None
        get_adjacent_item = self.itemBelow if offset > 0 or item is None else self.itemAbove
        adjacent_item = get_adjacent_item(item) if item else self.topLevelItem(0)
        while adjacent_item and adjacent_item.data(0, _CASE_ID_ROLE) is None:
            adjacent_item = get_adjacent_item(adjacent_item)
        if adjacent_item:
            self._session.open_case(self._cases[adjacent_item.data(0, _CASE_ID_ROLE)])
        return adjacent_item is not None

    def refresh_cases(self) -> None:
        entries = list_worklist(self._project)
        headings = _get_headings(entries)
        self._display_names = {entry.case.id: entry.display_name for entry in entries}
        if any(headings.get(case_id) != self._headings[case_id] for case_id in self._items):
            self.clear()
            self._items, self._groups, self._thumbnail_case_ids = {}, {}, set()
        self._cases, self._headings = {}, headings
        for entry in entries:
            self._update_item(entry.case)
        self._highlight_open_case()
        self._request_next_thumbnail()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:  # Qt selects a row with any button.
            super().mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not event.buttons():  # A drag selects rows without opening them.
            super().mouseMoveEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            super().mouseReleaseEvent(event)
        self._highlight_open_case()

    def _highlight_open_case(self) -> None:
        case = self._session.case
        if case and case.id in self._items:
            self.setCurrentItem(self._items[case.id], 0, _SELECT_ONLY)
        else:
            self.clearSelection()

    def resizeEvent(self, event: object) -> None:
        super().resizeEvent(event)  # type: ignore[arg-type]
        self._request_next_thumbnail()

    def _refresh_case(self, case: Case) -> None:
        """Update one row without a full refresh, because there may be thousands of cases."""
        if case.id in self._items:
            self._update_item(self._project.find_case(case.fingerprint) or case)
        elif self._session.case and self._session.case.id == case.id:
            self.refresh_cases()
        self._highlight_open_case()

    def _refresh_open_case(self) -> None:
        case = self._session.case and self._project.find_case(self._session.case.fingerprint)
        if case and case.id in self._items:
            self._update_item(case)

    def _update_item(self, case: Case) -> None:
        if self._cases.get(case.id) == case:
            return
        if case.id not in self._items:
            parent = self._ensure_group_item(self._headings[case.id])
            item = self._items[case.id] = QTreeWidgetItem(parent)
            item.setData(0, _CASE_ID_ROLE, case.id)
            item.setIcon(0, self._placeholder_icon)
        self._cases[case.id] = case
        status = _STATUS_LABELS.get(case.status, case.status.capitalize())
        key = f" · {case.patient_key}" if case.patient and case.patient_key != case.patient else ""
        self._items[case.id].setText(0, f"{self._display_names[case.id]}\n{status}{key}")
        self._items[case.id].setToolTip(0, escape_tooltip(f"{case.name}: {case.path}"))

    def _ensure_group_item(self, titles: tuple[str, ...]) -> QTreeWidgetItem:
        if not titles:
            return self.invisibleRootItem()
        if titles not in self._groups:
            item = self._groups[titles] = QTreeWidgetItem(
                self._ensure_group_item(titles[:-1]), [titles[-1]]
            )
            item.setFlags(Qt.ItemFlag.ItemIsEnabled)
            item.setForeground(0, QColor("#8fbaf0" if len(titles) == 1 else "#98a2b3"))
            item.setToolTip(0, escape_tooltip(titles[-1]))
            item.setExpanded(True)
        return self._groups[titles]

    def _open_item(self, item: QTreeWidgetItem) -> None:
        case, session = self._cases.get(item.data(0, _CASE_ID_ROLE)), self._session
        if case and not (session.editor and session.case and session.case.id == case.id):
            session.open_case(case)

    def _show_context_menu(self, position: QPoint) -> None:
        if (item := self.itemAt(position)) and (
            case := self._cases.get(item.data(0, _CASE_ID_ROLE))
        ):
            menu = QMenu(self)
            # The highlight stays on the open case, so the menu names the case that it acts on.
            title = "   ".join(filter(None, (case.patient, self._display_names[case.id])))
            menu.addAction(title.replace("&", "&&")).setEnabled(False)
            menu.addAction("Set the patient…", partial(self._ask_patient, case))
            menu.addAction(
                "Take off the worklist (its work is kept)", partial(self._unlist_case, case)
            )
            menu.popup(self.mapToGlobal(position))

    @ActionSpec("set_patient", "Set the patient…", "Case/5_record")
    def _ask_open_case_patient(self) -> None:
        if case := self._session.case:
            self._ask_patient(self._cases.get(case.id, case))

    @ActionSpec("unlist", "Take off the worklist (its work is kept)", "Case/5_record")
    def _unlist_open_case(self) -> None:
        if case := self._session.case:
            self._unlist_case(case)

    def _ask_patient(self, case: Case) -> None:
        current_key = case.patient_record.key if case.patient_record else ""
        question = "A code that is the same for all of this patient's cases:"
        key, is_accepted = QInputDialog.getText(self, "Patient", question, text=current_key)
        if is_accepted:
            request = PatientRequest(self._project, case, key)
            self._session.workspace.jobs.run_guarded(partial(assign_patient, request))
            self._session.cases_changed.emit()

    def _unlist_case(self, case: Case) -> None:
        if self._session.case and self._session.case.id == case.id:
            self._session.close_case()
        self._session.workspace.jobs.run_guarded(lambda: self._project.unlist_case(case))
        self._session.cases_changed.emit()

    def _request_next_thumbnail(self) -> None:
        """Request the thumbnail of the first visible row that has none."""
        rows = (self.itemAt(4, y) for y in range(0, self.viewport().height(), 20))
        visible_case_ids = (item.data(0, _CASE_ID_ROLE) for item in rows if item)
        case_id = next(
            (
                each
                for each in visible_case_ids
                if each is not None and each not in self._thumbnail_case_ids
            ),
            None,
        )
        if case_id is not None:
            self._thumbnail_worker.submit_request(
                partial(self._load_thumbnail, self._cases[case_id]),
                partial(self._set_thumbnail, case_id),
            )

    def _load_thumbnail(self, case: Case) -> bytes:
        try:
            if (png := self._project.get_thumbnail(case)) is None:
                self._project.set_thumbnail(
                    case, png := render_thumbnail_png(self._session.open_image(case))
                )
        except DelineoError:
            return b""  # The error is reported when the case is opened.
        return png

    def _set_thumbnail(self, case_id: int, png: bytes) -> None:
        self._thumbnail_case_ids.add(case_id)
        if case_id in self._items:
            self._items[case_id].setIcon(0, _create_icon(png))
        self._request_next_thumbnail()


def _get_headings(entries: list[WorklistEntry]) -> dict[int, tuple[str, ...]]:
    """If any case has a heading then all do, or a row would appear under the heading above it."""
    headings = {
        entry.case.id: (entry.patient.key, *([entry.study.title] if entry.study else []))
        for entry in entries
        if entry.patient
    }
    default = (_NO_PATIENT_HEADING,) if headings else ()
    return {entry.case.id: headings.get(entry.case.id, default) for entry in entries}


def _create_icon(png: bytes) -> QIcon:
    square, thumbnail = QPixmap(THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX), QPixmap()
    square.fill(QColor("#22262e"))
    if thumbnail.loadFromData(png):
        with QPainter(square) as painter:
            painter.drawPixmap(square.rect().center() - thumbnail.rect().center(), thumbnail)
    icon = QIcon(square)
    icon.addPixmap(square, QIcon.Mode.Selected)
    return icon
