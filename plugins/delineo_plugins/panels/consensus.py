"""The merge controls and the raters' scores, in the window and in a plain napari."""

from collections.abc import Sequence
from typing import Literal

from qtpy.QtWidgets import QListWidget, QWidget

from delineo_engine.core.overlay import get_rater_colour
from delineo_engine.core.rater_scores import ConsensusScores
from delineo_plugins.panels import widgets
from delineo_plugins.panels.host import PanelHost

MergeMethod = Literal["staple", "majority"]

_METHOD_TITLES: dict[MergeMethod, str] = {"staple": "STAPLE", "majority": "Majority vote"}
_MAX_LISTED_CLASSES = 3


class MergePanel(QWidget):
    def __init__(self, host: PanelHost) -> None:
        super().__init__()
        self.method_combo = widgets.create_combo_box()
        self.method_combo.setToolTip(
            "STAPLE weighs each rater by how well they agree with the rest"
        )
        self.method_combo.addItems(list(_METHOD_TITLES.values()))
        self.method_combo.setMinimumContentsLength(5)
        buttons = widgets.create_buttons(host.actions, "merge", "merge_all")
        widgets.set_column_layout(self, widgets.create_row(self.method_combo, *buttons))

    @property
    def method(self) -> MergeMethod:
        return list(_METHOD_TITLES)[self.method_combo.currentIndex()]

    def select_method(self, method: MergeMethod) -> None:
        self.method_combo.setCurrentText(_METHOD_TITLES[method])


class RaterScoreList(QListWidget):
    """A row for each rater, with the sensitivity and specificity of each class."""

    def __init__(self) -> None:
        super().__init__()
        widgets.configure_short_list(self)
        self.setSelectionMode(self.SelectionMode.NoSelection)
        self.setMinimumHeight(110)

    def show_scores(
        self,
        estimates: Sequence[ConsensusScores],
        headings: Sequence[str],
        details: Sequence[str] = (),
        tooltip_headings: Sequence[str] = (),
    ) -> None:
        """`details` replace the scores in the rows. A row's tooltip always lists every score."""
        self.clear()
        for index, heading in enumerate(headings):
            lines = _format_rates(estimates, index)
            visible_lines = lines[:_MAX_LISTED_CLASSES] + ["…"] * (len(lines) > _MAX_LISTED_CLASSES)
            self.addItem("\n".join([heading, *([details[index]] if details else visible_lines)]))
            self.item(index).setIcon(widgets.create_swatch_icon(get_rater_colour(index)))
            tooltip = "\n".join([(tooltip_headings or headings)[index], *lines])
            self.item(index).setToolTip(widgets.escape_tooltip(tooltip).replace("\n", "<br>"))


def _format_rates(estimates: Sequence[ConsensusScores], rater_index: int) -> list[str]:
    return [
        f"{name}: sens. {sensitivity:.2f}, spec. {specificity:.2f}"
        for scores in (estimate.raters[rater_index] for estimate in estimates)
        for name, sensitivity in scores.sensitivity_by_class.items()
        if sensitivity is not None
        and (specificity := scores.specificity_by_class[name]) is not None
    ]
