"""`hf://` addresses, against a stand-in for the Hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from intarsia.client.client import Client
from tests.cli.commands import error_of, intarsia
from tests.service.models import WEIGHTS, dense_model

FILES = {
    "/owner/repo/resolve/main/onnx/net.onnx": dense_model(location="net.data"),
    "/owner/repo/resolve/main/onnx/net.data": WEIGHTS.tobytes(),
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = FILES.get(self.path, b"")
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(FILES.get(self.path, b""))


@pytest.fixture(autouse=True)
def _hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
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
