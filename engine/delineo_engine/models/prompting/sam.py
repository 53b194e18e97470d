"""Click-to-segment with SAM 2.1: embed an image once, then decode a mask for each prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.colour_scaling import ensure_channel_axis
from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import DelineoError, GeometryError, MissingModelError, require_extra
from delineo_engine.models.prompting.installation import (
    NAME,
    SIZE_MB,
    create_damaged_model_error,
    get_install_directory,
    install_model,
    is_installed,
    read_config,
)
from delineo_engine.models.prompting.prompt import Points

__all__ = [
    "INPUT_PX",
    "NAME",
    "SIZE_MB",
    "Embedding",
    "PromptSegmenter",
    "install_model",
    "is_installed",
]

INPUT_PX = 512
"""Half the side that the model was trained at, for about a sixth of the work."""


_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32) * 255
_MIN_COMPONENT_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Embedding:
    """The encoder's output for one image: 4 MB at the default input size."""

    shape: tuple[int, int]
    input_px: int
    maps: tuple[Any, ...]
    """Tensors, from fine to coarse."""

    def get_features(self) -> Array:
        """Return the coarsest map as rows x columns x channels. It covers the whole image."""
        return np.asarray(self.maps[-1][0].permute(1, 2, 0).cpu().numpy())


class PromptSegmenter:
    """Loads the given or the installed model, without network access."""

    def __init__(self, directory: Path | None = None, device: str = "cpu") -> None:
        self._directory = directory or get_install_directory()
        if not is_installed(self._directory):
            raise MissingModelError(f"Click-to-segment needs its model ({SIZE_MB} MB).", NAME)
        for module in ("torch", "transformers"):
            require_extra(module, "torch", "Click-to-segment")
        self._device = device
        self._networks: dict[int, Any] = {}
        self._get_network(INPUT_PX)

    def embed_image(self, image: Array, input_px: int = INPUT_PX) -> Embedding:
        """Encode a uint8 grey or RGB image, the slow step. `input_px` is a multiple of 32."""
        import torch

        if image.dtype != np.uint8 or image.ndim < 2 or image.size == 0:
            raise DelineoError(f"Expected an 8-bit image, found {image.dtype} {image.shape}.")
        rows, columns = image.shape[:2]
        channels = ensure_channel_axis(image, (rows, columns))
        filtering = cv2.INTER_AREA if max(rows, columns) > input_px else cv2.INTER_CUBIC
        square = np.atleast_3d(cv2.resize(channels, (input_px, input_px), interpolation=filtering))
        pixels = torch.from_numpy((square - _IMAGENET_MEAN) / _IMAGENET_STD).to(self._device)
        maps = self._get_network(input_px).get_image_embeddings(pixels.permute(2, 0, 1)[None])
        return Embedding((rows, columns), input_px, tuple(maps))

    def predict_mask(
        self,
        embedding: Embedding,
        box_xyxy: Sequence[float] | None = None,
        points_xy: Points = (),
        negative_xy: Points = (),
    ) -> Array:
        """Return a boolean mask of the image's shape.

        A box runs along pixel corners, so (0, 0, 2, 2) holds four pixels; a point is a pixel's
        column and row. The mask stays within the box unless a point lies outside it.
        """
        mask = self.predict_logits(embedding, box_xyxy, points_xy, negative_xy) > 0
        clicked = np.array(points_xy, int).reshape(-1, 2)
        if box_xyxy is not None:
            x0, y0, x1, y1 = _clip_box(box_xyxy, embedding.shape).ravel()
            allowed = np.zeros_like(mask)
            allowed[int(y0) : int(np.ceil(y1)), int(x0) : int(np.ceil(x1))] = True
            if allowed[clicked[:, 1], clicked[:, 0]].all():
                mask &= allowed
        components, _ = ndimage.label(mask)
        sizes = np.bincount(components[mask], minlength=1)
        keep = sizes >= _MIN_COMPONENT_FRACTION * sizes.max()
        hit = components[clicked[:, 1], clicked[:, 0]]
        if box_xyxy is None and hit.any():
            keep[:] = False
        keep[hit] = True
        return np.asarray(mask & keep[components])

    def predict_logits(
        self,
        embedding: Embedding,
        box_xyxy: Sequence[float] | None = None,
        points_xy: Points = (),
        negative_xy: Points = (),
    ) -> Array:
        """Return the decoder's logit for each image pixel, before post-processing."""
        import torch

        if box_xyxy is None and len(points_xy) == 0:
            raise DelineoError("Give a box around the structure, or a point inside it.")
        size_wh = embedding.shape[::-1]
        clicks = np.array([*points_xy, *negative_xy], float).reshape(-1, 2)
        if not ((clicks >= 0) & (clicks < size_wh)).all():
            raise GeometryError(f"A point lies outside the {size_wh[0]} x {size_wh[1]} image.")
        # The model counts from the centre of the first pixel of its own input.
        scale = embedding.input_px / np.array(size_wh)
        prompts: dict[str, Array] = {}
        if box_xyxy is not None:
            corners = _clip_box(box_xyxy, embedding.shape) * scale - 0.5
            prompts["input_boxes"] = corners.ravel().astype(np.float32)
        if len(clicks):
            prompts["input_points"] = ((clicks + 0.5) * scale - 0.5).astype(np.float32)
            prompts["input_labels"] = np.repeat([1, 0], [len(points_xy), len(negative_xy)])
        output = self._get_network(embedding.input_px)(
            image_embeddings=list(embedding.maps),
            multimask_output=len(clicks) + (box_xyxy is not None) == 1,
            **{k: torch.from_numpy(v)[None, None].to(self._device) for k, v in prompts.items()},
        )
        # A single prompt gives three masks. For a point they are different objects (nucleus,
        # cell, gland), so the highest IoU score is used. For a box they are averaged.
        masks = output.pred_masks[0, 0]
        chosen = masks[output.iou_scores.argmax()] if box_xyxy is None else masks.mean(0)
        return np.asarray(cv2.resize(chosen.cpu().numpy(), size_wh))

    def _get_network(self, input_px: int) -> Any:
        """transformers fixes the input size on loading, so each size has its own network."""
        if input_px not in self._networks:
            self._networks[input_px] = _load_network(self._directory, input_px).to(self._device)
        return self._networks[input_px]


def _load_network(directory: Path, input_px: int) -> Any:
    from transformers import Sam2Config, Sam2Model, logging

    stored = read_config(directory)
    logging.disable_progress_bar()
    sizes = [[input_px // stride] * 2 for stride in (4, 8, 16)]
    try:
        config = Sam2Config(
            vision_config=stored["vision_config"] | {"backbone_feature_sizes": sizes},
            prompt_encoder_config=stored["prompt_encoder_config"] | {"image_size": input_px},
            mask_decoder_config=stored["mask_decoder_config"],
        )
        network, report = Sam2Model.from_pretrained(
            directory,
            config=config,
            local_files_only=True,
            use_safetensors=True,
            output_loading_info=True,
        )
    except (KeyError, RuntimeError) as error:
        raise create_damaged_model_error() from error
    if report["missing_keys"]:
        raise create_damaged_model_error()
    return network.eval().requires_grad_(False)


def _clip_box(box_xyxy: Sequence[float], shape: tuple[int, int]) -> Array:
    """Return the box's minimum and maximum corners, clipped to `shape`."""
    corners = np.clip(np.sort(np.reshape(box_xyxy, (2, 2)), axis=0), 0, shape[::-1])
    if not (corners[1] > corners[0]).all():
        raise GeometryError(f"The box is empty or outside the {shape[1]} x {shape[0]} image.")
    return np.asarray(corners, float)
