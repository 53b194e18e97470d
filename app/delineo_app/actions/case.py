"""The Case menu."""

from functools import partial
from typing import TYPE_CHECKING

from delineo_app import dialogs
from delineo_engine.core.provenance import Verdict
from delineo_engine.services.segmentation import list_rerun_losses
from delineo_plugins.actions import ALWAYS_ENABLED, ActionSpec
from delineo_plugins.tools.slide_editor import SlideEditor

if TYPE_CHECKING:
    from delineo_app.window import MainWindow

_MODEL_GROUP, _TYPES_GROUP, _REVIEW_GROUP, _WORKLIST_GROUP = (
    "Case/1_model",
    "Case/2_types",
    "Case/3_review",
    "Case/4_list",
)


class CaseActions:
    def __init__(self, window: MainWindow) -> None:
        self._window, self._session = window, window.session
        window.action_registry.register_handlers(self)

    @ActionSpec(
        "run",
        "Segment with the model",
        _MODEL_GROUP,
        "R",
        short_title="Segment",
        tooltip="Inside the lasso if there is one, or else the slide's view or the whole scan",
    )
    @ActionSpec(
        "run_all",
        "Run the model on the whole slide",
        _MODEL_GROUP,
        "Shift+R",
        kind="slide",
        short_title="Whole slide",
        args=(True,),
    )
    def run_model(self, whole_slide: bool = False) -> None:
        editor = self._session.require_editor()
        if isinstance(editor, SlideEditor) and editor.annotation.slide.mpp_xy is None:
            self._window.file_actions.ask_pixel_size(partial(self.run_model, whole_slide))
            return
        model, area = self._window.segment_panel.model, None
        if isinstance(editor, SlideEditor):
            area = editor.get_run_area(whole_slide)
        losses = list_rerun_losses(editor.annotation, model, area)
        question = " ".join([*losses, f"Run {model.card.title}? Undo takes the run back."])
        if not losses or dialogs.ask_confirmation(self._window, question):
            editor.run_model(model, whole_slide)

    @ActionSpec(
        "new_type", "New type of nucleus…", _TYPES_GROUP, kind="slide", short_title="New type…"
    )
    def add_nucleus_type(self) -> None:
        self._window.correction_panel.classes.prompt_add_class("nucleus")

    @ActionSpec(
        "type_view",
        "Type the nuclei in the view or region",
        _TYPES_GROUP,
        "T",
        kind="slide",
        short_title="Type the rest",
    )
    @ActionSpec(
        "type_all",
        "Type the nuclei of the whole slide",
        _TYPES_GROUP,
        "Shift+T",
        kind="slide",
        short_title="Whole slide",
        args=(True,),
    )
    def classify_nuclei(self, whole_slide: bool = False) -> None:
        verdict = self._session.require_editor().annotation.runs.get_verdict()
        question = (
            f"This case is marked as {verdict}, and proposed types remove that mark. "
            "Propose them? Undo takes them back."
        )
        if verdict is None or dialogs.ask_confirmation(self._window, question):
            self._window.nucleus_types_panel.start_classification(whole_image=whole_slide)

    @ActionSpec(
        "keep_classifier",
        "Keep the classifier for other slides…",
        _TYPES_GROUP,
        kind="slide",
        short_title="Keep…",
    )
    def save_classifier(self) -> None:
        self._window.nucleus_types_panel.prompt_save_classifier()

    @ActionSpec(
        "doubt",
        "Next place where the model is least sure",
        _REVIEW_GROUP,
        "U",
        short_title="Least sure",
    )
    def show_next_uncertainty(self) -> None:
        self._session.require_editor().go_to_next_uncertainty()

    @ActionSpec(
        "accept",
        "Accept, and go on",
        _REVIEW_GROUP,
        "Ctrl+Enter Ctrl+Return",
        short_title="Accept",
        args=(Verdict.ACCEPTED,),
    )
    @ActionSpec(
        "reject",
        "Reject, and go on",
        _REVIEW_GROUP,
        "Ctrl+R",
        short_title="Reject",
        args=(Verdict.REJECTED,),
    )
    @ActionSpec(
        "flag",
        "Flag, and go on",
        _REVIEW_GROUP,
        "Ctrl+F",
        short_title="Flag",
        args=(Verdict.FLAGGED,),
    )
    @ActionSpec(
        "no_lesion",
        "No lesion, and go on",
        _REVIEW_GROUP,
        "Ctrl+L",
        kind="volume",
        short_title="No lesion",
        tooltip="Also removes a model's output, except an organ that you accepted or corrected",
        args=(Verdict.NO_LESION,),
    )
    def record_verdict(self, verdict: Verdict) -> None:
        session, stage = self._session, self._window.central_widget
        editor = session.require_editor()
        assert session.case is not None
        name = stage.get_display_name(session.case)
        stage.verdict_guard.require_displayed()
        if editor.apply_verdict(verdict):
            if has_next := self._window.worklist.open_adjacent_case(1):
                stage.verdict_guard.record_auto_open(session.case)
            end = "" if has_next else self._format_end_of_worklist(session.case.id)
            stage.show_message(f"{name} is marked as {verdict}.{end}")

    def _format_end_of_worklist(self, last_case_id: int) -> str:
        unreviewed_count = sum(
            case.id != last_case_id and case.status in ("new", "in progress")
            for case in self._window.worklist.list_cases()
        )
        subject = "case is" if unreviewed_count == 1 else "cases are"
        reminder = f" {unreviewed_count:,} earlier {subject} not reviewed."
        return f" That was the last case.{reminder if unreviewed_count else ''}"

    @ActionSpec(
        "next", "Next case", _WORKLIST_GROUP, "PgDown", enablement=ALWAYS_ENABLED, args=(1,)
    )
    @ActionSpec(
        "previous", "Previous case", _WORKLIST_GROUP, "PgUp", enablement=ALWAYS_ENABLED, args=(-1,)
    )
    def open_adjacent_case(self, offset: int) -> None:
        if not self._window.worklist.open_adjacent_case(offset):
            self._window.central_widget.show_message(
                f"This is the {'last' if offset > 0 else 'first'} case."
            )
