"""The markups of a submitted case. A slide's rulers and points travel in its GeoJSON instead."""

from dataclasses import replace

from delineo_engine.review.documents import ClassEntry, SubmittedMarkup
from delineo_engine.storage.annotations import Annotation


def describe_markups(annotation: Annotation) -> list[SubmittedMarkup]:
    classes, submitted = annotation.classes.get_classes_by_id(), []
    for markup in annotation.markups.list_markups():
        if not markup.is_slide_shape:
            label = classes[markup.class_id]
            listed = ClassEntry(kind=label.kind, name=label.name, colour=label.colour)
            submitted.append(SubmittedMarkup(markup=markup, label=listed if label.id else None))
    return submitted


def store_markups(annotation: Annotation, markups: list[SubmittedMarkup]) -> None:
    """Call inside the step of a new version."""
    for each in markups:
        label, class_id = each.label, 0
        if label:
            class_id = annotation.classes.get_or_create_class(
                label.kind, label.name, label.colour
            ).id
            annotation.classes.mark_used(class_id)
        annotation.markups.put_markup(replace(each.markup, class_id=class_id))
