"""Small synthetic scans, written by pydicom, nibabel and SimpleITK, independently of Delineo."""

import itertools

import nibabel
import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

from delineo_engine.core.volumes.geometry import VolumeGeometry

SHAPE = (6, 14, 11)
AXIS_ORDERS_AND_FLIPS = [
    np.eye(3)[:, order] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
OBLIQUE = Rotation.from_euler("xyz", (21, -34, 52), degrees=True).as_matrix()


def make_geometry(
    slice_count=SHAPE[0], axes=None, spacing_xyz=(0.8, 1.1, 2.5), origin_lps=(-31.5, 12.25, 70)
):
    """An even geometry. The columns of `axes` are the directions of x, y and z in LPS."""
    xyz_to_lps = np.eye(4)
    xyz_to_lps[:3, :3] = (np.eye(3) if axes is None else axes) * spacing_xyz
    xyz_to_lps[:3, 3] = origin_lps
    return VolumeGeometry.from_affine(xyz_to_lps, slice_count)


def make_tilted_geometry(slice_count=SHAPE[0]):
    return make_geometry(slice_count, np.array([[1, 0, 0], [0, 0.96, 0], [0, -0.28, 1]]))


def make_uneven_geometry(slice_count=SHAPE[0]):
    even = make_geometry(slice_count)
    positions = even.positions_lps.copy()
    positions[slice_count // 2 :, 2] += 4
    positions[1, 2] -= 1.7
    return VolumeGeometry(even.x_lps, even.y_lps, even.pixel_xy_mm, positions)


def make_noise(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).integers(-1000, 1000, shape, dtype=np.int16)


def write_dicom_series(directory, voxels, geometry, modality="CT", prefix="", **attributes):
    """Write one file per slice and return the paths. A None in `attributes` omits that attribute.

    Voxels are stored as they are, as uint16 if that is their type and otherwise as int16.
    """
    directory.mkdir(parents=True, exist_ok=True)
    voxels = np.asarray(voxels)
    signed = voxels.dtype != np.uint16
    common = {
        "SOPClassUID": CTImageStorage if modality == "CT" else MRImageStorage,
        "Modality": modality,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientName": "Phantom^Synthetic",
        "PatientID": "PHANTOM-1",
        "StudyDate": "20240101",
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
        "SeriesNumber": 1,
        "SeriesDescription": "Phantom",
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "Rows": voxels.shape[1],
        "Columns": voxels.shape[2],
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": int(signed),
    }
    if geometry is not None:
        common["ImageOrientationPatient"] = _to_decimal_strings([*geometry.x_lps, *geometry.y_lps])
        common["PixelSpacing"] = _to_decimal_strings(geometry.pixel_xy_mm[::-1])
        common["SliceThickness"] = f"{geometry.typical_spacing_zyx[0]:.4f}"
    paths = []
    for k, pixels in enumerate(voxels):
        instance_attributes = {"SOPInstanceUID": generate_uid(), "InstanceNumber": k + 1}
        if geometry is not None:
            instance_attributes["ImagePositionPatient"] = _to_decimal_strings(
                geometry.positions_lps[k]
            )
        image = Dataset()
        image.update(
            {
                key: v
                for key, v in (common | instance_attributes | attributes).items()
                if v is not None
            }
        )
        image.PixelData = pixels.astype("<i2" if signed else "<u2").tobytes()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        paths.append(directory / f"{prefix}{k:04}.dcm")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths


def write_nifti(path, voxels, geometry):
    """Voxels are (slice, row, column), after a leading time axis if there is one."""
    xyz_to_ras = None if geometry is None else np.diag([-1, -1, 1, 1]) @ geometry.xyz_to_lps
    nibabel.save(nibabel.Nifti1Image(np.asarray(voxels).T, xyz_to_ras), path)
    return path


def write_nrrd(path, voxels, geometry, compress=True):
    image = sitk.GetImageFromArray(voxels)
    steps = geometry.xyz_to_lps[:3, :3]
    spacing = np.linalg.norm(steps, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    image.SetOrigin(geometry.positions_lps[0].tolist())
    sitk.WriteImage(image, path, useCompression=compress)
    return path


def _to_decimal_strings(numbers):
    return [f"{number:.8f}" for number in numbers]
