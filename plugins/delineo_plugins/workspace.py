"""What every view and panel shares: the project, the settings and the background jobs."""

from dataclasses import replace
from typing import Any

from PySide6.QtCore import QObject, Signal

from delineo_engine.core.label_class import LabelClass, LabelKind
from delineo_engine.services.cases import Classes
from delineo_engine.services.projects import Project
from delineo_engine.services.prompting import PromptSession
from delineo_plugins.tools.settings import Settings
from delineo_plugins.workers import JobRunner


class Workspace(QObject):
    settings_changed = Signal()
    classes_changed = Signal()
    message = Signal(str)
    readout = Signal(str)
    """The position and value under the cursor."""
    device_used = Signal(str)

    def __init__(self, project: Project) -> None:
        super().__init__()
        self.project = project
        self.jobs = JobRunner()
        self.prompt_session = PromptSession()
        self.settings = Settings()
        self.fixed_class_ids: tuple[int, ...] = ()
        """The assignment's classes in the open case. Empty if the rater may change the list."""
        self._kinds: tuple[LabelKind, ...] = ()
        self._label_sets: dict[str, Classes] = {}
        """The classes of the last slide and the last volume, by the name of their class setting."""
        self.classes_changed.connect(self.ensure_active_class)

    def update_settings(self, **changes: Any) -> None:
        if (changed := replace(self.settings, **changes)) != self.settings:
            self.settings = changed
            self.settings_changed.emit()

    def set_label_set(
        self, classes: Classes, kinds: tuple[LabelKind, ...], fixed_class_ids: tuple[int, ...]
    ) -> None:
        """Switch to another case's classes. The active class carries over by name, not by id."""
        setting = _get_class_setting(kinds)
        previous = self._label_sets.get(setting)
        active = (
            previous.get_classes_by_id().get(getattr(self.settings, setting)) if previous else None
        )
        self._label_sets[setting], self._kinds = classes, kinds
        self.fixed_class_ids = fixed_class_ids
        available = self.list_available_classes(*kinds)
        matching = classes.find_by_name(active.kind, active.name) if active else None
        self.activate_class(matching if matching and matching in available else available[0])

    def activate_class(self, label: LabelClass) -> None:
        """Make the tools use `label`. No annotation changes."""
        self.update_settings(**{_get_class_setting((label.kind,)): label.id})

    def list_available_classes(self, *kinds: LabelKind) -> list[LabelClass]:
        """List the open case's classes of `kinds`, restricted to `fixed_class_ids` if any match."""
        label_set = self._label_sets.get(_get_class_setting(kinds))
        classes = label_set.list_by_kind(*kinds) if label_set else []
        return [each for each in classes if each.id in self.fixed_class_ids] or classes

    def ensure_active_class(self) -> None:
        active_id = getattr(self.settings, _get_class_setting(self._kinds))
        available = self.list_available_classes(*self._kinds)
        if available and active_id not in [each.id for each in available]:
            self.activate_class(available[0])


def _get_class_setting(kinds: tuple[LabelKind, ...]) -> str:
    return "volume_class_id" if "volume" in kinds else "slide_class_id"
