"""What a model run would replace, so that a front end can ask first or leave the case unchanged."""

from delineo_engine.core.slides.shapes import Geometry
from delineo_engine.models.registry import Model
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.slide_annotation import SlideAnnotation


def describe_rerun_losses(
    annotation: Annotation, model: Model, area: Geometry | None = None
) -> list[str]:
    """Return one sentence for each loss. `area` is the part of a slide that the model runs on."""
    losses = []
    if verdict := annotation.runs.get_verdict():
        losses.append(f"This case is marked as {verdict}, and new model output removes that mark.")
    if isinstance(annotation, SlideAnnotation) and _removes_types(annotation, model, area):
        losses.append(
            f"The nuclei here have proposed types, and {model.card.title} replaces them with "
            "nuclei that have no type."
        )
    return losses


def _removes_types(annotation: SlideAnnotation, model: Model, area: Geometry | None) -> bool:
    if model.card.task.kind != "nuclei" or model.nucleus_types:
        return False
    has_typed_run = any(run.settings.types for run in annotation.runs.list_runs())
    if not (has_typed_run or annotation.nuclei.get_classifier_names()):
        return False
    return area is None or bool((area & annotation.nuclei.compute_analysed_area()).area)
