"""Minimal uncompressed CZI files."""

import struct

import numpy as np

_PIXEL_TYPES = {("uint8", 2): 0, ("uint16", 2): 1, ("uint8", 3): 3, ("uint16", 3): 4}


def _pack_segment(name, payload):
    padded = payload + bytes(-len(payload) % 32)
    return struct.pack("<16sqq", name, len(padded), len(payload)) + padded


def _pack_entry(pixels, position, x=0, y=0, downsample=1, **indices):
    height, width = pixels.shape[:2]
    dimensions = [("X", x, width * downsample, width), ("Y", y, height * downsample, height)]
    dimensions += [(name, index, 1, 1) for name, index in ({"C": 0, "S": 0} | indices).items()]
    pixel_type = _PIXEL_TYPES[pixels.dtype.name, pixels.ndim]
    header = b"DV", pixel_type, position, 0, 0, 2 * (downsample > 1), len(dimensions)
    return struct.pack("<2siqiiB5xi", *header) + b"".join(
        struct.pack("<4siifi", name.encode(), start, size, 0, stored)
        for name, start, size, stored in dimensions
    )


def write_czi(path, subblocks, mpp=0.5, metadata=""):
    """Each subblock is (grey or RGB pixels, a dict of x, y, downsample and dimension indices)."""
    body, entries, header_size = b"", [], 32 + 512
    for pixels, options in subblocks:
        entries.append(_pack_entry(pixels, header_size + len(body), **options))
        data = np.ascontiguousarray(pixels[..., ::-1] if pixels.ndim == 3 else pixels).tobytes()
        head = (struct.pack("<iiq", 0, 0, len(data)) + entries[-1]).ljust(256, b"\0")
        body += _pack_segment(b"ZISRAWSUBBLOCK", head + data)
    scaling = "".join(f'<Distance Id="{a}"><Value>{mpp}e-6</Value></Distance>' for a in "XY")
    xml = (
        f"<ImageDocument><Metadata><Scaling><Items>{scaling}</Items></Scaling>{metadata}"
        "</Metadata></ImageDocument>"
    ).encode()
    metadata_position = header_size + len(body)
    body += _pack_segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    positions = header_size + len(body), metadata_position
    body += _pack_segment(
        b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries)
    )
    header = struct.pack(
        "<ii8x16s16siqqiq", 1, 0, b"g" * 16, b"g" * 16, 0, *positions, 0, header_size + len(body)
    )
    body += _pack_segment(b"ZISRAWATTDIR", bytes(256))
    path.write_bytes(_pack_segment(b"ZISRAWFILE", header.ljust(512, b"\0")) + body)
    return path
