"""The image numbers that a PACS shows for the frames of a stack."""

from collections.abc import Sequence

from delineo_engine.io.images.dicom.frames import Frame


def get_instance_numbers(frames: Sequence[Frame]) -> tuple[int, ...] | None:
    """Each frame's InstanceNumber, or its frame number (from 1) in a multi-frame file.

    None if neither identifies every frame, as when InstanceNumber is absent or repeated.
    """
    instance_numbers = [
        int(frame.instance_number)
        for frame in frames
        if frame.get_number("InstanceNumber") is not None
    ]
    frame_numbers = [frame.index + 1 for frame in frames if frame.index is not None]
    for numbers in (instance_numbers, frame_numbers):
        if len(set(numbers)) == len(frames):
            return tuple(numbers)
    return None
