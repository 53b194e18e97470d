"""The CRF method and the Refine button, in the window and in a plain napari."""

from qtpy.QtWidgets import QWidget

from delineo_plugins.panels import widgets
from delineo_plugins.panels.host import CrfMethod, PanelHost


class RefinePanel(QWidget):
    def __init__(self, host: PanelHost) -> None:
        super().__init__()
        self._methods = host.crf_methods
        self.method_combo = widgets.create_combo_box()
        self.method_combo.addItems([f"{method.capitalize()} CRF" for method in self._methods])
        widgets.set_column_layout(
            self, self.method_combo, widgets.create_button(host.actions["refine"])
        )
        self.method_combo.setVisible(len(self._methods) > 1)

    @property
    def method(self) -> CrfMethod:
        return self._methods[self.method_combo.currentIndex()]
