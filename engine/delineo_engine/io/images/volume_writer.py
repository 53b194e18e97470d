"""A volume's voxels as a NIfTI or NRRD file, which holds no patient identity."""

from pathlib import Path

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.annotations.volumes.nrrd_slicer import SLICER_SUFFIX, write_nrrd
from delineo_engine.io.files import write_atomically
from delineo_engine.io.images.open_volume import NIFTI_SUFFIXES


def write_volume(path: Path, volume: Volume, *, overwrite: bool) -> None:
    from delineo_engine.io.annotations.volumes.nifti_file import write_nifti

    name = path.name.lower()
    if not name.endswith((*NIFTI_SUFFIXES, ".nrrd")) or name.endswith(SLICER_SUFFIX):
        raise InvalidFileError(
            f"Cannot write a series as {path.name}. End the name with .nii.gz, .nii or .nrrd.", path
        )
    write = write_nrrd if name.endswith(".nrrd") else write_nifti
    with write_atomically(path, overwrite) as temporary_path:
        voxels = volume.voxels.read_all()
        write(temporary_path, voxels, voxels.dtype, volume)
