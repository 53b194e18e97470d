"""Merges the raters of the open case, and navigates and settles their disputes."""

from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, Signal

from delineo_engine.core.errors import InvalidStateError
from delineo_engine.core.rater_scores import CaseScores
from delineo_engine.services.raters import CONSENSUS
from delineo_engine.services.viewing import RaterComparison
from delineo_plugins.session import AnyEditor, Session
from delineo_plugins.tools.slide_editor import SlideEditor
from delineo_plugins.workers import Job, LatestRequestWorker

if TYPE_CHECKING:
    from delineo_engine.services.adjudication import Adjudication, ConsensusMethod, MergeSources

_MIN_FIELD_OF_VIEW_PX = 110
"""The minimum field of view, so that a disputed nucleus is shown with its neighbours."""


class Adjudicator(QObject):
    """Other raters' work is loaded only while the consensus is open."""

    changed = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._project, self._jobs = session, session.project, session.workspace.jobs
        self.method: ConsensusMethod = "staple"
        self.shows_raters = True
        self.adjudication: Adjudication | None = None
        self.scores: list[CaseScores] = []
        self.dispute_index: int | None = None
        self.rater_descriptions: list[str] = []
        """A description of each rater's annotation in the current dispute."""
        self._load_job: Job | None = None
        self._sources: MergeSources | None = None
        self._description_worker = LatestRequestWorker(self._jobs)
        session.opened.connect(self._on_case_opened)
        session.closing.connect(self._reset_state)

    def get_settled_disputes(self) -> dict[int, str]:
        from delineo_engine.services.adjudication import get_settled_disputes

        return get_settled_disputes(self._editor.annotation)

    def merge_raters(self, sources: MergeSources) -> None:
        """Replace the open consensus with the merge of `sources`, as one undo step."""
        self._editor.require_saved()
        self._start_merge(sources, write=True)

    def step_dispute(self, direction: int) -> None:
        """Go to the next or previous dispute, largest first. A forward step skips settled ones."""
        count, settled = (
            len(self._require_adjudication().merge.disputes),
            self.get_settled_disputes(),
        )
        start = -1 if self.dispute_index is None and direction > 0 else self.dispute_index or 0
        order = [(start + direction * n) % count for n in range(1, count + 1)]
        if not (remaining := [each for each in order if direction < 0 or each not in settled]):
            self._go_to_dispute(None)
            summary = "Every disagreement is settled." if count else "The raters agree everywhere."
            self._session.workspace.message.emit(f"{summary} Accept the case to go on.")
        else:
            self._go_to_dispute(remaining[0])

    def settle_dispute(self, rater_index: int | None) -> None:
        adjudication, current, annotation = (
            self._require_adjudication(),
            self.dispute_index,
            self._editor.annotation,
        )
        if current is None:
            raise InvalidStateError("Go to a disagreement first, with N.")
        if rater_index is None or rater_index < len(adjudication.rater_names):
            self._editor.run_edit_in_background(
                "Settling", lambda: adjudication.resolve_dispute(annotation, current, rater_index)
            )

    def set_raters_visible(self, visible: bool) -> None:
        self.shows_raters = visible
        self._update_comparison()

    @property
    def _editor(self) -> AnyEditor:
        return self._session.require_editor()

    def _require_adjudication(self) -> Adjudication:
        if self.adjudication is None:
            raise InvalidStateError("Merge the raters of this case first, in the Raters tab.")
        return self.adjudication

    def _on_case_opened(self, editor: AnyEditor) -> None:
        if self._project.rater == CONSENSUS:
            editor.saved.connect(self._sync_with_history)
            self._sync_with_history()

    def _sync_with_history(self) -> None:
        """Reload the merge if its source versions changed, as after opening a case or an undo."""
        from delineo_engine.services.adjudication import get_merge_sources

        if self._session.case is None or self._session.editor is None:
            return
        sources = get_merge_sources(self._project, self._session.case, self._editor.annotation)
        if sources is None:
            self._reset_state()
        elif sources != self._sources:
            self._start_merge(sources, write=False)
        self._update_comparison()

    def _start_merge(self, sources: MergeSources, write: bool) -> None:
        from delineo_engine.services.adjudication import CaseMergeRequest, merge_case

        image, annotation = self._editor.image, self._editor.annotation
        request = CaseMergeRequest(self._project, image, sources, annotation if write else None)
        self._reset_state()
        self._sources = sources
        self._load_job = self._jobs.start_job(
            "Merging the raters", partial(merge_case, request), self._on_merge_loaded, annotation
        )
        self._update_comparison()

    def _on_merge_loaded(self, loaded: Adjudication) -> None:
        self.adjudication, self.scores, self.method = (
            loaded,
            loaded.summarize_scores(),
            loaded.method,
        )
        if loaded.merge.warnings:
            self._session.workspace.message.emit(" ".join(loaded.merge.warnings))
        self._update_comparison()

    def _reset_state(self) -> None:
        if self._load_job:
            self._load_job.cancel()
        self._description_worker.discard_requests()
        self.adjudication = self.dispute_index = self._load_job = self._sources = None
        self.scores, self.rater_descriptions = [], []
        self.changed.emit()

    def _go_to_dispute(self, index: int | None) -> None:
        merge, editor = self._require_adjudication().merge, self._editor
        self.dispute_index, self.rater_descriptions = index, []
        self._description_worker.discard_requests()
        if index is not None:
            dispute: Any = merge.disputes[index]
            if isinstance(editor, SlideEditor):
                field = min(_MIN_FIELD_OF_VIEW_PX, min(editor.annotation.slide.size_wh) / 2)
                field_of_view = dispute.area.centroid.buffer(field / 2)
                editor.bounds_view_requested.emit(field_of_view.union(dispute.area.envelope).bounds)
            else:
                editor.display.go_to_voxel(dispute.interior_voxel)
            self._description_worker.submit_request(
                lambda: [
                    merge.describe_rater_version(index, rater)
                    for rater in range(len(merge.annotations))
                ],
                self._set_rater_descriptions,
            )
        self._update_comparison()

    def _set_rater_descriptions(self, descriptions: list[str]) -> None:
        self.rater_descriptions = descriptions
        self.changed.emit()

    def _update_comparison(self) -> None:
        if editor := self._session.editor:
            editor.comparison = None
            if self.adjudication and self.shows_raters:
                unshaded_indices = {
                    *self.get_settled_disputes(),
                    *([] if self.dispute_index is None else [self.dispute_index]),
                }
                editor.comparison = RaterComparison(
                    self.adjudication.merge, self.dispute_index, unshaded_indices
                )
            editor.changed.emit()
        self.changed.emit()
