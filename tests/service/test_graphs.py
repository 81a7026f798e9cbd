import gzip
import hashlib
import zipfile

import onnxruntime
import pytest

from intarsia.errors import BadInputError
from tests.service.models import WEIGHTS, dense_model
from tests.service.problems import problem_detail


def put_blob(http, content):
    digest = hashlib.sha256(content).hexdigest()
    assert http.put(f"/v1/blobs/{digest}", content=content).json() == {"sha256": digest, "size": len(content)}
    return digest


def post_manifest(http, model, weights):
    digests = {location: put_blob(http, content) for location, content in weights.items()}
    return http.post("/v1/graphs", json={"model": put_blob(http, model), "weights": digests})


def test_a_model_has_one_id_however_it_is_sent(http):
    model = dense_model()
    graph = http.post("/v1/graphs", params={"name": "dense"}, content=iter([model[:100], model[100:]])).json()
    assert (graph["name"], graph["size"]) == ("dense", len(model))
    assert post_manifest(http, model, {}).json() == http.get(f"/v1/graphs/{graph['id']}").json() == graph


def test_the_id_covers_the_weight_files(http):
    model = dense_model(location="./w.bin")
    ids = {post_manifest(http, model, {"./w.bin": (WEIGHTS * scale).tobytes()}).json()["id"] for scale in (1, 2, 1)}
    assert len(ids) == 2


def test_bytes_that_are_no_model_are_refused_and_not_kept(http, home):
    for content in (b"", b"<html>not a model</html>", dense_model()[:200]):
        assert "ONNX" in problem_detail(http.post("/v1/graphs", content=content), 422)
        assert http.head(f"/v1/blobs/{hashlib.sha256(content).hexdigest()}").status_code == 404
    assert list((home / "scratch").rglob("*.onnx")) == []


@pytest.mark.parametrize(
    ("location", "weights", "named"),
    [
        ("w.bin", {}, "'w.bin' is missing"),
        ("w.bin", {"w.bin": b"short"}, "w.bin"),
        ("../w.bin", {"../w.bin": WEIGHTS.tobytes()}, "../w.bin"),
        ("/w.bin", {"/w.bin": WEIGHTS.tobytes()}, "/w.bin"),
        ("w.bin", {"w.bin": WEIGHTS.tobytes(), "../extra": b""}, "../extra"),
    ],
    ids=["missing", "short", "outside", "absolute", "unused"],
)
def test_a_bad_weight_file_is_named(http, location, weights, named):
    assert named in problem_detail(post_manifest(http, dense_model(location=location), weights), 422)


def test_a_raw_model_with_external_weights_is_told_to_send_a_manifest(http):
    assert "manifest" in problem_detail(http.post("/v1/graphs", content=dense_model(location="w.bin")), 422)


def test_a_bad_manifest_names_its_field(http):
    assert problem_detail(http.post("/v1/graphs", json={"model": "../x"}), 422).startswith("model: ")
    assert "PUT /v1/blobs/" in problem_detail(http.post("/v1/graphs", json={"model": "0" * 64}), 422)
    broken = http.post("/v1/graphs", content=b"{", headers={"Content-Type": "application/json"})
    assert problem_detail(broken, 422).startswith("body: ")


def test_a_blob_must_match_its_digest(http):
    assert "digest" in problem_detail(http.put(f"/v1/blobs/{'0' * 64}", content=b"other"), 422)
    assert http.head(f"/v1/blobs/{'0' * 64}").status_code == 404


def test_the_client_sends_weight_files_once(client, store, tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_bytes(dense_model(location="data/w.bin"))
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(WEIGHTS.tobytes())
    graph = client.upload_graph(tmp_path / "model.onnx")
    assert b"".join(store.blobs.chunks(graph.weights["data/w.bin"])) == WEIGHTS.tobytes()
    monkeypatch.setattr(store.blobs, "add", None)  # another upload would now fail
    assert client.upload_graph(tmp_path / "model.onnx") == graph


def test_the_client_sends_no_file_from_outside_the_models_folder(client, tmp_path):
    (folder := tmp_path / "download").mkdir()
    (folder / "model.onnx").write_bytes(dense_model(location="w.bin"))
    with pytest.raises(BadInputError, match=r"'w\.bin' is missing"):
        client.upload_graph(folder / "model.onnx")
    (tmp_path / "private").write_bytes(WEIGHTS.tobytes())
    (folder / "w.bin").symlink_to(tmp_path / "private")
    with pytest.raises(BadInputError, match="link out of the model's folder"):
        client.upload_graph(folder / "model.onnx")


def test_a_file_of_another_format_is_named(client, http, tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(dense_model())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.write(model)
    cases = [(".ort format", (tmp_path / "model.ort").read_bytes()), ("zip", (tmp_path / "model.zip").read_bytes())]
    cases += [("UTF-16", "module @m {}".encode(encoding)) for encoding in ("utf-16", "utf-16-le", "utf-16-be")]
    for name, content in [*cases, ("compressed", gzip.compress(dense_model()))]:
        assert name in problem_detail(http.post("/v1/graphs", content=content), 422)
        model.write_bytes(content)
        with pytest.raises(BadInputError, match=name):
            client.upload_graph(model)
