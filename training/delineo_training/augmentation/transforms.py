"""Random changes that stand for other scanners, stains and positions."""

import math
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from delineo_engine.core.arrays import Array

_DENSITY_BY_BYTE = np.log(256 / np.arange(1, 257, dtype=np.float32))


def create_rotation_matrix(degrees: float) -> Array:
    angle = np.deg2rad(degrees)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def sample_affine_matrix(
    rng: Generator,
    centre_xy: Array,
    side_px: int,
    source_px_per_px: float,
    max_degrees: float,
    mirror: bool,
) -> Array:
    """Sample a 2 x 3 crop-to-source affine matrix with rotation, scale and anisotropy."""
    turn = create_rotation_matrix(rng.uniform(-max_degrees, max_degrees))
    scale = source_px_per_px * np.exp(rng.uniform(-0.2, 0.2) + rng.uniform(-0.08, 0.08, 2))
    if mirror and rng.random() < 0.5:
        scale[0] *= -1
    linear = turn * scale
    return np.column_stack([linear, centre_xy - linear @ np.full(2, (side_px - 1) / 2)])


def warp_affine(image: Array, matrix: Array, side_px: int) -> Array:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = (side_px, side_px)
    return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT)


def sample_smooth_noise(rng: Generator, side_px: int, cells: int) -> Array:
    """Generate square noise of about unit standard deviation, with `cells` cells per side."""
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (side_px, side_px), interpolation=cv2.INTER_CUBIC)


def sample_noise(rng: Generator, shape: tuple[int, ...]) -> Array:
    """Standard normal values from a random offset of a table, which is faster than new ones."""
    size = math.prod(shape)
    offset = rng.integers(size)
    return _create_noise_table(size)[offset : offset + size].reshape(shape)


@cache
def _create_noise_table(size: int) -> Array:
    return np.random.default_rng(0).standard_normal(2 * size, np.float32)


def warp_elastic(
    rng: Generator, planes: list[Array], matrix: Array, side_px: int, max_px: float = 4
) -> list[Array]:
    """Apply one smooth elastic deformation to all planes, to simulate anatomical variation."""
    rows, columns = np.mgrid[:side_px, :side_px].astype(np.float32)
    strength = float(rng.uniform(0, max_px))
    x, y = (
        a * columns + b * rows + c + strength * sample_smooth_noise(rng, side_px, 5)
        for a, b, c in matrix.astype(np.float32)
    )
    return [
        cv2.remap(plane, x, y, cv2.INTER_LINEAR) if plane.any() else np.zeros(x.shape, plane.dtype)
        for plane in planes
    ]


def perturb_stains(rng: Generator, rgb: Array) -> Array:
    """Simulate stain and illumination variation. Stains mix linearly in optical density."""
    if rng.random() < 0.15:
        return rgb
    density = cv2.LUT(rgb, _DENSITY_BY_BYTE)
    mixing = (np.eye(3) + rng.normal(0, 0.09, (3, 3))) * np.exp(rng.uniform(-0.45, 0.35))
    light = np.exp(cv2.transform(density, -mixing))
    saturation = rng.uniform(0.65, 1.3)
    desaturation = saturation * np.eye(3) + (1 - saturation) / 3
    light = cv2.transform(light, desaturation * rng.uniform(0.92, 1.06, 3))
    gamma = float(np.exp(rng.uniform(-0.2, 0.2)))
    return cv2.convertScaleAbs(np.clip(light, 1e-6, 1) ** gamma, alpha=255)


def simulate_slide_scanner(rng: Generator, rgb: Array) -> Array:
    """Simulate a slide scanner's optics, defocus, noise and compression."""
    size_wh = rgb.shape[1::-1]
    choice = rng.random()
    if choice < 0.3:
        shrink = rng.uniform(0.55, 0.9)
        rgb = cv2.resize(rgb, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    elif choice < 0.55:
        rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.3, 0.9))
    if rng.random() < 0.2:
        noise = sample_noise(rng, rgb.shape) * rng.uniform(1, 6)
        rgb = np.clip(rgb + noise, 0, 255).astype(np.uint8)
    if rng.random() < 0.3:
        _, packed = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 90))])
        rgb = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))
    return cv2.resize(rgb, size_wh)


# The functions below take slices x height x width, with air at 0 and soft tissue near 1.5.


def remap_intensities(rng: Generator, signal: Array) -> Array:
    """Remap tissue intensities randomly, leaving air unchanged."""
    soft = rng.uniform(1.1, 2.0)
    levels = [0, 0, rng.uniform(0, 3), soft, soft + rng.normal(0, 0.1), *rng.uniform(0, 3, 2)]
    return np.asarray(np.interp(signal, [0, 0.15, 0.45, 0.9, 1.7, 2.4, 4.5], levels), np.float32)


def simulate_organ_disease(rng: Generator, signal: Array, organ: Array) -> Array:
    """Lower organ intensity focally (tumours) or diffusely (steatosis, unenhanced CT)."""
    if rng.random() < 0.3:
        field = sample_smooth_noise(rng, len(organ), int(rng.integers(5, 16)))
        patches = np.clip((field - rng.uniform(0.2, 1.2)) * rng.uniform(2, 8), 0, 1)
        signal = signal - patches * organ * rng.uniform(0.15, 0.65)
    if rng.random() < 0.2:
        signal = signal - cv2.GaussianBlur(organ, (0, 0), 0.7) * rng.uniform(-0.2, 0.45)
    return signal


def insert_lesions(rng: Generator, signal: Array, organ: Array) -> tuple[Array, Array]:
    """Adds up to three hypodense ellipsoids inside `organ`. Returns their middle mask too."""
    seeds_yx, side_px = np.argwhere(organ > 0.99), len(organ)
    if len(seeds_yx) < 400:
        return signal, np.zeros_like(organ)
    rows, columns = np.ogrid[:side_px, :side_px]
    slice_offsets = (np.arange(len(signal)) - len(signal) // 2)[:, None, None]
    roughness = 1 + 0.12 * sample_smooth_noise(rng, side_px, side_px // 8)
    masks = np.zeros_like(signal)
    for y, x in rng.choice(seeds_yx, rng.integers(1, 4)):
        radius_px = np.exp(rng.uniform(1, 3.2))
        in_plane = ((rows - y) * rng.uniform(0.8, 1.25)) ** 2 + (columns - x) ** 2
        across = (slice_offsets * rng.uniform(2, 3.5) + rng.normal(0, radius_px / 3)) ** 2
        distance_px = np.sqrt(in_plane.astype(np.float32) + across.astype(np.float32)) * roughness
        softness_px = np.float32(rng.uniform(1.2, 3.5))
        masks = np.maximum(masks, ((np.float32(radius_px) - distance_px) / softness_px + 0.5))
    masks = masks.clip(0, 1) * organ.clip(0)
    contrast = rng.uniform(0.15, 0.6) * (1 + 0.2 * sample_smooth_noise(rng, side_px, side_px // 6))
    return signal - masks * contrast, masks[len(masks) // 2]


def perturb_lesion_contrast(rng: Generator, signal: Array, lesion: Array) -> Array:
    """Vary lesion contrast. The lesion sets the intensity scale, so its surroundings change."""
    if rng.random() < 0.3:
        change = rng.normal(0, 0.12) + 0.06 * sample_smooth_noise(rng, len(lesion), 8)
        signal = signal * np.exp((1 - cv2.GaussianBlur(lesion, (0, 0), 1)) * change)
    return signal


def simulate_ct_scanner(rng: Generator, signal: Array) -> Array:
    """Simulate CT contrast phase, dose and reconstruction. Water (near 1) is unchanged."""
    gain = rng.uniform(0.92, 1.08)
    if rng.random() < 0.6:
        signal = signal + np.maximum(signal - 1.25, 0) * rng.uniform(-0.65, 0.5)
    return np.clip(_add_blur_and_noise(rng, signal * gain, 0.12, air_level=0.05), 0, 3)


def simulate_mr_scanner(rng: Generator, signal: Array, strength: float = 1.0) -> Array:
    """Simulate MR sequence contrast, a coil bias field and background noise."""
    contrast = float(np.exp(rng.uniform(-0.3, 0.3)))
    gain = np.exp(
        strength * (rng.normal(0, 0.09) + 0.06 * sample_smooth_noise(rng, signal.shape[-1], 3))
    )
    signal = 1.5 * (np.maximum(signal, 0) / 1.5) ** contrast * gain
    return np.asarray(np.minimum(abs(_add_blur_and_noise(rng, signal, 0.12 * strength)), 4.5))


def _add_blur_and_noise(
    rng: Generator, signal: Array, max_noise: float, air_level: float = -math.inf
) -> Array:
    """Values up to `air_level` get no noise."""
    if rng.random() < 0.35:
        amount = rng.uniform(-1.2, 1)  # Below zero, it sharpens.
        blurred = (cv2.GaussianBlur(plane, (5, 5), 0.8) for plane in signal)
        pairs = zip(signal, blurred, strict=True)
        signal = np.stack([cv2.addWeighted(a, 1 - amount, b, amount, 0) for a, b in pairs])
    if rng.random() < 0.4:
        noise = sample_noise(rng, signal.shape) * (max_noise * rng.random())
        signal = signal + noise * (signal > air_level)
    return signal
