"""Truncated and corrupted copies of every format are rejected or read correctly."""

import os
import re
import zlib

import numpy as np
import pytest

from faults import formats
from faults.children import capture_outcome, collect_messages, limit_resources, needs_linux
from faults.samples import find_identity

pytestmark = needs_linux

_COPIES = int(os.environ.get("DELINEO_GARBLED_COPIES", "12"))
_OPEN_ENDED = (".csv", ".toml", ".label", ".nhdr", ".sqlite")
"""A truncated file may still be valid, with less content."""
_CHECKSUMMED = (".png", ".gz", ".zip")
_DECODED_BY_GDCM = ("jpeg-2000.dcm", "real-lossless.dcm")
"""Its codecs write their own warnings to stderr."""
_TEXT = (".csv", ".toml", ".label", ".nhdr", ".json", ".geojson", ".xml")
_VALUE = re.compile(rb'"[^"]*"(?!:)|-?\d[\d.]*|\[[^\[\]]*\]|\b(?:true|false|null)\b')
_ODD_VALUES = [
    *b'null true -1 0 1e999 NaN 99999999999999999999 [] {} [[]] "" "x" "-1" "1e300"'.split(),
    *(rb'"\u0000"', rb'"\ud800"', b'"%b"' % (b"x" * 5000), b"[" * 3000, b'"'),
]


def copies(name, data):
    """Headers lie at the start of a file or at its end, so most damage is put there."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    count = _COPIES // 3 if len(data) > 200_000 else _COPIES
    for size in (0, len(data) - 1, *rng.integers(len(data), size=count // 3)):
        yield f"cut at {size}", data[:size]
    values = list(_VALUE.finditer(data[:20_000])) if name.endswith(_TEXT) else []
    for number in range(count):
        if values and number % 4:
            value, new = (each[rng.integers(len(each))] for each in (values, _ODD_VALUES))
            start, stop = value.span()
        else:
            new = [rng.bytes(1), rng.bytes(4), b"\xff" * 4, bytes(4)][rng.integers(4)]
            reach = min(len(data), rng.choice([300, 1500, len(data)])) - len(new)
            start = int(rng.integers(reach))
            start = len(data) - len(new) - start if rng.random() < 0.25 else start
            stop = start + len(new)
        yield f"{new[:20]} at {start}", data[:start] + new + data[stop:]


def read_copies(send, name, sound):
    read, path = formats.READERS[name], sound / f"{name} damaged" / name
    path.parent.mkdir()
    path.write_bytes(data := (sound / name).read_bytes())
    right = read(path, sound)
    limit_resources(megabytes=1000, cpu_seconds=60)
    for damage, copy in copies(name, data):
        if name.endswith(".sqlite"):  # SQLite checks its schema, but not the values that it holds.
            copy = copy[:4096] + data[4096 : len(copy)]
        path.write_bytes(copy)
        send(damage)  # Names the copy that a crash or a hang ends on.
        kind, result = capture_outcome(read, path, sound)
        send((kind, result == right if kind == "done" else result))


@pytest.mark.parametrize("name", formats.READERS)
def test_corrupt_file_is_rejected_or_read_correctly(tmp_path, sound, name):
    if not (sound / name).exists():
        pytest.skip("the real files in ../shared are not on this machine")
    sent, wrong = collect_messages(read_copies, name, sound, scratch=tmp_path), []
    for damage, (kind, result) in zip(sent[::2], sent[1::2], strict=True):
        if kind == "done":
            is_cut = damage.startswith("cut") and not name.endswith(_OPEN_ENDED)
            is_well = result or not (is_cut or name.endswith(_CHECKSUMMED))
        else:
            is_well = kind == "refused" and "\n" not in result
        if not is_well:
            wrong.append(f"{damage}: {kind}, {str(result)[-700:]}")
    assert not wrong, "\n".join(wrong)
    printed = (tmp_path / "printed").read_text(errors="replace")
    assert printed == "" or name in _DECODED_BY_GDCM
    assert not find_identity(f"{sent} {printed}")
