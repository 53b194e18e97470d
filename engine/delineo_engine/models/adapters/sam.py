"""The click-to-segment model, SAM 2.1, which has no card."""

from delineo_engine.core.progress import ProgressCallback
from delineo_engine.models.adapters.adapter import AddedModel, AddModelRequest, ModelAdapter
from delineo_engine.models.prompting import installation


def _is_sam(source: str) -> bool:
    return source.lower() == installation.NAME


def _install_sam(request: AddModelRequest, on_progress: ProgressCallback) -> AddedModel:
    installation.install_model(on_progress, request.copy_from)
    return AddedModel(installation.NAME, installation.get_install_directory())


ADAPTER = ModelAdapter(installation.NAME, _is_sam, _install_sam, supports_copy_from=True)
