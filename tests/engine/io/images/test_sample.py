import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.sample_download import download_sample
from shared_data import FORMATS, needs_shared


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Yield a directory and the loopback URL of the sample file in it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (directory := tmp_path / "served").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield directory, f"http://127.0.0.1:{http_server.server_port}/sample.svs"
        http_server.shutdown()


@needs_shared
def test_sample_is_downloaded_once(server, tmp_path):
    directory, url = server
    (directory / "sample.svs").write_bytes(next(FORMATS.glob("slides/svs_jpeg/*.svs")).read_bytes())
    fractions = []
    path = download_sample(tmp_path / "samples", fractions.append, url)
    assert open_slide(path).size_wh == (2220, 2967)
    assert fractions[-1] == 1
    (directory / "sample.svs").unlink()
    assert download_sample(tmp_path / "samples", fractions.append, url) == path


@pytest.mark.parametrize(("content", "message"), [(b"a login page", "checksum"), (None, "404")])
def test_failed_download_leaves_no_file(server, tmp_path, content, message):
    directory, url = server
    if content:
        (directory / "sample.svs").write_bytes(content)
    with pytest.raises(DelineoError, match=message):
        download_sample(tmp_path / "samples", lambda _: None, url)
    assert not (tmp_path / "samples").exists()
