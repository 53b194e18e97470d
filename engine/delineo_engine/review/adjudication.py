"""Merging of raters' versions into a consensus, and resolution of their disputes."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

from delineo_engine.algorithms.consensus.staple import ConsensusMethod
from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.core.rater_scores import CaseScores
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image
from delineo_engine.review.slide_merge import SlideMerge
from delineo_engine.review.volume_merge import VolumeMerge
from delineo_engine.storage.annotations import Annotation
from delineo_engine.storage.history import History
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.steps import StepKind
from delineo_engine.storage.versions import Version
from delineo_engine.storage.volume_annotation import VolumeAnnotation

_MERGED, _SETTLED = "merged", "settled"


def list_mergeable_versions(project: Project, case: Case) -> list[Version]:
    """Return each rater's latest version if it has a review, by descending seniority."""
    return filter_reviewed_versions(project, project.versions.list_latest(case.id))


def filter_reviewed_versions(project: Project, versions: Iterable[Version]) -> list[Version]:
    usable = []
    for version in versions:
        with project.versions.open_history(version) as history:
            usable += [version] * project.has_review(history)
    return usable


def list_submitted_cases(project: Project) -> list[tuple[Case, list[Version]]]:
    """Return each case that has reviewed versions to merge, with those versions."""
    latest = defaultdict(list)
    for version in project.versions.list_latest():
        latest[version.case_id].append(version)
    if not (cases := [case for case in project.list_all_cases() if case.id in latest]):
        raise InvalidStateError("No rater has submitted anything yet.")
    return [
        (case, usable)
        for case in cases
        if (usable := filter_reviewed_versions(project, latest[case.id]))
    ]


def read_merged_versions(
    project: Project, case: Case, consensus: History
) -> tuple[list[Version], ConsensusMethod]:
    """Return the merged versions, in merge order, and the method. Empty before a merge."""
    record = json.loads(consensus.read_chunk(_MERGED, "") or _encode_merge_record([], "staple"))
    by_id = {version.id: version for version in project.versions.list_versions(case.id)}
    return [by_id[each] for each in record["versions"]], record["method"]


def is_merged_from(
    consensus: History, versions: Sequence[Version], method: ConsensusMethod
) -> bool:
    return consensus.read_chunk(_MERGED, "") == _encode_merge_record(versions, method)


def _encode_merge_record(versions: Sequence[Version], method: ConsensusMethod) -> bytes:
    return json.dumps({"versions": [version.id for version in versions], "method": method}).encode()


def has_manual_edits(consensus: History) -> bool:
    """Whether a new merge would overwrite manual edits of `consensus`."""
    return any(step.kind != StepKind.MERGE for step in consensus.list_steps()[-1:])


class Adjudication:
    """Holds read-only histories of `versions`, which `close` releases."""

    def __init__(
        self,
        project: Project,
        image: Image,
        versions: Sequence[Version],
        method: ConsensusMethod = "staple",
        on_progress: ProgressCallback = ignore_progress,
    ) -> None:
        if not versions:
            raise InvalidStateError("No rater has submitted a reviewed version of this case.")
        self.versions, self.method = versions, method
        self.rater_names = [version.rater.name for version in versions]
        self._histories = histories = [project.versions.open_history(each) for each in versions]
        self.merge: SlideMerge | VolumeMerge
        try:
            if isinstance(image, Volume):
                volumes = [VolumeAnnotation(project, image, each) for each in histories]
                self.merge = VolumeMerge(volumes, method, on_progress)
            else:
                slides = [SlideAnnotation(project, image, each) for each in histories]
                self.merge = SlideMerge(slides, method, on_progress)
        except BaseException:
            self.close()
            raise
        self.provenances = [annotation.get_provenance() for annotation in self.merge.annotations]
        """For each rater, which models proposed their labels and whether they edited them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._histories:
            self._histories.pop().close()

    def summarize_scores(self) -> list[CaseScores]:
        """One for each estimate, such as a slide's nuclei and its regions."""
        kinds = [self.merge.get_image_kind(scores) for scores in self.merge.scores]
        return [
            CaseScores(
                **vars(scores.summarize_raters(self.rater_names)),
                image_kind=kind,
                has_all_classes=kinds.count(kind) == 1,
            )
            for scores, kind in zip(self.merge.scores, kinds, strict=True)
        ]

    def write_consensus(self, consensus: Annotation) -> None:
        """Replace `consensus` with the merge result, in one undo step."""
        history = consensus.history
        with history.record_step("merge raters", StepKind.MERGE):
            self.merge.write_consensus(consensus)  # type: ignore[arg-type]
            consensus.runs.set_verdict(None)
            for key in history.list_keys(_SETTLED):
                history.write_chunk(_SETTLED, key, None)
            history.write_chunk(_MERGED, "", _encode_merge_record(self.versions, self.method))

    def resolve_dispute(
        self, consensus: Annotation, dispute_index: int, rater_index: int | None
    ) -> None:
        """Apply a rater's version to a dispute, or keep the consensus if None. One undo step."""
        name = "" if rater_index is None else self.rater_names[rater_index]
        with consensus.history.record_step(
            f"take {name}'s version" if name else "keep the consensus"
        ):
            if rater_index is not None:
                self.merge.apply_rater_version(consensus, dispute_index, rater_index)  # type: ignore[arg-type]
            consensus.history.write_chunk(_SETTLED, str(dispute_index), name.encode())


def read_resolutions(consensus: History) -> dict[int, str]:
    """Map each resolved dispute's index to the rater's name, or '' for the consensus."""
    return {int(key): name.decode() for key, name in consensus.read_layer(_SETTLED).items()}
