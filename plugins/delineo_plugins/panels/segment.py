"""The model chooser and the buttons that run it, in the window and in a plain napari."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.services.model_selection import Model, ModelOptions, list_model_options
from delineo_plugins.panels import widgets
from delineo_plugins.panels.host import PanelHost


class SegmentPanel(QWidget):
    def __init__(self, host: PanelHost, heading: str = "") -> None:
        super().__init__()
        self._host = host
        self._models: list[Model] = []
        self._modality: str | None = None
        self.model_combo = widgets.create_combo_box()
        self.model_combo.activated.connect(self._store_choice)
        widgets.set_column_layout(
            self,
            *[widgets.create_label(heading, "heading")] if heading else [],
            self.model_combo,
            widgets.create_row(
                *widgets.create_buttons(host.actions, "run", "run_all", primary_id="run")
            ),
        )
        host.connect_image_changed(self.refresh_models)

    @property
    def model(self) -> Model:
        if not self._models:
            advice = " Use the Click tool, which outlines anything."
            raise InvalidStateError(
                f"No model is for {self._modality}." + advice * ("prompt" in self._host.actions)
            )
        if self.model_combo.currentIndex() < 0:
            reason = "" if self._modality else "The image does not say whether it is CT or MRI. "
            raise InvalidStateError(f"{reason}Choose a model in the Segment panel first.")
        return self._models[self.model_combo.currentIndex()]

    def select_model(self, model: Model) -> None:
        """Select a model that was just installed."""
        self._host.store_model_choice(model.card.task.modality, model.card.name)
        self.refresh_models()

    def refresh_models(self) -> None:
        """List the models that may run on the host's image."""
        query = self._host.build_model_query()
        result = list_model_options(query) if query else ModelOptions()
        self._modality = query.modality if query else None
        self._models = [option.model for option in result.options]
        self.model_combo.clear()
        self.model_combo.setPlaceholderText(
            f"No model is for {self._modality}" if query and not self._models else "Choose a model"
        )
        for index, option in enumerate(result.options):
            self.model_combo.addItem(option.model.card.title + ", no better" * bool(option.warning))
            tooltip = widgets.escape_tooltip(f"{option.model.card.description} {option.warning}")
            self.model_combo.setItemData(index, tooltip, Qt.ItemDataRole.ToolTipRole)
        self.model_combo.view().setMinimumWidth(self.model_combo.view().sizeHintForColumn(0) + 8)
        self.model_combo.setCurrentIndex(
            -1 if result.default_index is None else result.default_index
        )

    def _store_choice(self, index: int) -> None:
        self._host.store_model_choice(self._modality, self._models[index].card.name)
