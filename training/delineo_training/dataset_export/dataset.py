"""Writing a project's reviewed work as data sets, one for each subject."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image as Picture

from delineo_engine.core.errors import DelineoError, InvalidStateError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.images.opening import Image
from delineo_engine.io.tables import write_csv
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.raters import CONSENSUS
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.volume_annotation import VolumeAnnotation
from delineo_training.dataset_export import volumes as scans
from delineo_training.dataset_export.patients import Pseudonyms, assign_splits
from delineo_training.dataset_export.provenance import CaseRecord, DatasetProvenance, Subject
from delineo_training.dataset_export.review_coverage import ReviewCoverage
from delineo_training.dataset_export.slide_tiles import (
    LabelledTile,
    iter_nuclei_tiles,
    iter_region_tiles,
)
from delineo_training.dataset_export.survey import SubjectCases, survey_project
from delineo_training.datasets.image_labels import IGNORED
from delineo_training.datasets.layouts import (
    IGNORE_DIRECTORY,
    INDEX_FILE,
    PROVENANCE_FILE,
    find_exported_datasets,
)
from delineo_training.output import replace_directory, write_bytes_atomically

MAX_TILES = 64
"""Of each slide. A whole one has thousands, which are alike and would crowd out other patients."""
NOTHING_REVIEWED = "Nothing has been reviewed yet. Correct some cases, and accept each."

_LABEL_DIRECTORIES = {"nuclei": "instances", "regions": "classes", "volume": "labels"}


@dataclass
class _WrittenDataset:
    """The output written so far for one data set."""

    subject: Subject
    directory: Path
    cases: list[CaseRecord] = field(default_factory=list)
    images: dict[str, tuple[str, float | None]] = field(default_factory=dict)
    """Each id's patient and pixel size."""

    def get_paths(self, key: str, suffix: str) -> list[Path]:
        """Return the paths of an image, its labels and its ignore mask."""
        names = ("images", _LABEL_DIRECTORIES[self.subject.kind], IGNORE_DIRECTORY)
        for name in names:
            (self.directory / name).mkdir(parents=True, exist_ok=True)
        return [self.directory / name / f"{key}{suffix}" for name in names]


def export_dataset(
    project: Project,
    out: Path,
    *,
    overwrite: bool = False,
    max_tiles: int = MAX_TILES,
    absent_is_empty: bool = False,
    on_progress: ProgressCallback = ignore_progress,
) -> tuple[list[DatasetProvenance], list[str]]:
    """Export atomically. Return the written data sets and notes on excluded cases."""
    images = project.create_image_opener()
    survey = survey_project(project, images, absent_is_empty, lambda done: on_progress(done / 10))
    empty_export_error = InvalidStateError(" ".join(["Nothing can be exported.", *survey.notes]))
    if not survey.subject_cases:
        raise empty_export_error if survey.notes else InvalidStateError(NOTHING_REVIEWED)
    with replace_directory(out, overwrite, _is_export) as staged:
        sets = write_sets(
            project,
            survey.subject_cases,
            images,
            staged,
            max_tiles,
            lambda d: on_progress(0.1 + 0.9 * d),
        )
        if not sets:
            raise empty_export_error
    single_split_titles = [
        each.subject.title for each in sets if len({case.split for case in each.cases}) < 2
    ]
    advice = "needs another patient, so that one can be trained on and one held out."
    return sets, survey.notes + [f"{title} {advice}" for title in single_split_titles]


def write_sets(
    project: Project,
    subject_cases: Sequence[SubjectCases],
    image_of: Callable[[Case], Image],
    directory: Path,
    max_tiles: int,
    on_progress: ProgressCallback,
) -> list[DatasetProvenance]:
    """Write one directory per subject, holding one image or tile in memory at a time."""
    names, sets = Pseudonyms(project), []
    work: dict[tuple[Case, ReviewCoverage], list[_WrittenDataset]] = defaultdict(list)
    for export_target in subject_cases:
        sets.append(_WrittenDataset(export_target.subject, directory / export_target.subject.name))
        for claimed in export_target.cases:
            work[claimed].append(sets[-1])
    # Avoid worklist order, which file timestamps would reveal.
    for number, (case, claims) in enumerate(
        sorted(work, key=lambda c: names.get_case_pseudonym(c[0]))
    ):
        writer = _CaseWriter(project, names, case, claims, partial(on_progress, number / len(work)))
        try:
            writer.write_case(image_of(case), work[case, claims], max_tiles)
        except DelineoError as error:
            raise DelineoError(f"{case.name}: {error}") from error
    sets = [each for each in sets if each.cases]
    case_ids = {names.get_case_pseudonym(case): case.id for case, _ in work}
    as_listed = [sorted(each.cases, key=lambda record: case_ids[record.id]) for each in sets]
    splits, finished = assign_splits(project, as_listed), []
    for each in sets:
        rows = [(key, splits[patient], patient, mpp) for key, (patient, mpp) in each.images.items()]
        write_csv(each.directory / INDEX_FILE, ("id", "split", "patient", "mpp"), rows)
        cases = [case.model_copy(update={"split": splits[case.patient]}) for case in each.cases]
        finished.append(DatasetProvenance(subject=each.subject, cases=tuple(cases)))
        write_bytes_atomically(
            each.directory / PROVENANCE_FILE, finished[-1].model_dump_json(indent=2).encode()
        )
    return finished


class _CaseWriter:
    def __init__(
        self,
        project: Project,
        names: Pseudonyms,
        case: Case,
        coverage: ReviewCoverage,
        tick: Callable[[], None],
    ) -> None:
        self._project, self._case, self._coverage, self._report_progress = (
            project,
            case,
            coverage,
            tick,
        )
        self._id, self._patient = names.get_case_pseudonym(case), names.get_patient_pseudonym(case)

    def write_case(self, image: Image, sets: list[_WrittenDataset], max_tiles: int) -> None:
        changed = InvalidStateError("It changed while it was being exported. Try again.")
        if (history := self._project.open_ground_truth(self._case)) is None:
            raise changed
        with history:
            annotation = create_annotation(self._project, image, history)
            runs = annotation.runs.list_runs()
            if isinstance(annotation, VolumeAnnotation):
                counts = self._write_volume(annotation, sets)
            else:
                counts = [self._write_slide(annotation, each, max_tiles) for each in sets]
            if annotation.runs.list_runs() != runs:  # What a new run found has not been reviewed.
                raise changed
            by_consensus = history.author == CONSENSUS.name
            models = annotation.get_provenance().models
        for each, objects in zip(sets, counts, strict=True):
            if objects is not None:
                record = CaseRecord(
                    id=self._id,
                    patient=self._patient,
                    labels_by="consensus" if by_consensus else "one rater",
                    proposed_by=tuple(sorted(set(map(str, models)))),
                    objects=objects,
                )
                each.cases.append(record)

    def _write_slide(
        self, annotation: SlideAnnotation, into: _WrittenDataset, most: int
    ) -> int | None:
        """Write a slide's tiles. Return the object count, or None if no tile was written."""
        subject, counts = into.subject, []
        tiles: Iterable[LabelledTile] = (
            iter_nuclei_tiles(annotation)
            if subject.kind == "nuclei"
            else iter_region_tiles(
                annotation, subject.classes, self._coverage.covers_subject(subject)
            )
        )
        for number, tile in enumerate(islice(tiles, most), 1):
            self._report_progress()
            labels = tile.labels.clip(0).astype(np.uint16)
            ignored = (tile.labels == IGNORED) * np.uint8(255)
            key = f"{self._id}-{number}"
            for path, pixels in zip(
                into.get_paths(key, ".png"), (tile.rgb, labels, ignored), strict=True
            ):
                Picture.fromarray(pixels).save(path, compress_level=2)
            into.images[key] = self._patient, tile.mpp
            counts.append(tile.objects)
        return sum(counts) if counts else None

    def _write_volume(
        self, annotation: VolumeAnnotation, sets: list[_WrittenDataset]
    ) -> list[int | None]:
        grid, key, first = scans.AnonymousGrid(annotation.volume), f"{self._id}-1", None
        counts: list[int | None] = []
        for into in sets:
            self._report_progress()
            (name,) = into.subject.classes
            mask, unknown = scans.read_reviewed_mask(
                annotation, name, self._coverage.excludes_class(name)
            )
            if unknown.all():
                counts.append(None)
                continue
            image, labels, ignore = into.get_paths(key, ".nii.gz")
            if first is None:
                grid.write_nifti(
                    first := image,
                    annotation.volume.voxels.read_all(lambda _: self._report_progress()),
                )
            else:
                _link_or_copy(first, image)
            grid.write_nifti(labels, mask)
            grid.write_nifti(ignore, unknown)
            into.images[key] = self._patient, None
            counts.append(scans.count_components(mask))
        return counts


def _link_or_copy(source: Path, target: Path) -> None:
    """Hard-link where possible, since one scan may belong to many data sets."""
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)


def _is_export(directory: Path) -> bool:
    sets = set(find_exported_datasets(directory))
    return bool(sets) and sets == {each for each in directory.iterdir() if each.name != ".DS_Store"}
