"""The central widget: the case's banner and notices, the image view, and transient messages."""

from typing import Any, cast

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QSizePolicy, QStackedWidget, QVBoxLayout, QWidget
from superqt import QElidingLabel

from delineo_app.verdict_guard import VerdictGuard
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.services.cases import Case, LinkedImage, list_worklist
from delineo_plugins.panels import widgets
from delineo_plugins.session import AnyEditor, Session
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.tools.volume_editor import VolumeEditor
from delineo_plugins.viewers.slides.view import SlideView
from delineo_plugins.viewers.view import ImageView
from delineo_plugins.viewers.volumes.view import VolumeView
from delineo_resources.window_presets import WINDOW_PRESETS

MAGNIFICATIONS = (5, 10, 20, 40)
_MESSAGE_DURATION_MS, _ERROR_DURATION_MS = 3500, 12_000
_VIEW_SAVE_INTERVAL_MS = 3000


class CentralWidget(QWidget):
    def __init__(self, session: Session, actions: widgets.Actions) -> None:
        super().__init__()
        self._session, self._actions = session, actions
        self.view: ImageView | None = None
        self._views: dict[type, SlideView | VolumeView] = {}
        """Created lazily, because each canvas takes about 250 ms to construct."""
        self._sequences: list[Case] = []
        self._links: dict[int, LinkedImage] = {}
        self._display_names: dict[int, str] = {}
        self._displayed_fingerprint = ""
        self._case_notices: list[str] = []
        self.verdict_guard = VerdictGuard(session)
        self.banner = QElidingLabel(textFormat=Qt.TextFormat.PlainText)
        self.banner.setProperty("role", "title")
        self.banner.setElideMode(Qt.TextElideMode.ElideMiddle)
        self.notice = widgets.create_label(role="notice")
        self.sequences, self.presets = widgets.create_combo_box(), widgets.create_combo_box()
        self.sequences.setToolTip("Show another series of this study under the same masks")
        self.sequences.setSizeAdjustPolicy(self.sequences.SizeAdjustPolicy.AdjustToContents)
        self.sequences.setMaximumWidth(320)
        self.sequences.activated.connect(self._show_sequence)
        self.presets.setPlaceholderText("Window")
        self.presets.addItems(
            [f"{n}  {name}" for n, name in enumerate(WINDOW_PRESETS, 1)] + ["0  Automatic"]
        )
        self.presets.activated.connect(self._apply_preset)
        self._welcome_page, self._blank_page = _create_welcome_page(actions), QWidget()
        self._stack = QStackedWidget()
        for page in (self._welcome_page, self._blank_page):
            self._stack.addWidget(page)
        self._toolbar = self._create_toolbar()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        for widget in (self._toolbar, self.notice, self._stack):
            layout.addWidget(widget, int(widget is self._stack))
        self.message = widgets.create_label(role="message")
        self.preview = widgets.create_row(
            widgets.create_label("The preview is outlined in white.", "message", wrap=False),
            widgets.create_button(actions["confirm"], "primary"),
            widgets.create_button(actions["dismiss"]),
        )
        self._message_timer = QTimer(self, singleShot=True)
        self._message_timer.timeout.connect(self.message.hide)
        for overlay in (self.message, self.preview):
            overlay.setParent(self)
        self.message.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        for hidden in (self._toolbar, self.notice, self.message, self.preview):
            hidden.hide()
        # Save periodically, because a crash or power loss delivers no close event.
        save_timer = QTimer(self, interval=_VIEW_SAVE_INTERVAL_MS)
        save_timer.timeout.connect(self._save_view_state)
        save_timer.start()
        session.opened.connect(self._open_view)
        session.closing.connect(self._close_view)
        session.cases_changed.connect(self._show_welcome_page)
        session.cases_changed.connect(self._refresh_banner)

    def require_view(self) -> ImageView:
        if self.view is None:
            raise InvalidStateError("Open an image first.")
        return self.view

    def get_display_name(self, case: Case) -> str:
        return self._display_names.get(case.id, case.name)

    def show_message(self, text: str, role: str = "message") -> None:
        self.message.setText(text)
        self.message.setProperty("role", role)
        self.message.style().polish(self.message)
        self.message.show()
        self._message_timer.start(
            _ERROR_DURATION_MS if role == "error" else _MESSAGE_DURATION_MS + 30 * len(text)
        )
        self._position_overlays()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._position_overlays()

    def _create_toolbar(self) -> QWidget:
        names = [*(f"power_{power}" for power in MAGNIFICATIONS), "fit", "masks", "filled"]
        buttons = [widgets.create_button(self._actions[name]) for name in names]
        for button in buttons:
            button.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        bar = widgets.create_row(self.banner, self.sequences, self.presets, *buttons)
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        policy.setHorizontalStretch(1)
        self.banner.setSizePolicy(policy)
        bar.setContentsMargins(10, 4, 6, 4)
        return bar

    def _open_view(self, editor: AnyEditor, state: dict[str, Any]) -> None:
        case = self._session.case
        assert case is not None
        view_type = SlideView if isinstance(editor, SlideEditor) else VolumeView
        if view_type not in self._views:
            self._views[view_type] = view_type(self._session.workspace)
            self._stack.addWidget(self._views[view_type])
            for canvas in self._views[view_type].canvases:
                canvas.rendered.connect(self._record_frame)
        image = editor.image
        notices = list(image.warnings)
        if not isinstance(image, Volume) and image.mpp_xy is None:
            notices.append(
                "You will be asked for it when a model runs, or set it in the File menu."
            )
        self._displayed_fingerprint, self._case_notices = case.fingerprint, notices
        self._refresh_banner()
        if isinstance(editor, VolumeEditor):
            editor.display.changed.connect(self._follow_displayed_series)
        self.presets.setVisible(isinstance(image, Volume))
        self._toolbar.show()
        view = self.view = cast(ImageView, self._views[view_type])
        view.attach_editor(editor, state)
        self._stack.setCurrentWidget(self._views[view_type])
        editor.changed.connect(self._update_preview_bar)

    def _record_frame(self) -> None:
        if self.view is None or self.view.is_loaded:
            self.verdict_guard.record_frame()

    def _follow_displayed_series(self) -> None:
        editor = self._session.editor
        if (
            isinstance(editor, VolumeEditor)
            and editor.display.displayed_volume.fingerprint != self._displayed_fingerprint
        ):
            self._displayed_fingerprint = editor.display.displayed_volume.fingerprint
            self._refresh_banner()

    def _refresh_banner(self) -> None:
        """Name the series on screen, and the one that holds the contours if that is another."""
        project, open_case = self._session.project, self._session.case
        if not (self._session.editor and open_case):
            return
        entries = list_worklist(project)
        cases = [entry.case for entry in entries]
        case = project.find_case(open_case.fingerprint) or open_case
        displayed = project.find_case(self._displayed_fingerprint) or case
        self._display_names = {entry.case.id: entry.display_name for entry in entries}
        name = self.get_display_name(displayed)
        # The banner is elided on a small screen, so it names one series only.
        notices = list(self._case_notices)
        if displayed.id != case.id:
            notices.insert(
                0, f"Showing {name}, with the contours of {self.get_display_name(case)}."
            )
        self.notice.setText(" ".join(notices))
        self.notice.setVisible(bool(notices))
        patient = case.patient or ("" if case.patient_key == case.fingerprint else case.patient_key)
        title = "   ".join(filter(None, (patient, displayed.study, name)))
        self.banner.setText(title)
        self.banner.setToolTip(widgets.escape_tooltip(title))
        self._populate_sequences(case, cases)

    def _close_view(self) -> None:
        if self.view:
            for gestures in self.view.gesture_recognizers:
                gestures.close_polygon()
                gestures.cancel_gesture()
            self._save_view_state()
            self._stack.setCurrentWidget(self._blank_page)
            self.view.detach_editor()
        self.view = None
        self.banner.setText("")
        for widget in (self.notice, self.preview, self.message):
            widget.hide()

    def _save_view_state(self) -> None:
        if self.view:
            self._session.save_view_state(self.view.get_state())

    def _show_welcome_page(self) -> None:
        if self._session.case is None:
            self._stack.setCurrentWidget(self._welcome_page)
            self._toolbar.hide()

    def _update_preview_bar(self) -> None:
        self.preview.setVisible(bool(self._session.editor and self._session.editor.proposal))
        self._position_overlays()

    def _populate_sequences(self, case: Case, cases: list[Case]) -> None:
        self._links = {
            link.case.id: link for link in self._session.project.list_linked_images(case)
        }
        self._sequences = [
            candidate
            for candidate in cases
            if candidate.kind == "volume"
            and (candidate.id == case.id or candidate.id in self._links)
        ]
        self.sequences.clear()
        self.sequences.addItems([self.get_display_name(candidate) for candidate in self._sequences])
        self._select_displayed_sequence()
        self.sequences.setVisible(len(self._sequences) > 1)

    def _select_displayed_sequence(self) -> None:
        fingerprints = (case.fingerprint for case in self._sequences)
        indices = {fingerprint: index for index, fingerprint in enumerate(fingerprints)}
        self.sequences.setCurrentIndex(indices.get(self._displayed_fingerprint, -1))

    def _show_sequence(self, index: int) -> None:
        if isinstance(editor := self._session.editor, VolumeEditor):
            case = self._sequences[index]
            link = self._links.get(case.id)
            self._select_displayed_sequence()  # The read may fail or be cancelled.

            def show_image(image: object) -> None:
                if isinstance(image, Volume) and editor.display.is_open:
                    editor.display.show_sequence(link.transform_volume(image) if link else image)

            editor.jobs.start_job("Opening", lambda _: self._session.open_image(case), show_image)

    def _apply_preset(self, index: int) -> None:
        self._actions[f"window_{[*WINDOW_PRESETS, 'auto'][index]}"].trigger()
        self.presets.setCurrentIndex(-1)

    def _position_overlays(self) -> None:
        text_width = self.message.fontMetrics().horizontalAdvance(self.message.text()) + 44
        width = min(text_width, self.width() - 60, 640)
        self.message.resize(width, self.message.heightForWidth(width))
        self.preview.adjustSize()
        bottom = self.height() - 50
        for overlay in (self.preview, self.message):
            overlay.move((self.width() - overlay.width()) // 2, bottom - overlay.height())
            overlay.raise_()
            bottom -= (overlay.height() + 6) * overlay.isVisible()


def _create_welcome_page(actions: widgets.Actions) -> QWidget:
    texts = [
        widgets.create_label("Drop slides or scans here", "welcome", wrap=False),
        widgets.create_label(
            "Whole slides, pictures, DICOM folders or zip files, NIfTI and NRRD.", wrap=False
        ),
        widgets.create_label(
            "Every edit is saved as you make it. F1 lists the keys, and Ctrl+K finds any command.",
            wrap=False,
        ),
    ]
    buttons = widgets.create_row(
        *(
            widgets.create_button(actions[name], "primary" * (name == "open"))
            for name in ("open", "open_folder", "demo", "sample")
        )
    )
    disclaimer = widgets.create_label(
        "Delineo is research software, not a certified medical device.", wrap=False
    )
    page = QWidget()
    layout = QVBoxLayout(page)
    layout.setSpacing(12)
    layout.addStretch()
    for widget in (*texts, buttons, disclaimer):
        layout.addWidget(widget, alignment=Qt.AlignmentFlag.AlignHCenter)
    layout.addStretch()
    return page
