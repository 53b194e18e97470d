"""Resumable segmentation of every case of a cohort into a project."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, fields, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

from delineo_engine.cohort.case_runs import create_case_run
from delineo_engine.cohort.listing import get_image_path, get_skip_reason, iter_cohort_images
from delineo_engine.cohort.local_executor import LocalExecutor
from delineo_engine.cohort.outputs import OutputKey, OutputOptions, write_result
from delineo_engine.core.errors import (
    Cancelled,
    DelineoError,
    InvalidFileError,
    UnrecoverableError,
    describe_error,
)
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.slides.slide import Slide
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image, UnreadableFile
from delineo_engine.models.card import Card
from delineo_engine.models.sequences import describe_sequence_mismatch, get_sequence_name
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.calibration import apply_calibration
from delineo_engine.storage.legacy_images import resolve_image
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.verdict_protection import describe_protection, describe_verdict_removal


@dataclass(frozen=True)
class SummaryRow:
    """One row of the summary. Counts are of the stored annotation, including manual edits."""

    path: str
    name: str
    status: Literal["segmented", "already done", "skipped", "failed"] = "failed"
    review: str | None = None
    nuclei: int | None = None
    regions: int | None = None
    volume_ml: float | None = None
    output: str | None = None
    problem: str | None = None
    warnings: str | None = None
    patient: str | None = None
    """As the cohort's list gives it. Names in the images stay out of the summary."""
    series_uid: str | None = None
    volumes_ml: dict[str, float] | None = None
    """By structure, in place of `volume_ml`, for a model with several structures."""


def tabulate_rows(rows: Sequence[SummaryRow], card: Card) -> tuple[list[str], list[list[object]]]:
    """The summary's header and cells. Each of several structures has a column of its own."""
    columns = [each.name for each in fields(SummaryRow) if each.name != "volumes_ml"]
    names = [each.name for each in card.structures] if len(card.structures) > 1 else []
    cells = [
        [*(getattr(row, key) for key in columns), *map((row.volumes_ml or {}).get, names)]
        for row in rows
    ]
    return [*columns, *(f"volume_ml {name}" for name in names)], cells


@dataclass(frozen=True)
class _CohortEntry:
    case: Case
    row: SummaryRow
    result: OutputKey | None
    mpp_xy: tuple[float, float] | None


def run_batch(
    project: Project,
    source: Path,
    executor: LocalExecutor,
    mpp: float | None = None,
    outputs: OutputOptions | None = None,
    on_progress: ProgressCallback = ignore_progress,
    reopen: bool = False,
    format_error: Callable[[BaseException], str] = describe_error,
) -> list[SummaryRow]:
    """A row for each image, and for each file that could not be opened. One fails alone.

    A case whose verdict a new run would remove is skipped, unless `reopen` is true.
    """
    project.rater.require_unblinded()
    if executor.model.card.task.needs_region:
        raise DelineoError(f"'{executor.model.card.name}' needs a region drawn on each scan.")
    listed, excluded_rows = _register_images(
        project, source, executor.model.card, mpp, outputs, format_error
    )
    first_by_case: dict[int, _CohortEntry] = {}
    for member in listed:
        first_by_case.setdefault(member.case.id, member)
    members = list(first_by_case.values())
    results = [member.result for member in members if member.result]
    targets = outputs.assign_paths(results) if outputs else [None] * len(members)
    # An opener caches the series of a directory, so only active openers are retained.
    get_opener = lru_cache(executor.max_concurrent_cases)(lambda _: project.create_image_opener())
    stopping = threading.Event()
    progress_by_case = {member.case.id: 0.0 for member in members}

    def report_progress(case: Case, done: float) -> None:
        if stopping.is_set():
            raise Cancelled
        progress_by_case[case.id] = done
        on_progress(sum(progress_by_case.values()) / len(progress_by_case))

    def process_case(member: _CohortEntry, target: Path | None) -> SummaryRow:
        case, row, card = member.case, member.row, executor.model.card
        report_progress(case, 0)
        try:
            with project.open_history(case) as history:
                annotation = create_annotation(project, get_opener(case.path)(case), history)
                verdict, case_run = (
                    annotation.runs.get_verdict(),
                    create_case_run(annotation, executor),
                )
                if is_new := not case_run.is_up_to_date():
                    if refusal := describe_protection(verdict, reopen):
                        problem = format_error(refusal)
                        return replace(row, status="skipped", review=verdict, problem=problem)
                    case_run.run_model(partial(report_progress, case))
                warnings = [f"{card.name}: {card.description}"] * card.demonstration
                warnings += case_run.warnings
                warnings += describe_verdict_removal(verdict, annotation.runs.get_verdict())
                paths: list[Path] = []
                if outputs and target:
                    paths, export_warnings = write_result(
                        project, annotation, target, outputs.overwrite
                    )
                    warnings += export_warnings
                return replace(
                    _add_warnings(row, warnings),
                    **asdict(case_run.compute_totals()),
                    review=annotation.runs.get_verdict() or "not reviewed",
                    status="segmented" if is_new else "already done",
                    output="; ".join(map(str, paths)) or None,
                )
        except (UnrecoverableError, Cancelled):
            raise
        except Exception as error:
            return replace(row, problem=format_error(error))
        finally:
            progress_by_case[case.id] = 1

    with ThreadPoolExecutor(executor.max_concurrent_cases) as pool:
        try:
            rows = dict(zip(first_by_case, pool.map(process_case, members, targets), strict=True))
        except BaseException:
            stopping.set()
            executor.close()
            raise
    return [
        *(
            _complete_row(member, first_by_case[member.case.id], rows[member.case.id])
            for member in listed
        ),
        *excluded_rows,
    ]


def _complete_row(member: _CohortEntry, first: _CohortEntry, result: SummaryRow) -> SummaryRow:
    """`first` is the earliest listing of the same image, and `result` is its finished row."""
    if member is first:
        return result
    row, message = member.row, f"It is the same image as {first.row.path}"
    if member.mpp_xy != first.mpp_xy:
        return replace(row, problem=f"{message}, with another pixel size. List it once.")
    if row.patient and first.row.patient and row.patient != first.row.patient:
        return replace(row, problem=f"{message}, with another patient. List it once.")
    duplicate = replace(result, path=row.path, name=row.name, patient=row.patient)
    duplicate = duplicate if result.problem else replace(duplicate, status="already done")
    return _add_warnings(duplicate, [f"{message}, and shares its result."])


def _add_warnings(row: SummaryRow, warnings: Iterable[str]) -> SummaryRow:
    new = [each for each in dict.fromkeys(warnings) if each not in (row.warnings or "")]
    return replace(row, warnings=" ".join(filter(None, [row.warnings, *new])) or None)


def _register_images(
    project: Project,
    source: Path,
    card: Card,
    mpp: float | None,
    outputs: OutputOptions | None,
    format_error: Callable[[BaseException], str],
) -> tuple[list[_CohortEntry], list[SummaryRow]]:
    """Add the images that match `card` to the project. Return them, and rows for the rest."""
    members: list[_CohortEntry] = []
    patients: dict[int, str] = {}
    excluded_rows = []
    for image, patient in iter_cohort_images(source, mpp):
        if isinstance(image, UnreadableFile):
            row = SummaryRow(str(image.path), image.path.name, patient=patient or None)
            excluded_rows.append(replace(row, problem=image.reason))
        elif outputs and outputs.is_output_file(image.source):
            continue
        elif reason := _describe_skip(image, card):
            try:
                reason += _add_companion(project, image, card)
            except UnrecoverableError:
                raise
            except DelineoError as error:
                reason += f" {format_error(error)}"
            excluded_rows.append(
                replace(_create_row(image, patient), status="skipped", problem=reason)
            )
        else:
            try:
                image = resolve_image(project, image)
                case = project.find_case_for_image(image)
                if case is None or case.id not in patients:
                    case = project.add_case(image)
            except UnrecoverableError:
                raise
            except DelineoError as error:
                excluded_rows.append(
                    replace(_create_row(image, patient), problem=format_error(error))
                )
                continue
            result = outputs.get_output_key(image, case.fingerprint) if outputs else None
            calibrated = apply_calibration(image, case.mpp)
            mpp_xy = None if isinstance(calibrated, Volume) else calibrated.mpp_xy
            notes = () if isinstance(calibrated, Volume) else calibrated.notes
            members.append(
                _CohortEntry(
                    case, _add_warnings(_create_row(image, patient), notes), result, mpp_xy
                )
            )
            if not patients.setdefault(case.id, "") and patient:
                patients[case.id] = patient
                project.set_patient_key(case, patient)
    if not (members or excluded_rows):
        raise InvalidFileError(f"There are no slides or scans in {source}.", source)
    if not members:
        return [], [replace(row, status="failed") for row in excluded_rows]
    if queue := project.raters.get_queue(project.rater):
        project.raters.set_queue(project.rater, {*queue, *patients})
    return members, excluded_rows


def _describe_skip(image: Image, card: Card) -> str:
    """In a cohort nobody chose the model for one file, so a suffix such as _t2 is evidence too."""
    reason = get_skip_reason(image, card)
    return reason or (describe_sequence_mismatch(image, card) if isinstance(image, Volume) else "")


def _add_companion(project: Project, image: Image, card: Card) -> str:
    """Add an image that the model reads beside another, which links it. Return a note if so."""
    if (
        not isinstance(image, Volume)
        or image.shape[0] == 1
        or card.describe_mismatch("volume", image.modality)
    ):
        return ""
    if (name := get_sequence_name(image)) not in card.companion_names:
        return ""
    project.add_case(image)
    return f" It is added to the project, as the {name} input of any image that is linked to it."


def _create_row(image: Image, patient: str) -> SummaryRow:
    image_path = get_image_path(image)
    row = SummaryRow(str(image_path), image_path.name, patient=patient or None)
    if not isinstance(image, Volume):
        return replace(
            row, warnings=" ".join([*image.notes, *_list_pixel_size_warnings(image)]) or None
        )
    if (labelling := image.metadata).series_uid:
        name = f"{image_path.name}: {image.modality} {labelling.series_description}".rstrip()
        row = replace(row, name=name, series_uid=labelling.series_uid)
    return replace(row, warnings=" ".join(image.warnings) or None)


def _list_pixel_size_warnings(slide: Slide) -> list[str]:
    """Warn if an `mpp` meant for uncalibrated images overrides a slide's stated pixel size."""
    stated, given = replace(slide, user_mpp=None).mpp_xy, slide.user_mpp
    if stated and given and not math.isclose(stated[0], given, rel_tol=0.1):
        return [f"The file states {stated[0]:.3g} microns a pixel, but {given:g} was used."]
    return []
