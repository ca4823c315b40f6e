"""Cached downloads, from a server of the test's own."""

import hashlib
import http.server
import io
import os
import threading

import pytest

import ndtensor.torch as T
from ndtensor.serialization import LoadError


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Publishes an object under a name, and gives its URL. ``site.hits`` counts the requests."""
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            publish.hits += 1
            body = files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: 100 if "cut" in self.path else None])

        def log_message(self, *_):
            pass

    def publish(name, obj):
        T.save(obj, file := io.BytesIO())
        path = "/" + name.format(hash=hashlib.sha256(file.getvalue()).hexdigest()[:8])
        files[path] = file.getvalue()
        return f"http://127.0.0.1:{server.server_port}{path}"

    publish.hits = 0
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield publish
        server.shutdown()


def test_weights_are_downloaded_once_to_pytorchs_folder(site, tmp_path):
    url = site("net-{hash}.pth", {"w": T.arange(3)})
    for _ in range(2):
        assert T.hub.load_state_dict_from_url(url, check_hash=True)["w"].tolist() == [0, 1, 2]
    assert site.hits == 1 and os.listdir(tmp_path / "hub" / "checkpoints") == [url.rpartition("/")[2]]


@pytest.mark.parametrize(("name", "message"), [("net-0123abcd.pth", "invalid hash"), ("cut.pth", "ended after 100 of")])
def test_a_bad_download_is_not_kept(site, tmp_path, name, message):
    with pytest.raises((RuntimeError, OSError), match=message):
        T.hub.load_state_dict_from_url(site(name, T.ones(99)), check_hash=True)
    assert not os.listdir(tmp_path / "hub" / "checkpoints")


def test_a_download_runs_code_only_if_it_is_trusted(site):
    url = site("model.pth", T.nn.ReLU())
    with pytest.raises(LoadError, match="weights_only=False"):
        T.hub.load_state_dict_from_url(url)
    assert isinstance(T.hub.load_state_dict_from_url(url, weights_only=False), T.nn.ReLU)
