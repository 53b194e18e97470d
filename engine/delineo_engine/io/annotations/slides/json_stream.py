"""Streams the features of a GeoJSON document of any size through ijson."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import ijson

from delineo_engine.core.errors import InvalidFileError
from delineo_engine.io.annotations.slides.annotation_source import AnnotationSource

_CHUNK_SIZE = 1 << 14
_MAX_DEPTH = 200
_NON_FINITE = re.compile("NaN|-?Infinity")
_NON_FINITE_CHARACTERS = "NaN-Infinity"


class FeatureStream:
    """Iterates over a collection's `features`, an array's items, or the top-level values."""

    def __init__(self, source: AnnotationSource, header_key: str) -> None:
        self._source, self._header_key = source, header_key
        self._item_count = 0
        self.header: Any = None
        """The collection's member `header_key`, which is set when the iteration ends."""

    def __iter__(self) -> Iterator[Any]:
        prefix = self._find_prefix()
        with self._open_stream() as file:
            for item in ijson.items(file, prefix, use_float=True, multiple_values=True):
                yield item
                self._item_count += 1
        if file.has_marker:  # Otherwise the search would parse the whole file for nothing.
            with self._open_stream() as file:
                headers = ijson.items(file, self._header_key, use_float=True, multiple_values=True)
                self.header = next(headers, None)

    def _find_prefix(self) -> str:
        with self._open_stream() as file:
            for prefix, event, value in ijson.parse(file, use_float=True, multiple_values=True):
                if event == "start_array" and prefix in ("", "features"):
                    return f"{prefix}.item".lstrip(".")
                if not prefix and (event == "end_map" or value in ("geometry", "coordinates")):
                    break
        return ""

    @contextmanager
    def _open_stream(self) -> Iterator["_StrictJsonFile"]:
        encoding = json.detect_encoding(self._source.header)
        with self._source.open() as file, io.TextIOWrapper(file, encoding, newline="") as text:
            try:
                yield _StrictJsonFile(text, f'"{self._header_key}"')
            except UnicodeDecodeError:
                raise InvalidFileError(
                    f"{self._source.name} is not Unicode text. Save it as UTF-8.", self._source.path
                ) from None
            except ijson.JSONError as error:
                # Only the first line: the others quote the file, which may name a patient.
                detail = error.args[0]
                detail = detail.decode(errors="replace") if isinstance(detail, bytes) else detail
                raise InvalidFileError(
                    f"{self._source.name} is cut off or is not JSON, after {self._item_count:,} "
                    f"features: {detail.splitlines()[0].rstrip('.')}.",
                    self._source.path,
                ) from None


class _StrictJsonFile:
    """Quotes the bare NaN and Infinity that QuPath up to 0.4 and Python write, and ijson rejects.

    Later versions of QuPath write the same strings. It also bounds the nesting depth, since the
    memory that ijson needs grows with its square.
    """

    def __init__(self, file: IO[str], marker: str) -> None:
        self._file, self._marker = file, marker
        self._is_in_string, self._depth, self._tail = False, 0, ""
        self.has_marker = False

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        text = self._read_chunk()
        self.has_marker |= self._marker in self._tail + text
        self._tail = (self._tail + text)[-len(self._marker) :]
        masked = _mask_escapes(text)
        parts = masked.split('"')
        syntax = "".join(parts[self._is_in_string :: 2])
        self._depth += sum(map(syntax.count, "[{")) - sum(map(syntax.count, "]}"))
        if self._depth > _MAX_DEPTH:
            raise RecursionError
        if "NaN" in syntax or "Infinity" in syntax:
            text = self._quote_non_finite(text, masked)
        self._is_in_string ^= len(parts) % 2 == 0
        return text.encode()

    def _read_chunk(self) -> str:
        """The chunk ends neither inside an escape sequence nor inside NaN or Infinity."""
        text = self._file.read(_CHUNK_SIZE)
        for _ in "-Infinity":
            if text[-1:] in _NON_FINITE_CHARACTERS:
                text += self._file.read(1)
        if (len(text) - len(text.rstrip("\\"))) % 2:
            text += self._file.read(1)
        return text

    def _quote_non_finite(self, text: str, masked: str) -> str:
        position, quote_count = 0, int(self._is_in_string)

        def quote_match(match: re.Match[str]) -> str:
            nonlocal position, quote_count
            quote_count += masked.count('"', position, match.start())
            position = match.start()
            return match[0] if quote_count % 2 else f'"{match[0]}"'

        return _NON_FINITE.sub(quote_match, text)


def _mask_escapes(text: str) -> str:
    """Return text of the same length in which every quote delimits a string."""
    return text.replace("\\\\", "__").replace('\\"', "__") if "\\" in text else text
