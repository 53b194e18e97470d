"""The registry of slide annotation formats. Content selects a reader, and the suffix a writer.

A format is a module, imported on use, with `read_labels(source, options)` and, if it has
`suffixes`, `write_labels(path, labels, slide)`.
"""

import re
import zipfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.core.names import format_alternatives
from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource, list_members
from delineo_engine.io.annotations.slides.suffixes import (
    GEOJSON_SUFFIXES,
    LABEL_IMAGE_SUFFIXES,
    XML_SUFFIXES,
)
from delineo_engine.io.images.validation import translate_read_errors

if TYPE_CHECKING:
    from delineo_engine.core.slides.labels import SlideLabels
    from delineo_engine.core.slides.slide import Slide

type ReadResult = tuple[SlideLabels, list[str]]

_IMAGE_MAGIC = (b"\x89PNG", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"BM")
_XML_COMMENT = re.compile("<!--.*?-->", re.DOTALL)
_XML_TAG = re.compile(r"<(?:[\w.-]+:)?([\w.-]+)")


@dataclass(frozen=True)
class ReadOptions:
    slide: "Slide | None" = None
    holds: str | None = None
    """'nuclei' or 'classes', for a file that does not state which. None infers it."""
    keep_attributes: bool = True
    """False omits the ids, names, measurements and cell boundaries of nuclei."""


@dataclass(frozen=True)
class SlideFormat:
    name: str
    module_name: str
    matches: Callable[[AnnotationSource], bool]
    suffixes: tuple[str, ...] = ()
    """Of the files that are written in this format."""
    has_attributes: bool = False
    """It stores ids, measurements, planes, the hierarchy and cell boundaries."""
    is_single_layer: bool = False
    """A file holds nuclei or regions, but not both."""

    def read_labels(self, source: AnnotationSource, options: ReadOptions) -> ReadResult:
        result: ReadResult = import_module(f".{self.module_name}", __package__).read_labels(
            source, options
        )
        return result

    def write_labels(self, path: Path, labels: "SlideLabels", slide: "Slide | None") -> list[str]:
        return list(
            import_module(f".{self.module_name}", __package__).write_labels(path, labels, slide)
        )


def _build_xml_matcher(root: str, child: str | None = None) -> Callable[[AnnotationSource], bool]:
    def matches_tags(source: AnnotationSource) -> bool:
        if not source.header_text.startswith("<"):
            return False
        tags = _XML_TAG.findall(_XML_COMMENT.sub("", source.header_text).lower())
        return tags[:1] == [root] and (child is None or child in tags)

    return matches_tags


def _is_json(source: AnnotationSource) -> bool:
    return bool(re.match(r"\{|\[\s*[\[{\]]", source.header_text))


def _is_image(source: AnnotationSource) -> bool:
    return source.header.startswith(_IMAGE_MAGIC)


_GEOJSON = SlideFormat(
    "QuPath GeoJSON", "geojson", _is_json, (*GEOJSON_SUFFIXES, ".geojson.gz"), True
)
LABEL_IMAGE = SlideFormat(
    "Label image", "label_image", _is_image, LABEL_IMAGE_SUFFIXES, is_single_layer=True
)
FORMATS = (
    _GEOJSON,
    SlideFormat("NDPA", "ndpa", _build_xml_matcher("annotations", "ndpviewstate")),
    SlideFormat("ImageScope XML", "imagescope", _build_xml_matcher("annotations"), (".xml",)),
    SlideFormat("ASAP XML", "asap", _build_xml_matcher("asap_annotations")),
    LABEL_IMAGE,
)


def select_reader(source: AnnotationSource) -> SlideFormat:
    if slide_format := _detect_format(source):
        return slide_format
    if source.header_text.startswith("<"):
        raise InvalidFileError(
            f"{source.name} is XML, but not ImageScope's, HALO's, ASAP's "
            "or NDP.view's annotations.",
            source.path,
        )
    if source.header.startswith(b"\xac\xed"):
        raise InvalidFileError(
            f"{source.name} is QuPath's own data file. In QuPath, export its objects as GeoJSON.",
            source.path,
        )
    if source.header.startswith(b"\xff\xd8"):
        raise InvalidFileError(
            f"{source.name} is a JPEG, whose compression changes label values. Use PNG or TIFF.",
            source.path,
        )
    raise InvalidFileError(
        f"Expected GeoJSON, XML or a label image (TIFF or PNG), but {source.name} is "
        f"{'none of them' if source.header else 'empty'}.",
        source.path,
    )


def select_writer(path: Path) -> SlideFormat:
    for slide_format in FORMATS:
        if path.name.lower().endswith(slide_format.suffixes):
            return slide_format
    suffixes = format_alternatives(
        [suffix for candidate in FORMATS for suffix in candidate.suffixes]
    )
    raise InvalidFileError(
        f"Cannot write a slide's annotations as {path.name}. The name must end with {suffixes}.",
        path,
    )


def is_outline_file(path: Path) -> bool:
    """Distinguish vector annotations from images and masks, without raising.

    A damaged file counts by its suffix, so that its reader reports the damage.
    """
    if not path.is_file():
        return False
    if (
        path.name.lower()
        .removesuffix(".gz")
        .removesuffix(".zip")
        .endswith((*GEOJSON_SUFFIXES, *XML_SUFFIXES))
    ):
        return True
    with suppress(DelineoError), translate_read_errors(path, "annotation"):
        if zipfile.is_zipfile(path):
            return _is_outline_archive(path)
        source = AnnotationSource.from_path(path)
        if (slide_format := _detect_format(source)) is _GEOJSON:
            return '"Feature' in source.header_text or '"coordinates"' in source.header_text
        return slide_format not in (None, LABEL_IMAGE)
    return False


def format_skipped(counts: Counter[str]) -> list[str]:
    """`counts` maps a plural description to the number of objects that a reader omitted."""
    return [f"Skipped {description}: {count:,}." for description, count in (+counts).items()]


def _detect_format(source: AnnotationSource) -> SlideFormat | None:
    return next((slide_format for slide_format in FORMATS if slide_format.matches(source)), None)


def _is_outline_archive(path: Path) -> bool:
    """A zipped DICOM series may contain XML or JSON too, among its images."""
    with zipfile.ZipFile(path) as archive:
        names = [name.lower() for name in list_members(archive)]
    annotation_count = sum(name.endswith((*GEOJSON_SUFFIXES, *XML_SUFFIXES)) for name in names)
    note_count = sum(name.endswith((".txt", ".md", ".csv", ".pdf")) for name in names)
    return 0 < annotation_count == len(names) - note_count
