"""Comparing a volume's lesions with those of an earlier study, and pairing them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.io.images.opening import Image
from delineo_engine.measurement import follow_up, formatting
from delineo_engine.measurement.follow_up import LesionChange, PairStatus, Study, StudyComparison
from delineo_engine.measurement.formatting import Table
from delineo_engine.measurement.volume import VolumeMeasures
from delineo_engine.reports.html_page import Figure
from delineo_engine.reports.volume_figures import compute_field_width, render_key_image
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.volume_annotation import VolumeAnnotation

__all__ = [
    "ComparisonResult",
    "Figure",
    "FollowUp",
    "KeyImageRequest",
    "LesionChange",
    "StudyComparison",
]


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    comparison: StudyComparison
    table: Table
    """One row for each of the comparison's changes."""
    summary: str
    next_row: int
    """The first pair that awaits a decision, or 0."""
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class KeyImageRequest:
    comparison: StudyComparison
    changes: Sequence[LesionChange]
    """The first earlier and the first current lesion among them are rendered."""
    voxels: Array
    """Of the current study."""
    window_wl: tuple[float, float] | None = None
    """Applies only if both studies are in Hounsfield units."""


class FollowUp:
    """The follow-up of one annotation. It caches the earlier study's measurements and voxels."""

    def __init__(
        self, project: Project, annotation: VolumeAnnotation, open_image: Callable[[Case], Image]
    ) -> None:
        self._project, self._annotation, self._open_image = project, annotation, open_image
        self._earlier: Study | None = None
        self._earlier_voxels: tuple[Study, Array] | None = None

    def start_comparison(self) -> list[Case]:
        """Return the earlier studies, latest first, and select the latest if none is selected."""
        if not (cases := follow_up.list_earlier_cases(self._project, self._get_case())):
            raise InvalidStateError(
                "No earlier study of this patient has been outlined. Open one and outline it. "
                "If the files do not name the patient, right-click each case and set the patient."
            )
        if self.get_earlier_case() not in cases:
            self.select_earlier_case(cases[0])
        return cases

    def get_earlier_case(self) -> Case | None:
        return follow_up.get_earlier_case(self._project, self._get_case(), self._annotation.history)

    def select_earlier_case(self, case: Case | None) -> None:
        follow_up.set_earlier_case(self._annotation.history, case)

    def compare_studies(self, case: Case, measures: VolumeMeasures) -> ComparisonResult:
        """Compare the earlier `case` with `measures`, which are the annotation's."""
        if self._earlier is None or self._earlier.case.id != case.id:
            self._earlier = follow_up.measure_study(self._project, case, self._open_image(case))
        current = Study(self._get_case(), measures)
        comparison = follow_up.compare_studies(self._earlier, current, self._annotation.history)
        is_pending = [change.status == PairStatus.SUGGESTED for change in comparison.changes]
        return ComparisonResult(
            comparison,
            formatting.build_changes_table(comparison),
            formatting.format_comparison_summary(comparison),
            is_pending.index(True) if any(is_pending) else 0,
            tuple(comparison.warnings),
        )

    def decide_pairs(
        self, comparison: StudyComparison, changes: Sequence[LesionChange], is_same: bool
    ) -> bool:
        """Confirm or reject the pairs in `changes`, or pair one new with one vanished lesion.

        Return False if `changes` contains neither.
        """
        pairs = [(each.earlier, each.current) for each in changes if each.earlier and each.current]
        vanished = [each.earlier for each in changes if each.earlier and not each.current]
        new = [each.current for each in changes if each.current and not each.earlier]
        if is_same and not pairs and len(vanished) == len(new) == 1:
            pairs = [(vanished[0], new[0])]
        if pairs:
            follow_up.record_pair_decisions(
                self._annotation.history, comparison.earlier.case, pairs, is_same
            )
        return bool(pairs)

    def render_key_images(self, request: KeyImageRequest) -> list[Figure | None]:
        """Return the earlier and the current lesion, at one scale."""
        study, current = request.comparison.earlier, request.comparison.current.measures
        old = next((each.earlier for each in request.changes if each.earlier), None)
        new = next((each.current for each in request.changes if each.current), None)
        sides = (study.measures, old), (current, new)
        field = max(
            (compute_field_width(measures, each) for measures, each in sides if each), default=None
        )
        is_ct = study.measures.volume.is_hounsfield and current.volume.is_hounsfield
        render = partial(
            render_key_image, window_wl=request.window_wl if is_ct else None, field=field
        )
        return [
            render(study.measures, old, self._read_voxels(study)) if old else None,
            render(current, new, request.voxels) if new else None,
        ]

    def release_voxels(self) -> None:
        self._earlier_voxels = None

    def _get_case(self) -> Case:
        """Read it again each time, since its patient may have been edited."""
        case = self._project.find_case(self._annotation.volume.fingerprint)
        assert case is not None
        return case

    def _read_voxels(self, study: Study) -> Array:
        cached = self._earlier_voxels
        if cached is None or cached[0] is not study:
            cached = self._earlier_voxels = study, study.measures.volume.voxels.read_all()
        return cached[1]
