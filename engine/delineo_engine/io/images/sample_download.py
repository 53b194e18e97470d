"""A small real slide from OpenSlide's public test data, downloaded only when the user asks."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from delineo_engine.core.errors import DelineoError
from delineo_engine.core.progress import ProgressCallback
from delineo_engine.io.files import write_atomically

SAMPLE_URL = (
    "https://openslide.cs.cmu.edu/download/openslide-testdata/Aperio/CMU-1-Small-Region.svs"
)
SAMPLE_SHA256 = "ed92d5a9f2e86df67640d6f92ce3e231419ce127131697fbbce42ad5e002c8a7"
_SAMPLE_BYTES = 1_938_955


def download_sample(directory: Path, on_progress: ProgressCallback, url: str = SAMPLE_URL) -> Path:
    path = directory / "CMU-1-Small-Region.svs"
    if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == SAMPLE_SHA256:
        return path
    data = b""
    try:
        with urlopen(url, timeout=20) as response:
            while len(data) <= _SAMPLE_BYTES and (chunk := response.read(1 << 16)):
                data += chunk
                on_progress(min(len(data) / _SAMPLE_BYTES, 1))
    except (OSError, HTTPException) as error:
        raise DelineoError(
            f"Cannot download the sample ({error}). The demo works offline."
        ) from error
    if hashlib.sha256(data).hexdigest() != SAMPLE_SHA256:
        raise DelineoError("The download is not the sample slide: its checksum differs. Try again.")
    directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_bytes(data)
    return path
