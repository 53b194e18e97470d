"""The 70 texture features of one region, as PyRadiomics defines them.

Neighbours are at distance 1. Co-occurrence is symmetric. Co-occurrence and run features are taken
for each direction and then averaged.

The region is copied into a flat array with an empty border, so that a neighbour is one addition
away and needs no bounds check. Matrices have a row only for the grey levels that occur.
"""

import math

import numpy as np
from numba import njit

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import ArgumentError, DelineoError

DEFAULT_BIN_WIDTH = 25.0
MAX_GREY_LEVEL_COUNT = 4096

_GLCM = (
    *("Autocorrelation", "JointAverage", "ClusterProminence", "ClusterShade", "ClusterTendency"),
    *("Contrast", "Correlation", "DifferenceAverage", "DifferenceEntropy", "DifferenceVariance"),
    *("JointEnergy", "JointEntropy", "Imc1", "Imc2", "Idm", "Idmn", "Id", "Idn"),
    *("InverseVariance", "MaximumProbability", "SumAverage", "SumEntropy", "SumSquares", "MCC"),
)


def _list_size_feature_names(
    small: str, large: str, size: str, unit: str, level_unit: str
) -> list[str]:
    """In the order of `_accumulate_size_features`. Dependence has all but the last two."""
    return [
        *(f"{extent}Emphasis" for extent in (small, large)),
        *(f"{end}GrayLevel{level_unit}Emphasis" for end in ("Low", "High")),
        *(f"{a}{end}GrayLevelEmphasis" for a in (small, large) for end in ("Low", "High")),
        *("GrayLevelNonUniformity", f"{size}NonUniformity", f"{size}NonUniformityNormalized"),
        *("GrayLevelVariance", f"{unit}Variance", f"{unit}Entropy"),
        *("GrayLevelNonUniformityNormalized", f"{unit}Percentage"),
    ]


FAMILIES = {
    "glcm": list(_GLCM),
    "gldm": _list_size_feature_names(
        "SmallDependence", "LargeDependence", "Dependence", "Dependence", ""
    )[:-2],
    "glrlm": _list_size_feature_names("ShortRun", "LongRun", "RunLength", "Run", "Run"),
    "glszm": _list_size_feature_names("SmallArea", "LargeArea", "SizeZone", "Zone", "Zone"),
}
FEATURE_NAMES = tuple(f"{family}_{name}" for family, names in FAMILIES.items() for name in names)
_GLDM_START, _GLRLM_START, _GLSZM_START, _FEATURE_COUNT = np.cumsum(
    [*map(len, FAMILIES.values())]
).tolist()
_MCC_INDEX = _GLCM.index("MCC")

_DIRECTIONS = np.array(
    [(z, y, x) for z in (0, 1) for y in (-1, 0, 1) for x in (-1, 0, 1) if (z, y, x) > (0, 0, 0)]
)
"""One of each opposite pair. The first four lie in the plane."""


def compute_texture_features(
    grey: Array, mask: Array, bin_width: float = DEFAULT_BIN_WIDTH, in_plane: bool = False
) -> Array:
    """The values of FEATURE_NAMES for the pixels or voxels where `mask` is true.

    With `in_plane`, voxels of different slices (the first axis) are not neighbours. A feature that
    has no value is NaN: all for an empty mask, and most of GLCM and GLRLM for a single pixel.
    """
    check_bin_width(bin_width)
    if grey.shape != mask.shape or grey.ndim not in (2, 3):
        raise DelineoError(
            f"Expected a 2D or 3D image and a mask of its shape, not {grey.shape} and {mask.shape}."
        )
    mask = np.ascontiguousarray(mask, bool)
    values = grey[mask].astype(np.float64)
    if values.size:
        span = float(values.max()) / bin_width - float(values.min()) / bin_width
        if not math.isfinite(span) and not np.isfinite(values).all():
            raise DelineoError("A region holds values that are infinite or not numbers.")
        if not span < MAX_GREY_LEVEL_COUNT:
            raise ArgumentError(
                f"A region spans {span:,.0f} grey levels, and "
                f"the limit is {MAX_GREY_LEVEL_COUNT:,}. "
                "It needs a larger bin width.",
                "bin_width",
            )
    mask = mask if mask.ndim == 3 else mask[None]
    return np.asarray(compute_region_texture(values, mask, float(bin_width), bool(in_plane)))


def check_bin_width(bin_width: float) -> None:
    if not 0 < bin_width < math.inf:
        raise DelineoError(f"The bin width should be above 0, but is {bin_width:g}.")


@njit(cache=True, nogil=True)
def compute_region_texture(values: Array, mask: Array, bin_width: float, in_plane: bool) -> Array:
    """Compute without validation. `values` has the voxels of the 3D `mask`, in C order."""
    features = np.full(_FEATURE_COUNT, np.nan)
    if len(values) == 0:
        return features
    depth, height, width = mask.shape
    count = 4 if in_plane or depth == 1 else len(_DIRECTIONS)
    row, plane = width + 1, (width + 1) * (height + 1)
    steps = np.empty(count, np.int64)
    for d in range(count):
        steps[d] = _DIRECTIONS[d, 0] * plane + _DIRECTIONS[d, 1] * row + _DIRECTIONS[d, 2]
    grid, flat_indices, greys = _discretize_region(values, mask, bin_width, steps[-1])
    longest = max(depth, height, width)
    totals, with_pairs, with_runs = np.zeros(_FEATURE_COUNT), 0, 0
    for d in range(count):
        pairs, runs, paired = _count_pairs_and_runs(
            grid, flat_indices, steps[d], len(greys), longest
        )
        if paired:
            with_pairs += 1
            _accumulate_glcm_features(pairs, greys, totals)
        if paired or _has_collinear_pair(mask, _DIRECTIONS[d]):
            with_runs += 1
            _accumulate_size_features(
                runs, greys, _create_one_based_range(longest), totals[_GLRLM_START:_GLSZM_START]
            )
    dependence = _count_dependence(grid, flat_indices, steps, len(greys))
    _accumulate_size_features(
        dependence,
        greys,
        _create_one_based_range(dependence.shape[1]),
        totals[_GLDM_START:_GLRLM_START],
    )
    zones, sizes = _count_zones(grid, flat_indices, steps, len(greys))
    _accumulate_size_features(zones, greys, sizes, totals[_GLSZM_START:])
    for i in range(_FEATURE_COUNT):
        direction_count = (
            with_pairs if i < _GLDM_START else with_runs if _GLRLM_START <= i < _GLSZM_START else 1
        )
        if direction_count:
            features[i] = totals[i] / direction_count
    if len(greys) == 1:
        features[_MCC_INDEX] = 1
    return features


@njit(cache=True, nogil=True)
def _discretize_region(
    values: Array, mask: Array, bin_width: float, padding: int
) -> tuple[Array, Array, Array]:
    """Return the padded grid of one-based row ids, the region's indices, and each row's level.

    Bins start at multiples of their width, and the lowest that is used is level 1.
    """
    lowest = highest = values[0]
    for value in values:
        lowest, highest = min(lowest, value), max(highest, value)
    first = np.floor(lowest / bin_width)
    rows = np.zeros(int(np.floor(highest / bin_width) - first) + 1, np.int64)
    depth, height, width = mask.shape
    grid = np.zeros(depth * (height + 1) * (width + 1) + 2 * padding, np.int16)
    flat_indices, count = np.empty(len(values), np.int64), 0
    for z in range(depth):
        for y in range(height):
            start = padding + (z * (height + 1) + y) * (width + 1)
            for x in range(width):
                if mask[z, y, x]:
                    level = int(np.floor(values[count] / bin_width) - first)
                    grid[start + x], flat_indices[count], rows[level] = level, start + x, 1
                    count += 1
    greys = _rank_flags(rows)
    for flat_index in flat_indices:
        grid[flat_index] = rows[grid[flat_index]]
    return grid, flat_indices, greys


@njit(cache=True, nogil=True)
def _rank_flags(flags: Array) -> Array:
    """Numbers the set flags from 1, in place. Returns their positions, also counted from 1."""
    positions, count = np.empty(len(flags)), 0
    for i in range(len(flags)):
        if flags[i]:
            positions[count] = i + 1
            count += 1
            flags[i] = count
    return positions[:count]


@njit(cache=True, nogil=True)
def _create_one_based_range(count: int) -> Array:
    numbers = np.empty(count)
    for i in range(count):
        numbers[i] = i + 1
    return numbers


@njit(cache=True, nogil=True)
def _count_pairs_and_runs(
    grid: Array, flat_indices: Array, step: int, levels: int, longest: int
) -> tuple[Array, Array, bool]:
    """Counts of level x next level, which both start at 1, and of level x length of run."""
    pairs, runs = np.zeros((levels + 1, levels + 1)), np.zeros((levels, longest))
    paired = 0
    for flat_index in flat_indices:
        level, following = grid[flat_index], grid[flat_index + step]
        pairs[level, following] += 1
        paired |= following
        if grid[flat_index - step] != level:
            length = 0
            while following == level:
                length += 1
                following = grid[flat_index + (length + 1) * step]
            runs[level - 1, length] += 1
    return pairs, runs, paired != 0


@njit(cache=True, nogil=True)
def _has_collinear_pair(mask: Array, direction: Array) -> bool:
    """Runs are left out for a direction in which the region has no extent."""
    depth, height, width = mask.shape
    for z in range(depth):
        for y in range(height):
            for x in range(width):
                k, j, i = z, y, x
                while mask[z, y, x]:
                    k, j, i = k + direction[0], j + direction[1], i + direction[2]
                    if not (k < depth and 0 <= j < height and 0 <= i < width):
                        break
                    if mask[k, j, i]:
                        return True
    return False


@njit(cache=True, nogil=True)
def _count_dependence(grid: Array, flat_indices: Array, steps: Array, levels: int) -> Array:
    """Counts of level x number of neighbours of the same level."""
    counts = np.zeros((levels, 2 * len(steps) + 1))
    for flat_index in flat_indices:
        level, dependence = grid[flat_index], 0
        for step in steps:
            dependence += int(grid[flat_index + step] == level) + int(
                grid[flat_index - step] == level
            )
        counts[level - 1, dependence] += 1
    return counts


@njit(cache=True, nogil=True)
def _count_zones(
    grid: Array, flat_indices: Array, steps: Array, levels: int
) -> tuple[Array, Array]:
    """Counts of level x size of zone, and each column's size. It empties the grid."""
    total, count, largest = len(flat_indices), 0, 0
    stack = np.empty(total, np.int64)
    zone_levels, zone_sizes = np.empty(total, np.int64), np.empty(total, np.int64)
    for seed in flat_indices:
        level = grid[seed]
        if level == 0:
            continue
        grid[seed], stack[0], top, size = 0, seed, 1, 0
        while top:
            top, size = top - 1, size + 1
            flat_index = stack[top]
            for step in steps:
                for other in (flat_index + step, flat_index - step):
                    if grid[other] == level:
                        grid[other], stack[top] = 0, other
                        top += 1
        zone_levels[count], zone_sizes[count] = level, size
        count, largest = count + 1, max(largest, size)
    columns = np.zeros(largest, np.int64)
    for zone in range(count):
        columns[zone_sizes[zone] - 1] = 1
    sizes = _rank_flags(columns)
    counts = np.zeros((levels, len(sizes)))
    for zone in range(count):
        counts[zone_levels[zone] - 1, columns[zone_sizes[zone] - 1] - 1] += 1
    return counts, sizes


@njit(cache=True, nogil=True)
def _accumulate_size_features(counts: Array, greys: Array, sizes: Array, totals: Array) -> None:
    """Adds to `totals` the features that runs, zones and dependence share, as many as fit."""
    by_grey, by_size, sums = np.zeros(len(greys)), np.zeros(len(sizes)), np.zeros(16)
    total = pixels = 0.0
    for i in range(len(greys)):
        for j in range(len(sizes)):
            n = counts[i, j]
            if n > 0:
                g, s = greys[i] * greys[i], sizes[j] * sizes[j]
                terms = (1 / s, s, 1 / g, g, 1 / (s * g), g / s, s / g, s * g)
                for k in range(8):
                    sums[k] += n * terms[k]
                sums[13] -= n * np.log2(n)
                by_grey[i] += n
                by_size[j] += n
                total, pixels = total + n, pixels + n * sizes[j]
    sums[8], sums[11] = _compute_squares_and_scatter(by_grey, greys, total)
    sums[9], sums[12] = _compute_squares_and_scatter(by_size, sizes, total)
    sums[10], sums[14] = sums[9] / total, sums[8] / total
    sums[13] += total * np.log2(total)
    sums[15] = total * total / pixels
    for k in range(len(totals)):
        totals[k] += sums[k] / total


@njit(cache=True, nogil=True)
def _compute_squares_and_scatter(counts: Array, values: Array, total: float) -> tuple[float, float]:
    """The sum of the squared counts, and that of the values' squared distances from their mean."""
    weighted = squares = scatter = 0.0
    for i in range(len(counts)):
        weighted += counts[i] * values[i]
    for i in range(len(counts)):
        squares += counts[i] * counts[i]
        scatter += counts[i] * (values[i] - weighted / total) ** 2
    return squares, scatter


@njit(cache=True, nogil=True)
def _accumulate_glcm_features(pairs: Array, greys: Array, totals: Array) -> None:
    """Adds one direction's co-occurrence features to `totals`."""
    levels, top = len(greys), int(greys[-1])
    margin, total, mean = np.zeros(levels), 0.0, 0.0
    for i in range(levels):
        for j in range(levels):
            margin[i] += pairs[i + 1, j + 1] + pairs[j + 1, i + 1]
        total, mean = total + margin[i], mean + margin[i] * greys[i]
    mean /= total
    variance = _compute_squares_and_scatter(margin, greys, total)[1] / total
    by_sum, by_difference, scaled = np.zeros(2 * top + 1), np.zeros(top), np.zeros((levels, levels))
    product = energy = entropy = information = largest = 0.0
    for i in range(levels):
        for j in range(i + 1):
            n = pairs[i + 1, j + 1] + pairs[j + 1, i + 1]
            if n > 0:
                p = n / total
                both = p if i == j else 2 * p
                by_sum[int(greys[i] + greys[j])] += both
                by_difference[int(greys[i] - greys[j])] += both
                product += both * (greys[i] - mean) * (greys[j] - mean)
                energy, largest = energy + both * p, max(largest, p)
                entropy -= both * np.log2(p)
                information += both * np.log2(n * total / (margin[i] * margin[j]))
                scaled[i, j] = scaled[j, i] = n / np.sqrt(margin[i] * margin[j])
    tendency = shade = prominence = sum_entropy = 0.0
    for k in range(len(by_sum)):
        p = by_sum[k]
        if p > 0:
            deviation = k - 2 * mean
            tendency, shade = tendency + p * deviation**2, shade + p * deviation**3
            prominence, sum_entropy = prominence + p * deviation**4, sum_entropy - p * np.log2(p)
    mean_difference = contrast = difference_entropy = idm = idmn = id_plain = idn = inverse = 0.0
    for k in range(top):
        p = by_difference[k]
        if p > 0:
            mean_difference, contrast = mean_difference + p * k, contrast + p * k * k
            difference_entropy -= p * np.log2(p)
            idm, idmn = idm + p / (1 + k * k), idmn + p / (1 + k * k / (top * top))
            id_plain, idn = id_plain + p / (1 + k), idn + p / (1 + k / top)
            inverse += p / (k * k) if k else 0.0
    # Both margins are the same, so the entropy of either is half of the joint one plus this.
    information = max(information, 0.0)
    features = (
        product + mean * mean,
        mean,
        prominence,
        shade,
        tendency,
        contrast,
        product / variance if variance > 0 else 1.0,
        mean_difference,
        difference_entropy,
        max(contrast - mean_difference * mean_difference, 0.0),
        energy,
        entropy,
        -2 * information / (entropy + information) if variance > 0 else 0.0,
        np.sqrt(1 - np.exp(-2 * information)),
        idm,
        idmn,
        id_plain,
        idn,
        inverse,
        largest,
        2 * mean,
        sum_entropy,
        variance,
        _compute_second_eigenvalue(scaled),
    )
    for k in range(len(features)):
        totals[k] += features[k]


@njit(cache=True, nogil=True)
def _compute_second_eigenvalue(scaled: Array) -> float:
    """In magnitude. Haralick's Q is similar to this symmetric matrix squared, so this is MCC."""
    if len(scaled) == 1:
        return 1.0
    eigenvalues = np.linalg.eigvalsh(scaled)  # The last is 1.
    return float(max(abs(eigenvalues[0]), abs(eigenvalues[-2])))
