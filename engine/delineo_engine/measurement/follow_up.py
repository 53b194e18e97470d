"""The change from an earlier study of the same patient, for the pairs that the user confirms.

A pair is stored as one voxel of each lesion, so it outlasts edits that leave those in place.
"""

import json
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.io.images.opening import Image
from delineo_engine.lesions.pairing import suggest_pairs
from delineo_engine.measurement.volume import Finding, VolumeMeasures, measure_volume
from delineo_engine.storage.history import History
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.steps import StepKind
from delineo_engine.storage.volume_annotation import VolumeAnnotation

_LAYER, _EARLIER = "follow-up", "earlier"
"""`_EARLIER` stores the selected study's fingerprint. A fingerprint key stores pair decisions."""

_Decision = tuple[list[int], list[int], bool]
"""The earlier and current lesion, each as (class id, z, y, x), and whether they are the same."""


class PairStatus(StrEnum):
    CONFIRMED = "confirmed"
    SUGGESTED = "suggested"
    NEW = "new"
    VANISHED = "vanished"


@dataclass(frozen=True, eq=False)
class LesionChange:
    status: PairStatus
    earlier: Finding | None
    current: Finding | None
    diameter_percent: float | None = None
    volume_percent: float | None = None
    """Both percentages are None unless the pair is confirmed."""


@dataclass(frozen=True, eq=False)
class Study:
    case: Case
    measures: VolumeMeasures


@dataclass(frozen=True, eq=False)
class StudyComparison:
    earlier: Study
    current: Study
    changes: list[LesionChange]

    @property
    def interval_days(self) -> int | None:
        first, last = get_study_date(self.earlier.case), get_study_date(self.current.case)
        return (last - first).days if first and last else None

    @property
    def diameter_sums_mm(self) -> tuple[float, float] | None:
        """The (earlier, current) sums of the confirmed pairs' longest diameters."""
        pairs = [
            (each.earlier.longest_diameter or 0, each.current.longest_diameter or 0)
            for each in self.changes
            if each.earlier and each.current and each.diameter_percent is not None
        ]
        return (sum(a for a, _ in pairs), sum(b for _, b in pairs)) if pairs else None

    @property
    def warnings(self) -> list[str]:
        earlier, now = self.earlier.measures, self.current.measures
        warnings = [f"Earlier study: {each}" for each in earlier.warnings]
        if unconfirmed_count := sum(each.status == PairStatus.SUGGESTED for each in self.changes):
            warnings.append(f"Suggested pairs that nobody has confirmed: {unconfirmed_count}.")
        if not (earlier.volume.geometry and now.volume.geometry):
            warnings.append("One study's geometry is unknown, so sizes cannot be compared.")
        elif earlier.plane != now.plane:
            warnings.append(f"Diameters were {earlier.plane} before, and are {now.plane} now.")
        modalities = earlier.volume.modality, now.volume.modality
        if all(modalities) and len(set(modalities)) > 1:
            warnings.append("The earlier study is {}, and this one is {}.".format(*modalities))
        return warnings


def get_study_date(case: Case) -> date | None:
    return case.study_record.date if case.study_record else None


def list_earlier_cases(project: Project, case: Case) -> list[Case]:
    """List the patient's other annotated studies that are not later, newest first."""
    cases = [each for each in project.list_all_cases() if _may_precede(each, case)]
    return sorted(cases, key=lambda each: get_study_date(each) or date.min, reverse=True)


def get_earlier_case(project: Project, case: Case, history: History) -> Case | None:
    """Return the selected earlier case, or None if unset or reassigned to another patient."""
    chosen = project.find_case((history.read_chunk(_LAYER, _EARLIER) or b"").decode())
    return chosen if chosen and _may_precede(chosen, case) else None


def set_earlier_case(history: History, earlier: Case | None) -> None:
    with history.record_step("choose the earlier study", StepKind.METADATA):
        history.write_chunk(_LAYER, _EARLIER, earlier.fingerprint.encode() if earlier else None)


def measure_study(project: Project, case: Case, volume: "Image | None" = None) -> Study:
    """Measure the current rater's annotation of `case`, without intensities."""
    image = volume or project.open_image(case)[0]
    assert image.kind == "volume"
    with project.open_history(case) as history:
        return Study(case, measure_volume(VolumeAnnotation(project, image, history), None))


def compare_with_earlier_case(
    project: Project, current: Study, history: History
) -> StudyComparison | None:
    case = get_earlier_case(project, current.case, history)
    return compare_studies(measure_study(project, case), current, history) if case else None


def compare_studies(earlier: Study, current: Study, history: History) -> StudyComparison:
    """Pair the studies' lesions. Current lesions come first, then vanished ones."""
    before, after = earlier.measures.lesions, current.measures.lesions
    partners: dict[Finding, tuple[Finding, PairStatus]] = {}
    rejected_pairs = set()
    for first, second, same in reversed(_read_decisions(history, earlier.case)):
        old, new = _find_by_anchor(before, first), _find_by_anchor(after, second)
        if old and new and not same:
            rejected_pairs.add((old, new))
        elif old and new and (old, new) not in rejected_pairs and _are_unpaired(partners, old, new):
            partners[new] = old, PairStatus.CONFIRMED
    for old, new in _suggest_finding_pairs(earlier, current):
        if (old, new) not in rejected_pairs and _are_unpaired(partners, old, new):
            partners[new] = old, PairStatus.SUGGESTED
    comparable = bool(earlier.measures.volume.geometry and current.measures.volume.geometry)
    changes = [
        _build_change(*partners[new], new, comparable)
        if new in partners
        else LesionChange(PairStatus.NEW, None, new)
        for new in after
    ]
    paired = {old for old, _ in partners.values()}
    changes += [LesionChange(PairStatus.VANISHED, old, None) for old in before if old not in paired]
    return StudyComparison(earlier, current, changes)


def record_pair_decisions(
    history: History, earlier: Case, pairs: list[tuple[Finding, Finding]], is_same_lesion: bool
) -> None:
    """Confirm or reject each (earlier, current) pair in `pairs`, in one undo step."""
    if is_same_lesion and any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
        raise InvalidStateError("A lesion has one partner. If it has split, join its parts first.")
    with history.record_step(
        "confirm lesion pairs" if is_same_lesion else "part lesion pairs", StepKind.METADATA
    ):
        set_earlier_case(history, earlier)
        added = [(_get_anchor(old), _get_anchor(new), is_same_lesion) for old, new in pairs]
        decisions = [*_read_decisions(history, earlier), *added]
        history.write_chunk(_LAYER, earlier.fingerprint, json.dumps(decisions).encode())


def compute_percent_change(before: float | None, after: float | None) -> float | None:
    return 100 * (after / before - 1) if before and after is not None else None


def _may_precede(other: Case, case: Case) -> bool:
    if other.kind != "volume" or other.id == case.id or other.patient_key != case.patient_key:
        return False
    first, last = get_study_date(other), get_study_date(case)
    same_study = bool(case.frame) and (other.frame, other.study) == (case.frame, case.study)
    return other.status != "new" and not same_study and not (first and last and first > last)


def _build_change(old: Finding, status: PairStatus, new: Finding, comparable: bool) -> LesionChange:
    if status != PairStatus.CONFIRMED or not comparable:
        return LesionChange(status, old, new)
    volume = compute_percent_change(old.lesion.volume_ml, new.lesion.volume_ml)
    return LesionChange(
        status, old, new, compute_percent_change(old.longest_diameter, new.longest_diameter), volume
    )


def _are_unpaired(
    partners: dict[Finding, tuple[Finding, PairStatus]], old: Finding, new: Finding
) -> bool:
    return new not in partners and all(
        old is not paired_finding for paired_finding, _ in partners.values()
    )


def _read_decisions(history: History, earlier: Case) -> list[_Decision]:
    return list(json.loads(history.read_chunk(_LAYER, earlier.fingerprint) or "[]"))


def _get_anchor(finding: Finding) -> list[int]:
    return [finding.label.id, *finding.lesion.centre_zyx]


def _find_by_anchor(findings: list[Finding], anchor: list[int]) -> Finding | None:
    class_id, k, row, column = anchor
    candidates = (each for each in findings if class_id in each.lesion.grouped_class_ids)
    return next((each for each in candidates if each.lesion.contains_voxel((k, row, column))), None)


def _suggest_finding_pairs(earlier: Study, now: Study) -> list[tuple[Finding, Finding]]:
    first, last = earlier.measures, now.measures
    if not (first.volume.geometry and last.volume.geometry):
        return []
    aligned = bool(now.case.frame) and earlier.case.frame == now.case.frame
    shifts = [np.zeros(3)]
    if not aligned:
        centres_lps = [
            _convert_to_lps(each, (np.array(each.volume.shape) - 1) / 2) for each in (first, last)
        ]
        shifts.append(centres_lps[1] - centres_lps[0])
    organs = {each.label.name: each for each in first.findings if not each.callipers}
    shifts += [
        _compute_centroid_lps(last, each) - _compute_centroid_lps(first, organs[each.label.name])
        for each in last.findings
        if not each.callipers and each.label.name in organs
    ]
    before, after = (
        np.array(
            [
                [*_compute_centroid_lps(study, each), (each.longest_diameter or 0) / 2]
                for each in study.lesions
            ]
        )
        for study in (first, last)
    )
    pairs = suggest_pairs(before, after, shifts, by_pattern=not aligned)
    return [(first.lesions[old], last.lesions[new]) for old, new in pairs]


def _compute_centroid_lps(measures: VolumeMeasures, finding: Finding) -> Array:
    box, mask = finding.lesion.box, finding.lesion.mask
    index = [
        np.average(np.r_[span], weights=np.moveaxis(mask, axis, 0).sum(axis=(1, 2)))
        for axis, span in enumerate(box)
    ]
    return _convert_to_lps(measures, np.array(index))


def _convert_to_lps(measures: VolumeMeasures, index_zyx: Array) -> Array:
    assert measures.volume.geometry is not None
    return measures.volume.geometry.index_to_lps(index_zyx)
