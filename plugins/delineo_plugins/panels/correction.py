"""Step 2: the tools, the classes, and the commands that change many outlines at once."""

from itertools import batched

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QDoubleSpinBox, QMenu, QVBoxLayout, QWidget

from delineo_engine.services.editing import CleanupOperation
from delineo_plugins.actions import ActionRegistry, ActionSpec
from delineo_plugins.panels import widgets
from delineo_plugins.panels.classes import ClassPanel
from delineo_plugins.panels.host import PanelHost
from delineo_plugins.panels.menu_button import create_menu_button
from delineo_plugins.panels.refine import RefinePanel
from delineo_plugins.panels.widgets import create_button, create_row
from delineo_plugins.session import Session
from delineo_plugins.tools.registry import list_tools
from delineo_plugins.tools.volume_editor import VolumeEditor

_BRUSH_LIMITS = (0.5, 400)


class CorrectionPanel(QWidget):
    def __init__(self, session: Session, host: PanelHost, actions: ActionRegistry) -> None:
        super().__init__()
        actions.register_handlers(self)
        for operation in CleanupOperation:
            spec = ActionSpec(
                operation, operation.capitalize(), "Edit/4_cleanup", args=(operation,)
            )
            actions.register_action(spec, self._apply_cleanup)
        self._session, self._workspace = session, session.workspace
        self.classes = ClassPanel(session, actions)
        self.brush = _create_spin_box(
            "Brush ", *_BRUSH_LIMITS, "The brush's diameter. [ and ] change it."
        )
        self.brush.valueChanged.connect(self._set_brush_diameter)
        self.sphere = QCheckBox("Sphere")
        self.sphere.setToolTip("Paint through the neighbouring slices too")
        self.sphere.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.sphere.toggled.connect(lambda on: self._workspace.update_settings(sphere=on))
        self.cleanup_size = _create_spin_box(
            "by ",
            0.1,
            1000,
            "For Tidy: how far to smooth, grow or shrink, and the width of an island",
        )
        self.cleanup_size.setValue(2)
        cleanup_menu = QMenu(self)
        cleanup_menu.addActions([actions[operation] for operation in CleanupOperation])
        cleanup_button = create_menu_button(
            "Tidy", cleanup_menu, "Fill holes, remove islands, smooth, grow or shrink"
        )
        classes = create_menu_button(
            "Classes", self.classes.menu, "Add, rename, colour or lock a class"
        )
        last_row_ids = "doubt", "interpolate", "propagate", "merge_nuclei", "delete_nuclei"
        tools = [create_button(actions[tool.action.id]) for tool in list_tools()]
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for widget in (
            widgets.create_label("2  Correct", "heading"),
            create_row(*tools[:4]),
            *(create_row(*buttons) for buttons in batched(tools[4:], 5, strict=False)),
            create_row(self.brush, self.sphere, classes),
            self.classes,
            create_row(RefinePanel(host), cleanup_button, self.cleanup_size),
            create_row(*(create_button(actions[name]) for name in last_row_ids)),
        ):
            layout.addWidget(widget, int(widget is self.classes))
        session.opened.connect(self._update_controls)
        self._workspace.settings_changed.connect(self._update_controls)

    @ActionSpec("smaller", "Smaller brush", "Tools/3_brush", "[", auto_repeat=True, args=(0.8,))
    @ActionSpec("larger", "Larger brush", "Tools/3_brush", "]", auto_repeat=True, args=(1.25,))
    def scale_brush(self, factor: float) -> None:
        self.brush.setValue(self.brush.value() * factor)

    @ActionSpec(
        "sphere",
        "Paint through the neighbouring slices too",
        "Tools/3_brush",
        kind="volume",
        toggled="sphere",
        short_title="Sphere",
    )
    def _toggle_sphere(self) -> None:
        self.sphere.toggle()

    def _apply_cleanup(self, operation: CleanupOperation) -> None:
        self._session.require_editor().apply_cleanup(operation, self.cleanup_size.value())

    @property
    def _is_volume(self) -> bool:
        return isinstance(self._session.editor, VolumeEditor)

    def _set_brush_diameter(self, diameter: float) -> None:
        self._workspace.update_settings(**{"brush_mm" if self._is_volume else "brush_px": diameter})

    def _update_controls(self) -> None:
        if editor := self._session.editor:
            settings = self._workspace.settings
            self.brush.setSuffix(f" {editor.size_unit if self._is_volume else 'px'}")
            self.brush.setValue(settings.brush_mm if self._is_volume else settings.brush_px)
            self.cleanup_size.setSuffix(f" {editor.size_unit}")
            self.sphere.setVisible(self._is_volume)


def _create_spin_box(prefix: str, minimum: float, maximum: float, tooltip: str) -> QDoubleSpinBox:
    box = QDoubleSpinBox(prefix=prefix, decimals=1, minimum=minimum, maximum=maximum)
    box.setToolTip(tooltip)
    box.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
    box.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
    box.setKeyboardTracking(False)
    box.editingFinished.connect(box.clearFocus)
    return box
