"""Dice and kappa between each pair of raters, as values, a table or a plot."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from delineo_engine.core.errors import DelineoError, InvalidFileError, InvalidStateError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.rater_scores import CaseScores
from delineo_engine.io.files import write_atomically
from delineo_engine.io.tables import write_csv
from delineo_engine.review.agreement import RaterPair, average_pair_scores, compute_table_pairs
from delineo_engine.review.agreement_plot import render_agreement_svg

if TYPE_CHECKING:
    from delineo_engine.storage.project import Project

__all__ = [
    "AgreementResult",
    "RaterPair",
    "compute_case_agreement",
    "compute_project_agreement",
    "compute_table_agreement",
    "render_agreement_plot",
    "write_agreement",
]


@dataclass(frozen=True)
class AgreementResult:
    pairs: tuple[RaterPair, ...]
    warnings: tuple[str, ...] = ()


def compute_project_agreement(
    project: "Project", on_progress: ProgressCallback = ignore_progress
) -> AgreementResult:
    """Average over the submitted cases, for each kind of image and each class."""
    from delineo_engine.review.adjudication import Adjudication, list_submitted_cases

    scores, open_image, cases = [], project.create_image_opener(), list_submitted_cases(project)
    for index, (case, versions) in enumerate(cases):
        on_progress(index / len(cases))
        if len(versions) > 1:
            with Adjudication(project, open_image(case), versions, "majority") as adjudication:
                scores += adjudication.summarize_scores()
    if not (result := compute_case_agreement(scores)).pairs:
        raise InvalidStateError("No two raters have submitted labels for the same place yet.")
    return result


def compute_case_agreement(scores: Iterable[CaseScores]) -> AgreementResult:
    return AgreementResult(tuple(average_pair_scores(scores)))


def compute_table_agreement(path: Path) -> AgreementResult:
    """The table has a row for each case, a column `id`, and a column of grades for each rater."""
    pairs, warnings = compute_table_pairs(path)
    if not pairs:
        raise InvalidFileError(f"{path.name} has no row that two raters have both graded.", path)
    return AgreementResult(tuple(pairs), tuple(warnings))


def render_agreement_plot(result: AgreementResult, subject: str | None = None) -> str:
    """Return an SVG of every pair, or only of those with that `RaterPair.subject`."""
    return render_agreement_svg([pair for pair in result.pairs if subject in (None, pair.subject)])


def write_agreement(result: AgreementResult, path: Path, overwrite: bool) -> None:
    if path.suffix.lower() == ".csv":
        header = [field.name for field in fields(RaterPair)]
        write_csv(path, header, map(astuple, result.pairs), overwrite)
    elif path.suffix.lower() == ".svg":
        with write_atomically(path, overwrite) as partial_path:
            partial_path.write_text(render_agreement_plot(result), encoding="utf-8")
    else:
        raise DelineoError(f"Cannot write {path.name}. Use .csv for the table, or .svg for a plot.")
