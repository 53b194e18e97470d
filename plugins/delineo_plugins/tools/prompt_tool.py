"""Click to segment: a box or clicks prompt a model for one outline."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from delineo_engine.core.errors import DelineoError, InvalidStateError, require_extra
from delineo_engine.services.editing import (
    OutlineRequest,
    apply_edit,
)
from delineo_engine.services.models import AddModelRequest, add_model, get_prompt_model_status
from delineo_engine.services.prompting import Prompt
from delineo_plugins.actions import ActionSpec
from delineo_plugins.tools.gestures import Gesture
from delineo_plugins.tools.registry import (
    AnyContext,
    Confirm,
    GestureShape,
    ToolSpec,
    ViewSnapshot,
    VolumeContext,
    register_tool,
)
from delineo_plugins.tools.settings import Tool

if TYPE_CHECKING:
    from delineo_plugins.session import AnyEditor, Session

_last_prompts: WeakKeyDictionary[AnyEditor, tuple[Hashable, Prompt, int]] = WeakKeyDictionary()
"""For each editor's latest outline: the view, the prompt, and the undo step that stored it."""


def ensure_prompt_model(session: Session, confirm: Confirm, on_ready: Callable[[], object]) -> None:
    """Call `on_ready` once the model is installed, unless another case has opened meanwhile."""
    for module in ("torch", "transformers"):
        require_extra(module, "torch", "Click-to-segment")
    status = get_prompt_model_status()
    question = (
        "Click-to-segment uses Meta's SAM 2.1 model. "
        f"Download it from Hugging Face now ({status.download_size_mb} MB)? No image is sent."
    )
    workspace, editor = session.workspace, session.editor
    if status.is_installed:
        on_ready()
    elif confirm(question):
        workspace.jobs.start_job(
            "Downloading SAM 2.1",
            partial(add_model, AddModelRequest(status.name)),
            lambda _: editor is session.editor and on_ready(),
        )
    else:
        workspace.message.emit(
            f"To get it later, press C again or run: delineo models add {status.name}"
        )


def embed_view(editor: AnyEditor, view: ViewSnapshot) -> None:
    embed = partial(
        editor.workspace.prompt_session.get_embedding, view.key, view.surface, view.bounds
    )
    editor.tool_worker.submit_request(embed, lambda _: None)


def outline_structure(context: AnyContext, gesture: Gesture) -> None:
    store = partial(_store_outline, context, context.get_snapshot(), gesture)
    context.editor.run_edit_in_background("Outlining", store)


def outline_on_volume(context: VolumeContext, gesture: Gesture) -> None:
    """The crosshair follows a new outline, which propagation then starts from."""
    outline_structure(context, gesture)
    if not (gesture.is_adding or gesture.is_erasing):
        centre_xy = gesture.path[[0, -1]].mean(axis=0)
        context.editor.display.go_to_voxel(context.target.find_voxel(centre_xy))


def _store_outline(context: AnyContext, view: ViewSnapshot, gesture: Gesture) -> None:
    """Shift and Alt clicks refine the previous outline, and replace its undo step."""
    editor, view_id, point_xy = context.editor, (view.key, view.bounds), gesture.path[0].tolist()
    previous, replaced_step = _last_prompts.get(editor), None
    is_refinement = gesture.is_click and (gesture.is_adding or gesture.is_erasing)
    if previous and previous[0] == view_id and is_refinement:
        prompt, replaced_step = (
            previous[1].with_click(point_xy, is_positive=not gesture.is_erasing),
            previous[2],
        )
    elif gesture.is_erasing:
        raise InvalidStateError(
            "Alt-click takes a part out of the outline just made. Click inside one first."
        )
    elif gesture.is_click:
        prompt = Prompt(points_xy=[point_xy])
    else:
        prompt = Prompt(gesture.path[[0, -1]].ravel().tolist())
    outline, pixel_size = editor.workspace.prompt_session.predict_outline(
        view.key, view.surface, view.bounds, prompt
    )
    if outline.is_empty:
        raise DelineoError("Nothing stands out there. Drag a box around the structure.")
    step = apply_edit(OutlineRequest(context.target, outline, pixel_size, replaced_step)).step
    if step is None:
        _last_prompts.pop(editor, None)
    else:
        _last_prompts[editor] = view_id, prompt, step


register_tool(
    ToolSpec(
        ActionSpec(
            Tool.PROMPT,
            "Click to segment",
            keys="C",
            short_title="Click",
            icon="icons:prompt.svg",
            tooltip="Drag a box or click. Shift-click adds and Alt-click takes away",
        ),
        GestureShape.BOX,
        on_slide=outline_structure,
        on_volume=outline_on_volume,
        order=80,
        ensure_ready=ensure_prompt_model,
        on_view_settled=embed_view,
    )
)
