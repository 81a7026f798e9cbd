"""`hf://` addresses, against an imitation of the Hub on loopback."""

import hashlib
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from intarsia.client.client import Client
from tests.cli.commands import error_of, intarsia
from tests.service.models import WEIGHTS, dense_model

COMMITS = {"main": "1" * 40, "v1": "2" * 40}
FILES = {
    f"{commit}/onnx/{name}": content
    for commit, weights in zip(COMMITS.values(), (WEIGHTS, -WEIGHTS), strict=True)
    for name, content in (("net.onnx", dense_model(location="net.data")), ("net.data", weights.tobytes()))
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        revision, _, path = self.path.removeprefix("/owner/repo/resolve/").partition("/")
        commit = COMMITS.get(revision, revision)
        content = FILES.get(f"{commit}/{path}", b"")
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture(autouse=True)
def _hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE"):
            monkeypatch.delenv(name, raising=False)
        yield
        server.shutdown()


def test_a_model_is_fetched_with_its_weight_files(service, tmp_path):
    result = intarsia("tune", "hf://owner/repo/onnx/net.onnx", "--server", service.url, "--backend", "onnxruntime")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "net.plan").exists()
    with Client(service.url) as client:
        assert next(client.jobs()).graph_name == "net.onnx"


def test_a_file_that_the_hub_lacks_is_bad_input():
    assert "check the name" in error_of(intarsia("tune", "hf://owner/repo/absent.onnx"), 2)


def test_a_revision_goes_to_the_users_own_cache_and_is_found_there_offline(service, tmp_path, monkeypatch):
    tune = ["tune", "--server", service.url, "--backend", "onnxruntime"]
    fetch = "from intarsia.client.hub import download_model as get; get('hf://owner/repo@v1/onnx/net.onnx')"
    subprocess.run([sys.executable, "-c", fetch], check=True)
    # The Hub's library moves large files to a folder that all repositories share, and leaves links to them.
    (weights,) = (file.resolve() for file in (tmp_path / "cache").rglob("net.data"))
    (shared := tmp_path / "cache/hub/blobs/ab").mkdir(parents=True)
    weights.symlink_to(weights.rename(shared / "abcd"))

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = intarsia(*tune, "hf://owner/repo@v1/onnx/net.onnx")
    assert result.returncode == 0, result.stderr
    with Client(service.url) as client:
        stored = client.graph(next(client.jobs()).graph_id)
    assert stored.weights == {"net.data": hashlib.sha256((-WEIGHTS).tobytes()).hexdigest()}
    assert "unset HF_HUB_OFFLINE" in error_of(intarsia(*tune, "hf://owner/repo/onnx/net.onnx"), 1)
