"""The main window: the worklist, the image view, and the tabs of panels."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QByteArray, QEvent, Qt
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon, QKeyEvent
from PySide6.QtWidgets import QMainWindow, QMenu, QSplitter, QTabWidget

from delineo_app.actions.case import CaseActions
from delineo_app.actions.controls import ControlActions
from delineo_app.actions.edit import EditActions
from delineo_app.actions.file import FileActions
from delineo_app.actions.help import HelpActions
from delineo_app.actions.panels import PanelActions
from delineo_app.actions.raters import RaterActions
from delineo_app.actions.view import ViewActions
from delineo_app.central_widget import CentralWidget
from delineo_app.file_chooser import FileChooser
from delineo_app.preferences import Preferences
from delineo_app.projects_menu import ProjectsMenu
from delineo_app.status_bar import StatusBar
from delineo_app.worklist import Worklist
from delineo_engine.core.directories import get_default_project_directory
from delineo_engine.services.formats import is_annotation_file
from delineo_engine.services.projects import Project
from delineo_plugins.actions import ActionRegistry
from delineo_plugins.panels import widgets
from delineo_plugins.panels.correction import CorrectionPanel
from delineo_plugins.panels.finetuning import FinetuningPanel
from delineo_plugins.panels.gleason import GleasonPanel
from delineo_plugins.panels.measurement.panel import MeasurementPanel
from delineo_plugins.panels.nucleus_types import NucleusTypesPanel
from delineo_plugins.panels.raters import RatersPanel
from delineo_plugins.panels.report import ReportPanel
from delineo_plugins.panels.review import ReviewPanel
from delineo_plugins.panels.segment import SegmentPanel
from delineo_plugins.session import Session
from delineo_plugins.session_host import SessionHost
from delineo_plugins.tools.adjudicator import Adjudicator
from delineo_plugins.workspace import Workspace

_MENU_IDS = ("File", "Edit", "Tools", "View", "Case", "Raters", "Help")


class MainWindow(QMainWindow):
    def __init__(self, project: Project) -> None:
        super().__init__()
        self.setWindowTitle("Delineo")
        self.setWindowIcon(QIcon("icons:app.svg"))
        self.setAcceptDrops(True)
        self.file_chooser = FileChooser(self)
        self.workspace = Workspace(project)
        self.session = Session(self.workspace)
        self.action_registry = ActionRegistry(self, self.session)
        self.file_actions = FileActions(self)
        for handler_type in (EditActions, ViewActions, CaseActions, HelpActions):
            handler_type(self)
        self._preferences = Preferences()
        self.projects_menu = ProjectsMenu(self, self.file_chooser, self._preferences)
        self.worklist = Worklist(self.session)
        self.central_widget = CentralWidget(self.session, self.action_registry)
        host = SessionHost(self.session, self.action_registry)
        self.segment_panel = SegmentPanel(host, "1  Segment")
        self.correction_panel = CorrectionPanel(self.session, host, self.action_registry)
        self.review_panel = ReviewPanel(self.session, self.action_registry)
        self.measurement_panel = MeasurementPanel(
            self.session, self.file_chooser.choose_output_file
        )
        self.report_panel = ReportPanel(self.session, self.action_registry)
        self.gleason_panel = GleasonPanel(self.session, lambda: self.central_widget.view)
        self.adjudicator = Adjudicator(self.session)
        self.rater_actions = RaterActions(self)
        self.raters_panel = RatersPanel(self.session, self.adjudicator, self.action_registry)
        self.finetuning_panel = FinetuningPanel(self.session)
        self.finetuning_panel.model_added.connect(self.segment_panel.select_model)
        self.nucleus_types_panel = NucleusTypesPanel(self.session, self.action_registry)
        self.status_bar = StatusBar(self.workspace)
        self.setStatusBar(self.status_bar)
        self.session.closing.connect(self.status_bar.readout.clear)
        self.tabs = self._create_tabs()
        self._splitter = splitter = QSplitter(childrenCollapsible=False, handleWidth=2)
        for position, widget in enumerate((self.worklist, self.central_widget, self.tabs)):
            splitter.addWidget(widget)
            splitter.setStretchFactor(position, int(widget is self.central_widget))
        splitter.setSizes([220, 850, 290])
        splitter.restoreState(self._preferences.get_value("splitter", QByteArray()))
        splitter.splitterMoved.connect(self._save_layout)
        self.setCentralWidget(splitter)
        self.panel_actions = PanelActions(self)
        self.control_actions = ControlActions(self)
        self.action_registry.register_handlers(self.worklist)
        for menu_id in _MENU_IDS:
            self.action_registry.populate_menu(self.menuBar().addMenu(menu_id), menu_id)
        self.menuBar().findChildren(QMenu)[0].insertMenu(
            self.action_registry["backup"], self.projects_menu
        )
        self.workspace.message.connect(self.central_widget.show_message)
        self.workspace.jobs.failed.connect(
            lambda text: self.central_widget.show_message(text, "error")
        )
        for signal in (self.session.opened, self.session.cases_changed, self.session.case_changed):
            signal.connect(self._update_for_case)
        self._update_for_case()

    def open_paths(
        self, paths: Sequence[Path], mpp: float | None = None, volume_index: int | None = None
    ) -> None:
        """Add images to the worklist. Import annotations into the first image or the open case."""
        if self.rater_actions.open_exchange_files(paths):
            return
        annotation_paths = [path for path in paths if is_annotation_file(path)]

        def import_annotation_files() -> None:
            for path in annotation_paths:
                self.file_actions.import_annotations(path)

        if images := [path for path in paths if path not in annotation_paths]:
            self.session.add_paths(images, mpp, volume_index, import_annotation_files)
        elif annotation_paths:
            self.workspace.jobs.run_guarded(import_annotation_files)
        elif case := self.session.project.find_last_viewed_case():
            self.session.open_case(case)

    def show_restored(self) -> None:
        """Show the window with its saved geometry, or maximised if none is saved."""
        if directory := self.session.project.directory:
            self._preferences.add_recent_project(directory)
        if self.restoreGeometry(self._preferences.get_value("geometry", QByteArray())):
            self.show()
        else:
            self.setGeometry(self.screen().availableGeometry())
            self.showMaximized()
        self.activateWindow()

    def show_tab(self, title: str) -> None:
        titles = [self.tabs.tabText(index) for index in range(self.tabs.count())]
        self.tabs.setCurrentIndex(titles.index(title))

    def run_action(self, action_id: str) -> None:
        """Trigger the action, or show why it is disabled."""
        action = self.action_registry[action_id]
        if action.isEnabled():
            action.trigger()
        elif self.session.editor is None:
            self.central_widget.show_message("Open an image first.")
        else:
            self.central_widget.show_message(f"'{action.text()}' does not apply to this case.")

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := [
            Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()
        ]:
            self.open_paths(paths)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Space and not event.isAutoRepeat():
            self.workspace.update_settings(space_held=event.type() == QEvent.Type.KeyPress)

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        self.keyPressEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.ActivationChange:
            self.workspace.update_settings(
                space_held=False
            )  # Another window may get the release event.
        super().changeEvent(event)

    def closeEvent(self, event: QCloseEvent) -> None:
        self._preferences.set_value("geometry", self.saveGeometry())
        self.session.close_case()
        self.finetuning_panel.stop_survey()
        self.workspace.jobs.stop_all()

    def _create_tabs(self) -> QTabWidget:
        """Create the tabs. The Outline tab lists its panels in workflow order."""
        export = widgets.create_row(
            *(widgets.create_button(self.action_registry[name]) for name in ("export", "import"))
        )
        steps = (
            self.segment_panel,
            self.correction_panel,
            self.review_panel,
            widgets.create_label("4  Export", "heading"),
        )
        self._outline_page = widgets.ScrollPage(*steps, export, add_stretch=True)
        self.correction_panel.setMaximumHeight(
            460
        )  # On a large display, Accept stays near the tools.
        self._outline_page.column_layout.setStretchFactor(self.correction_panel, 2)
        pages = {
            "Outline": self._outline_page,
            "Raters": widgets.ScrollPage(self.raters_panel),
            "Measure": widgets.ScrollPage(
                self.measurement_panel, self.gleason_panel, self.report_panel, add_stretch=True
            ),
            "Train": widgets.ScrollPage(
                self.nucleus_types_panel, self.finetuning_panel, add_stretch=True
            ),
        }
        tabs = QTabWidget(documentMode=True)
        tabs.setMinimumWidth(290)
        tabs.tabBar().setExpanding(True)
        tabs.tabBar().setDrawBase(False)
        tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for title, page in pages.items():
            tabs.addTab(page, title)
        return tabs

    def _save_layout(self) -> None:
        self._preferences.set_value("splitter", self._splitter.saveState())

    def _update_for_case(self) -> None:
        session = self.session
        self.tabs.setVisible(session.case is not None)
        self._outline_page.setEnabled(session.editor is not None)
        self._outline_page.column_layout.setStretchFactor(
            self.review_panel, 2 * (self.action_registry.kind == "volume")
        )
        rater, has_multiple_raters = (
            session.project.rater,
            len(session.project.raters.list_raters()) > 1,
        )
        directory, title = session.project.directory, ["Delineo"]
        if directory and directory.absolute() != get_default_project_directory().absolute():
            title.append(directory.absolute().name)
        self.setWindowTitle(
            " – ".join(title + [rater.name] * (has_multiple_raters or not rater.id))
        )
        if session.case:
            rater = session.project.raters.apply_assignment(rater, session.case.fingerprint)
        self.segment_panel.setVisible(not rater.blind)
        self.worklist.setVisible(self.worklist.topLevelItemCount() > 0)
