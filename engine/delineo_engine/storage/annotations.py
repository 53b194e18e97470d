"""Constructing the annotation class for an image's kind."""

from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image
from delineo_engine.storage.history import History
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation

Annotation = SlideAnnotation | VolumeAnnotation
"""Both implement AnnotationProtocol, so its members need no isinstance check."""


def create_annotation(project: Project, image: Image, history: History | None = None) -> Annotation:
    """Return the current rater's annotation of `image`, or the one stored in `history`."""
    if isinstance(image, Volume):
        return VolumeAnnotation(project, image, history)
    return SlideAnnotation(project, image, history)
