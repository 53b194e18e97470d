"""Foreground logits for the pixels near the boundary of a binary mask.

The logit combines the signed distance to the boundary with the likelihood ratio of the colour
just inside and just outside the boundary. The likelihoods are local because an organ
borders on fat in one place and on muscle in the next.
"""

import numba
import numpy as np
from scipy import ndimage

from delineo_engine.algorithms.colour_scaling import normalize_colours
from delineo_engine.algorithms.crf.local import compute_colour_similarity
from delineo_engine.algorithms.neighbourhood_filters import compute_box_mean, find_nearest_nonzero
from delineo_engine.core.arrays import Array

_MIN_BAND_PX = 4.0
_MAX_BAND_PX = 12.0
_SAMPLED_BANDS = 2.0
"""Colours are sampled within this many band widths of a pixel."""

_BAND_TO_RADIUS_RATIO = 0.9
_LOGIT_AT_BAND_EDGE = 4.0
_COLOUR_WEIGHT = 1.5
_COLOUR_SIGMA = 6.0
_LIKELIHOOD_FLOOR = 0.04
"""Added to both likelihoods, so that a colour that occurs on neither side gives a ratio of 1."""
_BLUR_PX = 0.5
_AGREEMENT_RADIUS_PX = 9
_SAMPLE_COUNT = 64
_ITERATION_COUNT = 2


def compute_context_px(band_px: float | None) -> float:
    """Return the margin around a mask that the refinement reads."""
    return (1 + _SAMPLED_BANDS) * (band_px or _MAX_BAND_PX)


def compute_inside_logits(
    channels: Array, mask: Array, step: Array, band_px: float | None
) -> Array:
    """Float32 log odds, which are infinite beyond the band."""
    logits = np.where(mask, np.float32(np.inf), np.float32(-np.inf))
    band, depth, width = _compute_band(mask, step, band_px)
    if not len(depth):
        return logits
    colours = ndimage.gaussian_filter(normalize_colours(channels, band), (*(_BLUR_PX / step), 0))
    band_logits = prior = np.float32(_LOGIT_AT_BAND_EDGE) * depth / width
    pixels, radii = np.flatnonzero(band), width * np.float32(_SAMPLED_BANDS)
    side, mean_abs_prior = np.sign(logits), _compute_local_mean(np.abs(prior), band, step)
    for _ in range(_ITERATION_COUNT):
        # Mislabelled pixels would contaminate both samples, so each pixel is
        # weighted by its confidence in the previous iteration.
        side[band] = np.tanh(band_logits / 2)
        evidence = _compute_colour_evidence(
            colours.ravel(),
            colours.shape[-1] == 3,
            side.ravel(),
            (1,) * (3 - mask.ndim) + mask.shape,
            pixels,
            radii,
            _build_sample_offsets(step),
        )
        # A tumour can be isointense to adjacent muscle, and then only the mask is informative.
        # So weight the colour evidence by its local agreement with the mask.
        agreement = np.clip(
            _compute_local_mean(np.tanh(evidence) * prior, band, step) / mean_abs_prior, 0, 1
        )
        band_logits = prior + _COLOUR_WEIGHT * evidence * agreement
    logits[band] = band_logits
    return logits


def _compute_band(mask: Array, step: Array, band_px: float | None) -> tuple[Array, Array, Array]:
    """Return the band mask, and the signed distance and band width at each of its pixels.

    Drawing error grows with object size, so the width scales with the nearest component's radius.
    """
    max_width_px = band_px or _MAX_BAND_PX
    max_distance = max_width_px / _BAND_TO_RADIUS_RATIO + 1
    inward, _ = find_nearest_nonzero((~mask).view(np.uint8), step, max_distance)
    if band_px is None:
        components, count = ndimage.label(mask)
        radii = np.zeros(count + 1, np.float32)
        np.maximum.at(radii, components[mask], inward[mask])
        widths = np.clip(_BAND_TO_RADIUS_RATIO * radii, _MIN_BAND_PX, max_width_px)
        fractions = np.rint(255 * widths / max_width_px).astype(np.uint8)[components] * mask
    else:
        fractions = mask * np.uint8(255)
    distance, fractions = find_nearest_nonzero(fractions, step, max_distance)
    distance += inward
    distance -= 0.5
    width = fractions * np.float32(max_width_px / 255)
    band = distance < width
    return band, np.where(mask[band], distance[band], -distance[band]), width[band]


def _compute_local_mean(values: Array, band: Array, step: Array) -> Array:
    """Return the box mean of `values` at each band pixel, with zeros outside `band`."""
    spread = np.zeros(band.shape, np.float32)
    spread[band] = values
    return np.asarray(compute_box_mean(spread, _AGREEMENT_RADIUS_PX, step)[band])


def _build_sample_offsets(step: Array) -> Array:
    """Return samples x 3 index offsets on a Fibonacci spiral in the unit disc or ball."""
    n = np.arange(_SAMPLE_COUNT // 2) + 0.5
    radius = (n / len(n)) ** (1 / len(step))
    rise = n * np.sqrt(2) % 1 * (len(step) == 3)
    angle = n * np.pi * (3 - np.sqrt(5))
    flat = np.sqrt(1 - rise**2)
    half = radius[:, None] * np.stack([rise, flat * np.sin(angle), flat * np.cos(angle)], axis=1)
    half[:, -len(step) :] /= step
    return np.concatenate([half, -half])


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _compute_colour_evidence(
    colours: Array,
    rgb: bool,
    side: Array,
    shape: tuple[int, int, int],
    pixels: Array,
    radii: Array,
    pattern: Array,
) -> Array:
    """Return the log likelihood ratio of each pixel's colour, inside (`side` > 0) to outside.

    Consecutive pixels of a row are processed together, so that their samples are contiguous and the
    innermost loop is vectorized.
    """
    slices, rows, columns = shape
    evidence = np.zeros(len(pixels), np.float32)
    sums = np.empty((4, columns), np.float32)
    inside, outside, inside_similarity, outside_similarity = sums[0], sums[1], sums[2], sums[3]
    offsets, radius, first = np.empty(pattern.shape, np.int64), -1.0, 0
    while first < len(pixels):
        pixel, count = pixels[first], 1
        z0, y0, x0 = pixel // (rows * columns), pixel // columns % rows, pixel % columns
        if radii[first] != radius:
            radius = radii[first]
            offsets[:] = np.rint(pattern * radius)
        max_count = min(columns - x0, len(pixels) - first)
        while count < max_count and pixels[first + count] == pixel + count:
            if radii[first + count] != radius:
                break
            count += 1
        sums[:, :count] = 0
        for j in range(len(offsets)):
            z, y, x = z0 + offsets[j, 0], y0 + offsets[j, 1], x0 + offsets[j, 2]
            if 0 <= z < slices and 0 <= y < rows:
                sample = (z * rows + y) * columns + x
                for i in range(max(0, -x), min(count, columns - x)):
                    similarity = compute_colour_similarity(
                        colours, rgb, pixel + i, sample + i, _COLOUR_SIGMA
                    )
                    inside_weight = max(side[np.uintp(sample + i)], np.float32(0))
                    outside_weight = inside_weight - side[np.uintp(sample + i)]
                    inside[np.uintp(i)] += inside_weight
                    outside[np.uintp(i)] += outside_weight
                    inside_similarity[np.uintp(i)] += similarity * inside_weight
                    outside_similarity[np.uintp(i)] += similarity * outside_weight
        for i in range(count):
            if inside[i] > 0 and outside[i] > 0:
                fractions = inside_similarity[i] / inside[i], outside_similarity[i] / outside[i]
                evidence[first + i] = np.log(
                    (fractions[0] + _LIKELIHOOD_FLOOR) / (fractions[1] + _LIKELIHOOD_FLOOR)
                )
        first += count
    return evidence
