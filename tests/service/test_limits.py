import asyncio
import codecs
import os
import random
import time
from contextlib import closing

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from intarsia.errors import BadInputError
from intarsia.frontend.outline import write_outline
from intarsia.limits import MAX_GRAPH_DEPTH, MAX_JSON_VALUES, MAX_NODES
from intarsia_service import offload
from intarsia_service.admission import check_outline
from intarsia_store.errors import BusyError
from tests.service.models import dense_model
from tests.service.problems import problem_detail


def changed(change, **options):
    model = onnx.load_from_string(dense_model(**options))
    change(model.graph)
    return model.SerializeToString()


def nested(depth):
    def nest(graph):
        for _ in range(depth):
            graph.node[0].CopyFrom(helper.make_node("If", ["c"], ["h"], then_branch=graph))

    return changed(nest)


def heavy(graph):
    """Bulk of each kind, in the graph and in a body."""
    weight = numpy_helper.from_array(np.ones(5000, np.float32), "big")
    graph.initializer.extend([weight, helper.make_tensor("words", onnx.TensorProto.STRING, [3000], [b"ab"] * 3000)])
    graph.node.append(helper.make_node("Constant", [], ["c"], value_floats=[1.0] * 5000))
    graph.node.append(helper.make_node("If", ["c"], ["d"], then_branch=graph))


def test_a_model_past_a_limit_is_refused(http):
    sparse = onnx.SparseTensorProto(values=onnx.TensorProto(name="s", data_type=1), dims=[2**40])
    for model, message in (
        (changed(lambda graph: graph.node.extend([onnx.NodeProto()] * MAX_NODES)), "over 100,000 nodes"),
        (dense_model(batch=2**40), r"tensor 'x' is declared with shape [1099511627776, 16]"),
        (changed(lambda graph: graph.initializer[0].dims.append(2**40)), "tensor 'w'"),
        (changed(lambda graph: graph.sparse_initializer.append(sparse)), "tensor 's'"),
        (nested(MAX_GRAPH_DEPTH + 1), "over 16 deep"),
    ):
        assert message in problem_detail(http.post("/v1/graphs", content=model), 422)
    assert http.post("/v1/graphs", content=changed(heavy)).status_code == 201


def test_json_past_a_limit_is_refused_and_a_byte_order_mark_is_not(http):
    for path in ("/v1/specs", "/v1/costs/lookup", "/v1/graphs"):
        for body, message in (("[" * 100_000, "nested at most"), ("[" + "0," * MAX_JSON_VALUES + "0]", "JSON values")):
            response = http.post(path, content=body, headers={"Content-Type": "application/json"})
            assert message in problem_detail(response, 422)
    assert http.post("/v1/costs/lookup", content=codecs.BOM_UTF8 + b'{"keys": []}').json() == {"results": []}
    assert len(http.post("/v1/costs/lookup", json={"keys": [0] * 5000}).json()["errors"]) == 20


def test_an_outline_keeps_all_but_the_bulk(tmp_path):
    (tmp_path / "model").write_bytes(changed(heavy, location="w.bin"))
    write_outline(tmp_path / "model", tmp_path / "outline")
    assert (tmp_path / "outline").stat().st_size < 2000
    graph = onnx.load_from_string((tmp_path / "outline").read_bytes()).graph
    for each in (graph, graph.node[-1].attribute[0].g):
        assert [list(tensor.dims) for tensor in each.initializer] == [[16, 8], [5000], [3000]]
        assert each.initializer[0].external_data[0].value == "w.bin"


def test_a_damaged_model_is_bad_input_and_a_cut_one_is_always_refused(tmp_path):
    def check(content):
        (tmp_path / "model").write_bytes(content)
        write_outline(tmp_path / "model", tmp_path / "outline")
        check_outline(tmp_path / "outline", {})

    draw, whole, refused = random.Random(0), changed(heavy), 0
    for _ in range(200):
        with pytest.raises(BadInputError):
            check(whole[: draw.randrange(len(whole))])
        at = draw.randrange(150)
        try:
            check(whole[:at] + draw.randbytes(2) + whole[at + 2 :])
        except BadInputError:
            refused += 1
    assert refused > 50


def test_heavy_work_runs_elsewhere_within_bounds(monkeypatch):
    monkeypatch.setattr(offload, "PROCESSES", 1)

    async def use(work):
        assert await work.run(os.getpid) != os.getpid()
        hanging = asyncio.create_task(work.run(time.sleep, 600, timeout=1.5))
        await asyncio.sleep(0)
        with pytest.raises(BusyError):
            await work.run(os.getpid)
        with pytest.raises(BadInputError, match="did not finish within"):
            await hanging
        assert await work.run(abs, -1) == 1

    with closing(offload.Offload()) as work:
        asyncio.run(use(work))


def test_a_full_service_answers_429_and_still_looks_costs_up(request, monkeypatch):
    monkeypatch.setattr(offload, "PROCESSES", 0)
    http = request.getfixturevalue("http")
    response = http.post("/v1/solve", json={"graph_id": "any", "candidates": []})
    assert ("busy" in problem_detail(response, 429), response.headers["retry-after"]) == (True, "1")
    assert http.post("/v1/costs/lookup", json={"keys": ["k"]}).json() == {"results": [None]}
