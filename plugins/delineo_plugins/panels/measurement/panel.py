"""The open case's measurements. Nothing is imported or computed while the panel is hidden."""

from typing import TYPE_CHECKING

from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QVBoxLayout, QWidget

from delineo_plugins.panels import widgets
from delineo_plugins.session import Session
from delineo_plugins.tools.slide_editor import SlideEditor

if TYPE_CHECKING:
    from delineo_plugins.panels.measurement.slide_summary import SlideMeasurementSection
    from delineo_plugins.panels.measurement.table_dialog import PathChooser
    from delineo_plugins.panels.measurement.volume_summary import VolumeMeasurementSection


class MeasurementPanel(QWidget):
    def __init__(self, session: Session, ask_path: PathChooser) -> None:
        super().__init__()
        self._session, self._ask_path = session, ask_path
        self.section: SlideMeasurementSection | VolumeMeasurementSection | None = None
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(4)
        self._layout.addWidget(widgets.create_label("Measurements", "heading"))
        session.opened.connect(self._refresh_section)
        session.closing.connect(self._on_case_closing)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh_section()

    def hideEvent(self, event: QHideEvent) -> None:
        if self.section:
            self.section.suspend_updates()

    def _refresh_section(self) -> None:
        if (editor := self._session.editor) is None or not self.isVisible():
            return
        if self.section is None:
            if isinstance(editor, SlideEditor):
                from delineo_plugins.panels.measurement.slide_summary import SlideMeasurementSection

                self.section = SlideMeasurementSection(editor, self._ask_path)
            else:
                from delineo_plugins.panels.measurement.volume_summary import (
                    VolumeMeasurementSection,
                )

                self.section = VolumeMeasurementSection(self._session, editor)
            self._layout.addWidget(self.section)
            self.section.show()
        self.section.refresh_measurements()

    def _on_case_closing(self) -> None:
        if self.section:
            self.section.stop_updates()
            self.section.hide()
            self.section.deleteLater()
            self.section = None
