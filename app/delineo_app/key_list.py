"""The F1 dialog: the keys of the action registry, and the mouse gestures."""

from collections import defaultdict

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QFormLayout, QHBoxLayout, QWidget

from delineo_plugins.actions import ActionRegistry
from delineo_plugins.panels import widgets

_COLUMNS = (("Mouse", "View", "File"), ("Tools", "Edit"), ("Case", "Raters", "Help"))
_MOUSE_ROWS = {
    "slide": {"Wheel": "Zoom", "Space and drag, arrows": "Pan"},
    "volume": {
        "Wheel, arrows": "Change slice",
        "Ctrl and wheel": "Zoom",
        "Space and drag": "Pan",
        "Right drag": "Window width and level",
        "Double click": "Enlarge a view",
    },
}


class KeyListDialog(QDialog):
    def __init__(self, parent: QWidget, actions: ActionRegistry) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Keys for {'slides' if actions.kind == 'slide' else 'MRI and CT'}")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.rows = {"Mouse": _MOUSE_ROWS[actions.kind]} | _list_key_rows(actions)
        other_headings = [each for each in self.rows if not any(each in c for c in _COLUMNS)]
        layout = QHBoxLayout(self)
        layout.setSpacing(24)
        for headings in filter(None, (*_COLUMNS, other_headings)):
            form = QFormLayout(labelAlignment=Qt.AlignmentFlag.AlignRight)
            form.setHorizontalSpacing(12)
            form.setVerticalSpacing(3)
            layout.addLayout(form)
            for heading in headings:
                form.addRow(" ", widgets.create_label(heading, "heading", wrap=False))
                for key, text in self.rows[heading].items():
                    form.addRow(
                        widgets.create_label(key, "title", False),
                        widgets.create_label(text, "", False),
                    )


def _list_key_rows(actions: ActionRegistry) -> dict[str, dict[str, str]]:
    """Return {heading: {shortcut: text}}. Menuless actions with one tooltip share a row."""
    shortcuts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for spec in sorted(actions.specs.values(), key=lambda spec: (not spec.menu, spec.menu)):
        if spec.heading and (shortcut := actions.format_shortcut(spec.id)):
            text = spec.title if spec.menu else spec.tooltip or spec.title
            shortcuts[spec.heading, text].append(shortcut)
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for (heading, text), (first, *others) in shortcuts.items():
        rows[heading][" to ".join([first, *others[-1:]])] = text
    return rows
