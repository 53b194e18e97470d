"""How the raters agree, and how each compares with the consensus."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtSvgWidgets import QSvgWidget
from PySide6.QtWidgets import QDialog, QPushButton, QTableView, QTabWidget, QVBoxLayout, QWidget

from delineo_engine.core.rater_scores import CaseScores
from delineo_engine.services.agreement import (
    AgreementResult,
    compute_case_agreement,
    render_agreement_plot,
)
from delineo_plugins.panels import widgets


class AgreementDialog(QDialog):
    def __init__(
        self,
        parent: QWidget,
        overall: AgreementResult,
        case_scores: Sequence[CaseScores],
        save: Callable[[AgreementResult], object],
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Agreement between raters")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.tabs = QTabWidget()
        this_case = compute_case_agreement(case_scores)
        for title, result in (("All cases", overall), ("This case", this_case)):
            if result.pairs:
                self.tabs.addTab(_build_pairs_page(result, save), title)
        if case_scores:
            self.tabs.addTab(_build_raters_page(case_scores), "Against the consensus")
        QVBoxLayout(self).addWidget(self.tabs)
        self.resize(860, 680)


def _build_pairs_page(
    result: AgreementResult, save: Callable[[AgreementResult], object]
) -> QWidget:
    """The table lists every class. The plot shows the class of the selected row."""
    plot = QSvgWidget()
    plot.setFixedHeight(280)
    rows = [
        [
            p.subject,
            p.first,
            p.second,
            str(p.cases),
            *map(_format_score, (p.dice, p.kappa, p.quadratic_kappa)),
        ]
        for p in result.pairs
    ]
    header = ["Class", "Rater", "Compared with", "Cases", "Dice", "Kappa", "Quadratic kappa"]
    table = _create_table(header, rows)

    def show_plot(row: int) -> None:
        plot.load(QByteArray(render_agreement_plot(result, result.pairs[row].subject).encode()))
        plot.renderer().setAspectRatioMode(Qt.AspectRatioMode.KeepAspectRatio)

    show_plot(0)
    table.clicked.connect(lambda index: show_plot(index.row()))
    save_button = QPushButton("Save the table or the plot…", autoDefault=False)
    save_button.clicked.connect(lambda: save(result))
    return widgets.create_column(
        plot, widgets.create_label("Click a row to plot its class."), table, save_button
    )


def _build_raters_page(case_scores: Sequence[CaseScores]) -> QWidget:
    parts: list[QWidget] = []
    for scores in case_scores:
        rows = [
            [
                rater.name,
                name,
                _format_score(rater.sensitivity_by_class.get(name)),
                _format_score(rater.specificity_by_class.get(name)),
                *map(_format_score, confusion_row),
            ]
            for rater in scores.raters
            for name, confusion_row in zip(scores.classes, rater.confusion, strict=True)
        ]
        confusion_headers = [f"Rated as\n{name}" for name in scores.classes]
        parts.append(
            _create_table(
                ["Rater", "Consensus", "Sensitivity", "Specificity", *confusion_headers], rows
            )
        )
    return widgets.create_column(*parts)


def _create_table(header: list[str], rows: list[list[str]]) -> QTableView:
    table = widgets.create_table(header, rows)
    table.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
    for column in range(len(header)):
        table.setColumnWidth(column, table.columnWidth(column) + 14)
    return table


def _format_score(score: float | None) -> str:
    return "–" if score is None else f"{score:.3f}"
