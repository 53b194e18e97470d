"""The registry of image formats. The directory scan, the file dialog and the doctor read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from delineo_engine.io.images.dicom.entries import ZARR_METADATA_FILES
from delineo_engine.io.images.dicom.scan import DICOM_SUFFIXES
from delineo_engine.io.images.open_volume import NIFTI_SUFFIXES, NRRD_SUFFIXES


@dataclass(frozen=True)
class ImageFormat:
    name: str
    kind: Literal["slide", "volume"]
    suffixes: tuple[str, ...]
    module: str
    """Imported on first use. A slide module defines `open_slides(path, as_labels)`, which
    returns an empty list for a file that belongs to a later format."""
    packages: tuple[str, ...]
    """The distributions that decode it."""
    signatures: tuple[bytes, ...] = (b"",)
    """Possible leading bytes of a file. A directory has none, and matches only the default."""


# Slide modules are tried in this order, by content and not by suffix.
IMAGE_FORMATS = (
    ImageFormat(
        "PNG, JPEG, BMP and WebP",
        "slide",
        (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp"),
        "delineo_engine.io.images.bitmap",
        ("pillow",),
        (b"\x89PNG", b"\xff\xd8", b"BM", b"RIFF"),
    ),
    ImageFormat(
        "TIFF, OME-TIFF, SVS and QPTIFF",
        "slide",
        (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".qptiff"),
        "delineo_engine.io.images.tiff",
        ("tifffile", "imagecodecs", "simplejpeg"),
        (b"II", b"MM"),
    ),
    ImageFormat(
        "Zeiss CZI",
        "slide",
        (".czi",),
        "delineo_engine.io.images.czi",
        ("czifile", "imagecodecs"),
        (b"ZISRAWFILE",),
    ),
    ImageFormat(
        "OpenSlide",
        "slide",
        (".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide"),
        "delineo_engine.io.images.openslide_formats",
        ("openslide-bin", "openslide-python"),
    ),
    ImageFormat(
        "OME-Zarr",
        "slide",
        (".zarr", *ZARR_METADATA_FILES),
        "delineo_engine.io.images.ome_zarr",
        ("zarr",),
    ),
    ImageFormat(
        "DICOM", "volume", DICOM_SUFFIXES, "delineo_engine.io.images.dicom.scan", ("pydicom",)
    ),
    ImageFormat("NIfTI", "volume", NIFTI_SUFFIXES, "delineo_engine.io.images.nifti", ("nibabel",)),
    ImageFormat("NRRD", "volume", NRRD_SUFFIXES, "delineo_engine.io.images.nrrd_file", ("pynrrd",)),
)

SLIDE_FORMATS = tuple(
    image_format for image_format in IMAGE_FORMATS if image_format.kind == "slide"
)
SLIDE_SUFFIXES = tuple(suffix for image_format in SLIDE_FORMATS for suffix in image_format.suffixes)
IMAGE_SUFFIXES = tuple(suffix for image_format in IMAGE_FORMATS for suffix in image_format.suffixes)


@dataclass(frozen=True)
class UnsupportedFormat:
    name: str
    suffixes: tuple[str, ...]
    conversion: str

    def format_error(self) -> str:
        return f"Delineo does not read {self.name} files. {self.conversion}"


_WITH_BIO_FORMATS = (
    "Convert it to OME-TIFF: in QuPath with File > Export images > OME-TIFF, or with "
    "Bio-Formats' bfconvert."
)
_WITH_SCANNER_SOFTWARE = "Export it as SVS, TIFF or DICOM from the scanner's own software."
_WITH_SLICER = "Open it in 3D Slicer, and save it as .nii.gz or .nrrd."

UNSUPPORTED_FORMATS = (
    UnsupportedFormat("Olympus VSI", (".vsi",), _WITH_BIO_FORMATS),
    UnsupportedFormat("Olympus FluoView", (".oib", ".oif", ".oir"), _WITH_BIO_FORMATS),
    UnsupportedFormat("Nikon ND2", (".nd2",), _WITH_BIO_FORMATS),
    UnsupportedFormat("Leica LIF", (".lif",), _WITH_BIO_FORMATS),
    UnsupportedFormat("Zeiss ZVI", (".zvi",), _WITH_BIO_FORMATS),
    UnsupportedFormat("Imaris", (".ims",), _WITH_BIO_FORMATS),
    UnsupportedFormat("Akoya IM3", (".im3",), _WITH_BIO_FORMATS),
    UnsupportedFormat("Aperio AFI", (".afi",), _WITH_BIO_FORMATS),
    UnsupportedFormat("Hamamatsu NDPIS", (".ndpis",), _WITH_BIO_FORMATS),
    UnsupportedFormat("JPEG 2000", (".jp2", ".j2k"), _WITH_BIO_FORMATS),
    UnsupportedFormat(
        "Philips iSyntax",
        (".isyntax", ".i2syntax"),
        "Export it as TIFF from Philips' software, or convert it to OME-TIFF with isyntax2raw "
        "and raw2ometiff.",
    ),
    UnsupportedFormat("KFBio KFB", (".kfb",), _WITH_SCANNER_SOFTWARE),
    UnsupportedFormat("Sqray SDPC", (".sdpc",), _WITH_SCANNER_SOFTWARE),
    UnsupportedFormat("Motic MDS", (".mds", ".mdsx"), _WITH_SCANNER_SOFTWARE),
    UnsupportedFormat("MetaImage", (".mha", ".mhd"), _WITH_SLICER),
    UnsupportedFormat("Analyze or two-file NIfTI", (".hdr", ".hdr.gz"), _WITH_SLICER),
    UnsupportedFormat("FreeSurfer MGH", (".mgh", ".mgz"), _WITH_SLICER),
    UnsupportedFormat("MINC", (".mnc",), "Convert it to NIfTI with mnc2nii."),
    UnsupportedFormat("Philips PAR/REC", (".par",), "Convert it to NIfTI with dcm2niix."),
    UnsupportedFormat("HEIC", (".heic", ".heif"), "Export it as JPEG from your photo viewer."),
    UnsupportedFormat(
        "zipped OME-Zarr", (".ozx", ".zarr.zip"), "Unzip it, and open the resulting directory."
    ),
)


def find_unsupported_format(path: Path) -> UnsupportedFormat | None:
    """By suffix: a VSI is a valid TIFF, but that TIFF holds only the slide's thumbnails."""
    name = path.name.lower()
    return next(
        (
            image_format
            for image_format in UNSUPPORTED_FORMATS
            if name.endswith(image_format.suffixes)
        ),
        None,
    )
