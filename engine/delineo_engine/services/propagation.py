"""Following a contour through a volume's slices with the click-to-segment model."""

from dataclasses import dataclass

from delineo_engine.core.arrays import Array
from delineo_engine.core.progress import ProgressCallback, ignore_progress
from delineo_engine.editing.targets import PlaneTarget
from delineo_engine.editing.volume_edits import propagate_section
from delineo_engine.services.prompting import PromptSession


@dataclass(frozen=True, eq=False)
class PropagationRequest:
    target: PlaneTarget
    seed_mask: Array
    """The contour on the target's slice."""
    voxels: Array
    window_wl: tuple[float, float]
    session: PromptSession


@dataclass(frozen=True)
class PropagationResult:
    slices: slice
    """The covered indices along the section's axis."""
    warnings: tuple[str, ...] = ()


def propagate_contour(
    request: PropagationRequest, on_progress: ProgressCallback = ignore_progress
) -> PropagationResult:
    """Add the structure to the target's class as one undo step."""
    target, prompter = request.target, request.session.get_prompter()
    segment = propagate_section(
        prompter, request.voxels, target.section, request.seed_mask, request.window_wl, on_progress
    )
    target.annotation.paint_voxels(
        "carry through slices", target.label.id, segment.box, segment.mask
    )
    return PropagationResult(segment.box[target.section.axis])
