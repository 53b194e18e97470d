"""The slice numbers that users see, which differ from array indices."""

from collections.abc import Sequence

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.volumes.volume import Volume


def get_slice_numbers(volume: Volume, axis: int = 0) -> Sequence[int]:
    """The number of each slice along array `axis`.

    The acquired slices of a DICOM series have the numbers that a PACS shows. Reformatted slices,
    and those of a file without such numbers, are numbered from 1 in index order.
    """
    if axis == 0 and volume.instance_numbers:
        return volume.instance_numbers
    return range(1, volume.shape[axis] + 1)


def find_slice_index(volume: Volume, slice_number: int) -> int:
    """The index along axis 0 of the slice that has `slice_number`."""
    numbers = get_slice_numbers(volume)
    if slice_number not in numbers:
        raise DelineoError(
            f"Expected a slice number of this series, {min(numbers)} to {max(numbers)}, "
            f"but it has no slice {slice_number}."
        )
    return numbers.index(slice_number)


def format_slice_range(volume: Volume, axis: int, span: slice) -> str:
    """Such as 'slices 12 to 19', from the numbers of the first and last slice of `span`."""
    numbers = get_slice_numbers(volume, axis)
    first, last = sorted((numbers[span.start], numbers[span.stop - 1]))
    return f"slice {first}" if first == last else f"slices {first} to {last}"


def format_slice_position(volume: Volume, axis: int, index: int) -> str:
    """'17/120', or '217 (201 to 320)' if the numbers do not run from 1 to the slice count."""
    numbers = get_slice_numbers(volume, axis)
    if (min(numbers), max(numbers)) == (1, len(numbers)):
        return f"{numbers[index]}/{len(numbers)}"
    return f"{numbers[index]} ({min(numbers)} to {max(numbers)})"
