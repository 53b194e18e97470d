"""What a shared panel requires of its host: Delineo's window, or a dock in a plain napari.

A panel holds a step's options and presents its result. The host owns the image and its
annotation, and handles the panel's actions: it reads the options, runs the step in `jobs`, and
stores the result in the project or in a new layer.

The shared panels import Qt through qtpy, because a plain napari may run on PyQt.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol

from qtpy.QtGui import QAction

from delineo_engine.services.model_selection import ModelQuery
from delineo_plugins.workers import JobRunner

CrfMethod = Literal["local", "dense"]


class PanelHost(Protocol):
    @property
    def jobs(self) -> JobRunner: ...

    @property
    def actions(self) -> Mapping[str, QAction]:
        """By id. A panel has a button for each of its ids that is present."""

    @property
    def crf_methods(self) -> Sequence[CrfMethod]: ...

    def connect_image_changed(self, callback: Callable[[], object]) -> None: ...

    def build_model_query(self) -> ModelQuery | None:
        """Describe the current image. Return None if there is none."""

    def store_model_choice(self, modality: str | None, model_name: str) -> None:
        """Make `model_name` a preferred name in later queries for `modality`."""
