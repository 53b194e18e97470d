"""The window's session as the host of the shared panels."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from PySide6.QtGui import QAction

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.services.model_selection import ModelQuery
from delineo_plugins.panels.host import CrfMethod
from delineo_plugins.session import Session


class SessionHost:
    crf_methods: tuple[CrfMethod, ...] = ("local",)

    def __init__(self, session: Session, actions: Mapping[str, QAction]) -> None:
        self._session = session
        self.jobs, self.actions = session.workspace.jobs, actions
        self._model_names: dict[str | None, str] = {}
        """By modality, the model chosen since the window opened."""

    def connect_image_changed(self, callback: Callable[[], object]) -> None:
        self._session.opened.connect(lambda *_: self.jobs.run_guarded(callback))

    def build_model_query(self) -> ModelQuery | None:
        if (editor := self._session.editor) is None:
            return None
        image = editor.image
        modality = image.modality if isinstance(image, Volume) else "H&E"
        run_names = [run.model for run in reversed(editor.annotation.runs.list_runs())]
        selected_name = self._model_names.get(modality)
        preferred_names = (
            # With `modality` None, `selected_name` may be for another modality than this case's.
            *((selected_name, *run_names) if modality else (*run_names, selected_name)),
            self._session.project.get_setting(_get_setting_key(modality)),
        )
        names = tuple(filter(None, preferred_names))
        return ModelQuery("volume" if isinstance(image, Volume) else "slide", modality, names)

    def store_model_choice(self, modality: str | None, model_name: str) -> None:
        self._model_names[modality] = model_name
        with suppress(DelineoError):  # On a read-only project the choice lasts for this window.
            self._session.project.set_setting(_get_setting_key(modality), model_name)


def _get_setting_key(modality: str | None) -> str:
    return f"selected_model/{modality or 'unknown'}"
