"""What slide and volume annotations share. Both classes implement it explicitly."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Protocol

from delineo_engine.core.provenance import Provenance, Verdict
from delineo_engine.storage.classes import Classes
from delineo_engine.storage.history import History
from delineo_engine.storage.markup_store import MarkupStore
from delineo_engine.storage.runs import Runs

if TYPE_CHECKING:
    from delineo_engine.io.images.opening import Image


class AnnotationProtocol(Protocol):
    history: History
    classes: Classes
    runs: Runs
    markups: MarkupStore

    @property
    @abstractmethod
    def image(self) -> "Image":
        """The case's primary image."""

    @abstractmethod
    def get_provenance(self) -> Provenance: ...

    @abstractmethod
    def apply_verdict(self, verdict: Verdict) -> None:
        """Set the verdict on the whole case, as one undo step."""

    @abstractmethod
    def list_classifiers(self) -> list[str]:
        """The sorted names of the classifiers that proposed types for its objects."""
