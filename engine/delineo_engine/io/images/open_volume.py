"""Find the volumes in a file or directory. Readers are imported lazily for a fast start-up."""

from pathlib import Path

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.dicom import sop_classes as classes
from delineo_engine.io.images.dicom.entries import (
    create_file_entry,
    list_directory_entries,
    list_zip_entries,
)
from delineo_engine.io.images.dicom.scan import DICOM_SUFFIXES, scan_entries
from delineo_engine.io.images.validation import translate_read_errors

NIFTI_SUFFIXES = (".nii", ".nii.gz")
NRRD_SUFFIXES = (".nrrd", ".nhdr")


def open_volumes(path: Path) -> list[Volume]:
    """Read headers only. Return a directory's DICOM volumes, if any, or a file's one or more."""
    name = path.name.lower()
    with translate_read_errors(path, "image"):
        if path.is_dir():
            return scan_entries(path, list_directory_entries(path))
        if not path.is_file():
            raise InvalidFileError(
                f"Cannot find the file or directory {path.name}. Check the path.", path
            )
        if name.endswith(NIFTI_SUFFIXES):
            from delineo_engine.io.images.nifti import open_nifti

            return open_nifti(path)[0].create_volumes()
        if name.endswith(NRRD_SUFFIXES):
            from delineo_engine.io.images.nrrd_file import open_nrrd

            return open_nrrd(path)[0].create_volumes()
        sop_class = classes.read_sop_class(path)
        if name.endswith(".zip"):
            entries = list_zip_entries(path)
        elif sop_class == classes.DIRECTORY:
            # Scan the files: a DICOMDIR can be stale, and discs lose the case of its paths.
            entries = list_directory_entries(path.parent)
        else:
            entries = [create_file_entry(path.absolute())]
        if volumes := scan_entries(path, entries):
            return volumes
    if sop_class in classes.MASKS:
        raise InvalidFileError(
            f"{path.name} holds outlines, not images. Open their series first.", path
        )
    raise InvalidFileError(
        f"Expected DICOM images, NIfTI or NRRD, but found none in {path.name}. "
        "Choose a scan's file or directory.",
        path,
    )


def is_volume_file(path: Path) -> bool:
    """Test the extension or the DICOM magic bytes only, so opening may still fail."""
    name = path.name.lower()
    if not path.is_file():
        return False
    if name.endswith((*NIFTI_SUFFIXES, *NRRD_SUFFIXES, ".zip")):
        return True
    try:
        sop_class = classes.read_sop_class(path)
    except DelineoError:
        sop_class = None
    return sop_class != classes.WHOLE_SLIDE if sop_class else name.endswith(DICOM_SUFFIXES)
