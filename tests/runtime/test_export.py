"""A plan exported as ONNX."""

import json

import onnx
import onnxruntime

from intarsia.export import onnx as export
from intarsia.frontend.importer import import_model
from intarsia.graph.session import evaluate
from intarsia.measure.compare import worst_difference
from intarsia.runtime.file import read_plan
from tests.cli.commands import intarsia
from tests.support.graphs import random_feeds, saved, small_cnn
from tests.support.jobs import tune_locally


def test_each_partition_is_a_function_with_its_decisions(tmp_path):
    model = saved(small_cnn(), tmp_path, external=True)
    finish = tune_locally(model, tmp_path, backends=["c"], budget=0)
    intarsia("export", finish.plan, "--format", "onnx", "-o", tmp_path / "out.onnx", check=True)
    exported = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(exported, full_check=True)
    facts = [{entry.key: entry.value for entry in function.metadata_props} for function in exported.functions]
    assert [(f["intarsia.backend"], f["intarsia.rule_name"]) for f in facts] == [
        (part.backend, part.rule_name) for part in finish.result.partitions
    ]
    assert [[node.name for node in f.node] for f in exported.functions] == [p.nodes for p in finish.result.partitions]
    assert json.loads(facts[0]["intarsia.layouts"]) == {"r1": [0, 2, 3, 1]}
    graph = import_model(model, {})
    feeds = random_feeds(graph)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, feeds)
    assert worst_difference({"logits": logits}, evaluate(graph, feeds)).error < 1e-5


def test_large_weights_go_to_a_file_beside_the_export(tmp_path, monkeypatch):
    finish = tune_locally(saved(small_cnn(), tmp_path), tmp_path, backends=["onnxruntime"])
    monkeypatch.setattr(export, "_MOST_INLINE_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx.data").touch()
    (tmp_path / "out").mkdir()
    export.export_onnx(read_plan(finish.plan), tmp_path / "out/model.onnx")
    assert (tmp_path / "out/model.onnx.data").stat().st_size > (tmp_path / "out/model.onnx").stat().st_size
    onnx.checker.check_model(tmp_path / "out/model.onnx", full_check=True)
