"""A round-trip check of each decoder on a small image that another library encodes."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from delineo_engine.services.diagnostics.finding import Finding, run_check

_SIDE_PX = 64
_MAX_PIXEL_ERROR = 12

_TIFF_CODECS = {"JPEG": "jpeg", "JPEG 2000": "jpeg2000", "LZW": "lzw", "Deflate": "zlib"}
_DICOM_CODECS: dict[str, tuple[str, str, dict[str, Any], str]] = {
    "JPEG": ("50", "jpeg8_encode", {}, "python-gdcm"),
    "lossless JPEG": ("70", "jpeg8_encode", {"lossless": True, "predictor": 1}, "python-gdcm"),
    "JPEG-LS": ("80", "jpegls_encode", {}, "pyjpegls"),
    "JPEG 2000": ("90", "jpeg2k_encode", {"codecformat": "j2k"}, "python-gdcm"),
}
"""The transfer syntax UID suffix, the imagecodecs encoder, its options, and the decoder package."""


def check_decoders() -> Iterator[Finding]:
    """At least one finding for each registered format."""
    from delineo_engine.io.images.registry import IMAGE_FORMATS

    round_trips = _list_round_trips()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for image_format in IMAGE_FORMATS:
            for name, round_trip, *packages in round_trips[image_format.suffixes[0]]:
                attempt = partial(_verify_round_trip, round_trip, Path(scratch, name))
                yield run_check(name, attempt, *(packages or image_format.packages))


def _list_round_trips() -> dict[str, list[tuple[Any, ...]]]:
    """By each format's first suffix: a name, a round trip, and any package specific to it."""
    return {
        ".png": [("PNG", _round_trip_png)],
        ".tif": [
            (f"TIFF, {name}", partial(_round_trip_tiff, codec))
            for name, codec in _TIFF_CODECS.items()
        ],
        ".czi": [("Zeiss CZI, JPEG XR", _round_trip_czi_codec)],
        ".ndpi": [("OpenSlide", _round_trip_openslide)],
        ".zarr": [("OME-Zarr", _round_trip_zarr)],
        ".dcm": [
            (f"DICOM, {name}", partial(_round_trip_dicom, syntax, encoder, settings), package)
            for name, (syntax, encoder, settings, package) in _DICOM_CODECS.items()
        ],
        ".nii": [("NIfTI", _round_trip_nifti)],
        ".nrrd": [("NRRD", _round_trip_nrrd)],
    }


def _verify_round_trip(round_trip: Callable[[Any, Path], Any], stem: Path) -> str:
    import numpy as np

    ramp = np.add.outer(np.arange(_SIDE_PX), 2 * np.arange(_SIDE_PX)).astype(np.uint8)
    error = abs(np.reshape(round_trip(ramp, stem), ramp.shape) - ramp.astype(int)).max()
    if error > _MAX_PIXEL_ERROR:
        raise ValueError(f"the decoded pixels are off by {error}")
    return "decodes"


def _read_slide(path: Path) -> Any:
    from delineo_engine.io.images.open_slide import open_slide

    return open_slide(path).read_region(0, 0, 0, _SIDE_PX, _SIDE_PX)[..., 0]


def _read_volume(path: Path) -> Any:
    from delineo_engine.io.images.open_volume import open_volumes

    return open_volumes(path)[0].voxels.read_all()


def _write_tiff(compression: str, grey: Any, stem: Path) -> Path:
    import numpy as np
    import tifffile

    path = stem.with_suffix(".tif")
    tifffile.imwrite(path, np.dstack([grey] * 3), tile=(32, 32), compression=compression)
    return path


def _round_trip_tiff(compression: str, grey: Any, stem: Path) -> Any:
    return _read_slide(_write_tiff(compression, grey, stem))


def _round_trip_openslide(grey: Any, stem: Path) -> Any:
    from delineo_engine.io.images.openslide_formats import open_with_openslide

    return open_with_openslide(_write_tiff("jpeg", grey, stem)).read_region(
        0, 0, 0, _SIDE_PX, _SIDE_PX
    )[..., 1]


def _round_trip_czi_codec(grey: Any, stem: Path) -> Any:
    """czifile cannot write, so this tries the codec that Zeiss slide scanners use."""
    import imagecodecs
    from czifile import CziCompressionType

    decode: Any = CziCompressionType.decoder(CziCompressionType.JPEGXR)
    return decode(imagecodecs.jpegxr_encode(grey))


def _round_trip_zarr(grey: Any, stem: Path) -> Any:
    import zarr

    attributes = {"ome": {"multiscales": [{"datasets": [{"path": "0"}]}]}}
    group = zarr.create_group(path := stem.with_suffix(".zarr"), attributes=attributes)
    group.create_array("0", data=grey)
    return _read_slide(path)


def _round_trip_png(grey: Any, stem: Path) -> Any:
    import imagecodecs

    (path := stem.with_suffix(".png")).write_bytes(imagecodecs.png_encode(grey))
    return _read_slide(path)


def _round_trip_dicom(
    syntax: str, encoder: str, settings: dict[str, Any], grey: Any, stem: Path
) -> Any:
    import imagecodecs
    from pydicom import Dataset, uid
    from pydicom.dataset import FileMetaDataset
    from pydicom.encaps import encapsulate

    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.UID(f"1.2.840.10008.1.2.4.{syntax}")
    image.SOPClassUID, image.Modality = uid.MRImageStorage, "MR"
    image.SOPInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    image.Rows = image.Columns = _SIDE_PX
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 8, 8, 7, 0
    image.PixelData = encapsulate([bytes(getattr(imagecodecs, encoder)(grey, **settings))])
    image.save_as(path := stem.with_suffix(".dcm"), enforce_file_format=True)
    return _read_volume(path)


def _round_trip_nifti(grey: Any, stem: Path) -> Any:
    import nibabel

    nibabel.save(nibabel.Nifti1Image(grey[None].T, None), path := stem.with_suffix(".nii.gz"))
    return _read_volume(path)


def _round_trip_nrrd(grey: Any, stem: Path) -> Any:
    import nrrd

    nrrd.write(str(path := stem.with_suffix(".nrrd")), grey[None].T)
    return _read_volume(path)
