"""Adding, changing and deleting an annotation's markups. Each change is one undo step."""

from dataclasses import dataclass, replace

from delineo_engine.core.errors import GeometryError, InvalidStateError
from delineo_engine.core.markup import Markup, MarkupSpace
from delineo_engine.core.provenance import SourceKind
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image
from delineo_engine.storage.annotations import Annotation

__all__ = ["MarkupRequest", "delete_markup", "save_markup"]


@dataclass(frozen=True)
class MarkupRequest:
    annotation: Annotation
    markup: Markup


def save_markup(request: MarkupRequest) -> Markup:
    """Add a markup without an id, or change the one with its id. Returns it as stored."""
    annotation, markup = request.annotation, request.markup
    if markup.space not in (spaces := _list_spaces(annotation.image)):
        raise GeometryError(
            f"Expected coordinates in '{"' or '".join(spaces)}', but got '{markup.space}'."
        )
    with annotation.history.record_step(f"{'edit' if markup.id else 'add'} {markup.kind}"):
        if markup.id:
            if (stored := _require_editable(request)) == markup:
                return stored
            is_edited = stored.provenance.source != SourceKind.DRAWN
            markup = replace(markup, provenance=replace(stored.provenance, is_edited=is_edited))
        if markup.class_id not in annotation.classes.get_classes_by_id():
            raise InvalidStateError(f"The case has no class with id {markup.class_id}.")
        annotation.classes.require_unlocked(markup.class_id)
        annotation.classes.mark_used(markup.class_id)
        return annotation.markups.put_markup(markup)


def delete_markup(request: MarkupRequest) -> None:
    request.annotation.markups.remove_markup(_require_editable(request))


def _require_editable(request: MarkupRequest) -> Markup:
    if (stored := request.annotation.markups.find_markup(request.markup.id)) is None:
        raise InvalidStateError(f"The annotation has no markup with id '{request.markup.id}'.")
    request.annotation.classes.require_unlocked(stored.class_id)
    return stored


def _list_spaces(image: Image) -> list[MarkupSpace]:
    if not isinstance(image, Volume):
        return [MarkupSpace.SLIDE_PX]
    is_oriented = image.geometry is not None and image.geometry.is_oriented
    return [MarkupSpace.MEASURING_PLANE] + [MarkupSpace.PATIENT_LPS_MM] * is_oriented
