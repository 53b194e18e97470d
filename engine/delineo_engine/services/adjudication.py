"""Merging a project's submitted versions into each case's consensus, for a lead to settle."""

from dataclasses import dataclass

from delineo_engine.algorithms.consensus.staple import ConsensusMethod
from delineo_engine.core.errors import DelineoError, InvalidStateError
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.io.images.opening import Image
from delineo_engine.review import adjudication
from delineo_engine.review.adjudication import Adjudication
from delineo_engine.review.slide_merge import SlideMerge
from delineo_engine.review.volume_merge import VolumeMerge
from delineo_engine.storage.annotations import Annotation, create_annotation
from delineo_engine.storage.project import Case, Project
from delineo_engine.storage.raters import CONSENSUS
from delineo_engine.storage.versions import Version

__all__ = [
    "Adjudication",
    "CaseMergeRequest",
    "ConsensusMethod",
    "MergePlan",
    "MergeSources",
    "ProjectMergeResult",
    "SlideMerge",
    "VolumeMerge",
    "describe_unsubmitted_work",
    "get_merge_sources",
    "get_settled_disputes",
    "merge_case",
    "merge_project",
    "plan_case_merge",
]


@dataclass(frozen=True)
class MergeSources:
    versions: tuple[Version, ...]
    """The most senior rater's comes first."""
    method: ConsensusMethod


@dataclass(frozen=True)
class MergePlan:
    sources: MergeSources
    is_up_to_date: bool
    """The stored consensus was merged from exactly these sources."""
    replaces_edits: bool


@dataclass(frozen=True)
class CaseMergeRequest:
    project: Project
    image: Image
    sources: MergeSources
    consensus: Annotation | None = None
    """Receives the result as one undo step. With None, nothing is written."""


@dataclass(frozen=True)
class ProjectMergeResult:
    merged_count: int
    unchanged_count: int
    dispute_count: int
    warnings: tuple[str, ...]
    """One for each case that was not merged, or that has reviewed but unsubmitted work."""

    def __str__(self) -> str:
        unchanged = f" {self.unchanged_count} had no new version." * bool(self.unchanged_count)
        cases = f"{self.merged_count} case{'s' * (self.merged_count != 1)}"
        return f"Merged {cases}, with {self.dispute_count:,} disagreements.{unchanged}"


def describe_unsubmitted_work(project: Project, case: Case) -> str:
    """Name the raters whose reviewed work a merge would omit. Return '' if there are none."""
    names = ", ".join(rater.name for rater in project.list_unsubmitted_raters(case))
    return f"The latest work of {names} is not submitted, so a merge omits it." if names else ""


def plan_case_merge(project: Project, case: Case, method: ConsensusMethod) -> MergePlan:
    """Compare the raters' latest reviewed versions with the stored consensus."""
    if not (versions := adjudication.list_mergeable_versions(project, case)):
        raise InvalidStateError("No rater has submitted a reviewed version of this case.")
    return _plan_merge(project, case, MergeSources(tuple(versions), method))


def merge_case(
    request: CaseMergeRequest, on_progress: ProgressCallback = ignore_progress
) -> Adjudication:
    """Versions never change, so the result stays readable although their histories are closed."""
    versions, method = request.sources.versions, request.sources.method
    with Adjudication(request.project, request.image, versions, method, on_progress) as result:
        if request.consensus:
            on_progress(1)  # The last chance to cancel.
            result.write_consensus(request.consensus)
    return result


def merge_project(
    project: Project,
    method: ConsensusMethod = "staple",
    on_progress: ProgressCallback = ignore_progress,
) -> ProjectMergeResult:
    """Merge every case that has a new version, unless a person has edited its consensus."""
    open_image, cases = project.create_image_opener(), adjudication.list_submitted_cases(project)
    merged_count, unchanged_count, dispute_count, warnings = 0, 0, 0, []
    with project.database.open_transaction():  # One commit begins every case's consensus.
        for case, _ in cases:
            project.open_history(case, CONSENSUS).close()
    for index, (case, versions) in enumerate(cases):
        on_progress(index / len(cases))
        try:
            plan = _plan_merge(project, case, MergeSources(tuple(versions), method))
            if warning := describe_unsubmitted_work(project, case):
                warnings.append(f"{case.name}: {warning}")
            if plan.is_up_to_date:
                unchanged_count += 1
                continue
            if plan.replaces_edits:
                raise InvalidStateError(
                    "Its consensus was worked on. Merge it again in the window."
                )
            image = open_image(case)
            with project.open_history(case, CONSENSUS) as history:
                consensus = create_annotation(project, image, history)
                result = merge_case(CaseMergeRequest(project, image, plan.sources, consensus))
            merged_count += 1
            dispute_count += len(result.merge.disputes)
        except DelineoError as error:
            warnings.append(f"{case.name}: {error}")
    return ProjectMergeResult(merged_count, unchanged_count, dispute_count, tuple(warnings))


def get_merge_sources(project: Project, case: Case, consensus: Annotation) -> MergeSources | None:
    """Return what `consensus` was merged from, or None before a merge."""
    versions, method = adjudication.read_merged_versions(project, case, consensus.history)
    return MergeSources(tuple(versions), method) if versions else None


def get_settled_disputes(consensus: Annotation) -> dict[int, str]:
    """By dispute index, the rater whose version was taken, or '' where the consensus was kept."""
    return adjudication.read_resolutions(consensus.history)


def _plan_merge(project: Project, case: Case, sources: MergeSources) -> MergePlan:
    with project.open_history(case, CONSENSUS) as history:
        is_up_to_date = adjudication.is_merged_from(history, sources.versions, sources.method)
        return MergePlan(sources, is_up_to_date, adjudication.has_manual_edits(history))
