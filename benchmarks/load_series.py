"""Time loading a 512 x 512 x 500 DICOM series, folder scan included, beside SimpleITK."""

# SimpleITK has no type hints.
# mypy: allow-untyped-calls

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from delineo_engine.core.arrays import Array
from delineo_engine.io.images.open_volume import open_volumes

TARGET_RATIO = 2.0
SIDE = 512
_PIXEL_MM, _GAP_MM = 0.75, 0.8


def write_series(
    directory: Path, slices: int = 500, hounsfield: Callable[[int], Array] | None = None
) -> Path:
    """An axial CT, with about as many attributes as a scanner writes and names in no order.

    `hounsfield` gives slice k's 512 x 512 values. The default is a noisy body with one organ.
    """
    directory.mkdir(parents=True, exist_ok=True)
    image = _scanner_header()
    for k, name in enumerate(np.random.default_rng(0).permutation(slices)):
        values = hounsfield(k) if hounsfield else _body(k, slices)
        image.SOPInstanceUID = generate_uid()
        image.InstanceNumber = k + 1
        image.ImagePositionPatient = [-192, -192, round(k * _GAP_MM, 2)]
        image.PixelData = np.clip(values + 1024, 0, 4095).astype("<u2").tobytes()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.save_as(directory / f"IM{name:05}.dcm", enforce_file_format=True)
    return directory


def _scanner_header() -> Dataset:
    image = Dataset()
    image.SOPClassUID, image.Modality = CTImageStorage, "CT"
    image.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    image.PatientName, image.PatientID = "Phantom^Synthetic", "BENCHMARK"
    image.StudyInstanceUID, image.SeriesInstanceUID = generate_uid(), generate_uid()
    image.FrameOfReferenceUID = generate_uid()
    image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    image.PixelSpacing, image.SliceThickness = [_PIXEL_MM, _PIXEL_MM], _GAP_MM
    image.Rows = image.Columns = SIDE
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 12, 11, 0
    image.RescaleSlope, image.RescaleIntercept = 1, -1024
    vendor = image.private_block(0x0019, "BENCHMARK", create=True)
    for element in range(80):
        vendor.add_new(element, "LO", f"setting {element}")
    return image


def _body(k: int, slices: int) -> Array:
    y, x = np.ogrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    z = 2 * k / slices - 1
    values = np.where((x / 0.85) ** 2 + (y / 0.6) ** 2 < 1, 20, -1000)
    values[((x + 0.35) / 0.4) ** 2 + (y / 0.4) ** 2 + (z / 0.4) ** 2 < 1] = 110
    return values + np.random.default_rng(k).integers(-20, 21, values.shape)


def load_with_delineo(directory: Path) -> Array:
    (volume,) = open_volumes(directory)
    return volume.voxels.read_all()


def load_with_simpleitk(directory: Path) -> sitk.Image:
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(directory)))
    image: sitk.Image = reader.Execute()
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=500)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    delineo_seconds: list[float] = []
    simpleitk_seconds: list[float] = []
    with tempfile.TemporaryDirectory() as name:
        directory = write_series(Path(name), arguments.slices)
        # Comparing the voxels also warms the disk cache for both.
        reference = sitk.GetArrayFromImage(load_with_simpleitk(directory))
        if not np.array_equal(load_with_delineo(directory), reference):
            raise SystemExit("The two readers disagree.")
        del reference
        for _ in range(arguments.runs):
            for seconds, load in (
                (delineo_seconds, load_with_delineo),
                (simpleitk_seconds, load_with_simpleitk),
            ):
                start = time.perf_counter()
                load(directory)
                seconds.append(time.perf_counter() - start)
    delineo, simpleitk = statistics.median(delineo_seconds), statistics.median(simpleitk_seconds)
    ratio = simpleitk / delineo
    print(f"Delineo {delineo:.3f} s, SimpleITK {simpleitk:.3f} s, medians of {arguments.runs}")
    print(f"{ratio:.1f} times as fast (target: {TARGET_RATIO:g})")
    raise SystemExit(ratio < TARGET_RATIO)


if __name__ == "__main__":
    main()
